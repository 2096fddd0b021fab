"""Ways of turning simulated samples into densities."""

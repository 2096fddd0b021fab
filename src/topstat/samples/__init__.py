"""The simulated samples that come with topstat."""

"""What an iminuit cost needs beyond its value: constraints, shared parameters and weights."""

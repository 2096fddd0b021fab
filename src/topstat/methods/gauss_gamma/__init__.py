"""The classic template: a Gaussian plus a Gamma function."""

"""The public names of `top.simulation.sample`."""

from topstat.top.simulation.sample import simulate

__all__ = ["simulate"]

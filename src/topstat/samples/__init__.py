"""The simulated samples that come with topstat."""

from topstat.samples.folder import SAMPLES

__all__ = ["SAMPLES"]

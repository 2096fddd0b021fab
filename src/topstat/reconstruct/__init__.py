"""Jet assignments and the χ² kinematic fit of lepton + jets events."""

from topstat.reconstruct.reconstruction import Reconstruction, reconstruct
from topstat.reconstruct.settings import FitSettings

__all__ = ["FitSettings", "Reconstruction", "reconstruct"]

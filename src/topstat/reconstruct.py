"""The public names of `top.reconstruction`, the kinematic fit."""

from topstat.top.reconstruction.reconstruction import Reconstruction, reconstruct
from topstat.top.reconstruction.settings import FitSettings

__all__ = ["FitSettings", "Reconstruction", "reconstruct"]

"""The simulated samples that come with topstat."""

from pathlib import Path

__all__ = ["SAMPLES"]

SAMPLES = Path(__file__).parent

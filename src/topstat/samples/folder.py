"""Where the bundled samples are."""

from pathlib import Path

SAMPLES = Path(__file__).parent

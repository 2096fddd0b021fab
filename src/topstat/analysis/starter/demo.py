"""The bundled analysis."""

from pathlib import Path

from topstat._support.errors import InputError
from topstat._support.storage.files import AnyPath, read_text, write_text

# Runs of the demo record this path, and are merged and replayed from it.
DEMO = Path(__file__).parents[1] / "demo.toml"


def write_analysis(folder: AnyPath, text: str | None = None) -> Path:
    """Write folder/analysis.toml, by default the demo's. An edited one is never replaced."""
    path, text = Path(folder, "analysis.toml"), text or read_text(DEMO)
    if path.exists() and read_text(path) != text:
        raise InputError(f"{path}: already exists; remove it, or choose another folder")
    write_text(path, text)
    return path

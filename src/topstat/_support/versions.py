"""Which code is running: what results are recorded with, and cached under."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

_LIBRARIES = ("topstat", "numpy", "scipy", "numba", "pyhf", "iminuit", "scikit-learn")
_READERS = ("awkward", "uproot", "pyarrow")


@cache
def library_versions() -> dict[str, str]:
    """The versions of topstat and of the libraries that compute its numbers."""
    return {name: version(name) for name in (*_LIBRARIES, *_READERS)}


@cache
def source_digest(*packages: str) -> str:
    """A digest of topstat's source, or of these packages', which tells unreleased code apart."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for package in packages or ("",):
        (folder,) = root.glob(f"{package.replace('.', '/')}/") if package else (root,)
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".py", ".toml"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]

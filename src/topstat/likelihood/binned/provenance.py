"""What a workspace's bins file says of its observations: whether they are Asimov data."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Observations = Sequence[Mapping[str, Any]]


def described(observations: Observations, asimov: str | None) -> dict[str, Any]:
    """The provenance of real data, or of Asimov data, which `asimov` puts into words."""
    digests = _digests(observations) if asimov else {}
    return {"observations": asimov or "data", "asimov_digests": digests}


def are_asimov(observations: Observations, provenance: Mapping[str, Any]) -> bool:
    """Whether these are still the Asimov data that were written, and not a patch's or an edit's."""
    written = provenance.get("asimov_digests")
    return isinstance(written, dict) and _digests(observations).items() <= written.items()


def _digests(observations: Observations) -> dict[str, str]:
    return {
        entry["name"]: hashlib.sha256(np.array(entry["data"], dtype="<f8").data).hexdigest()[:16]
        for entry in observations
    }

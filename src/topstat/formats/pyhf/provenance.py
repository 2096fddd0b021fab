"""What a workspace's bins file says of its observations: if they are Asimov data, or weighted."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.model.binned.datasets import is_unweighted

KEYS = ("observations", "asimov_digests", "squared_weights")

Observations = Sequence[Mapping[str, Any]]


def described(
    observations: Observations, asimov: str | None, squares: Mapping[str, Floats] | None = None
) -> dict[str, Any]:
    """The provenance of real data, or of Asimov data, which `asimov` puts into words.

    `squares` are each channel's sums of squared weights, for which pyhf has no place.
    """
    digests, counts = _digests(observations), {each["name"]: each["data"] for each in observations}
    weighted = {
        name: {"digest": digests[name], "data": each.tolist()}
        for name, each in (squares or {}).items()
        if not (asimov or is_unweighted(np.array(counts[name]), each))
    }
    found = {"observations": asimov or "data", "asimov_digests": digests if asimov else {}}
    return found | ({"squared_weights": weighted} if weighted else {})


def squared_weights(observations: Observations, provenance: Mapping[str, Any]) -> dict[str, Floats]:
    """By channel, for the observations that are still the weighted data that were written."""
    written, found = provenance.get("squared_weights", {}), {}
    try:
        for entry in (each for each in observations if each["name"] in written):
            name = entry["name"]
            if written[name]["digest"] == _digests([entry])[name]:
                found[name] = np.array(written[name]["data"], float).reshape(len(entry["data"]))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError("the squared_weights in its .bins.json are damaged") from error
    return found


def are_asimov(observations: Observations, provenance: Mapping[str, Any]) -> bool:
    """Whether these are still the Asimov data that were written, and not a patch's or an edit's."""
    written = provenance.get("asimov_digests")
    return isinstance(written, dict) and _digests(observations).items() <= written.items()


def _digests(observations: Observations) -> dict[str, str]:
    return {
        entry["name"]: hashlib.sha256(np.array(entry["data"], dtype="<f8").data).hexdigest()[:16]
        for entry in observations
    }

"""The hidden offset of a blind result."""

import hashlib
import math
from collections.abc import Mapping
from typing import Self

from pydantic import PositiveFloat

from topstat.errors import located
from topstat.likelihood.base import Likelihood
from topstat.likelihood.binned.model import BinnedModel
from topstat.likelihood.binned.provenance import are_asimov
from topstat.likelihood.unbinned.mixture import Mixture
from topstat.storage.settings import Settings

ASIMOV_NOTE = "The workspace's observations are Asimov data, not real data."


class Blinding(Settings):
    """What an offset is made of: a phrase, and a power of ten that exceeds the POI's range.

    The offset is worked out when it is needed, and is never kept.
    """

    phrase: str
    scale: PositiveFloat

    @classmethod
    def of(cls, phrase: str, start: float, low: float, high: float) -> Self:
        """For a POI that starts at `start`, within these bounds."""
        size = max(x for x in (abs(start), high - low, 1.0) if math.isfinite(x))
        return cls(phrase=phrase, scale=10.0 ** math.ceil(math.log10(size)))

    @classmethod
    def for_model(cls, model: Likelihood) -> Self:
        """That of the analysis which saved a model, or else one made of its channels' names."""
        if isinstance(model.preparation, Mapping) and model.preparation.get("blinding"):
            with located("the model's blinding"):
                return cls.from_dict(model.preparation["blinding"])
        names = list(model.channels) if isinstance(model, BinnedModel) else []
        names += [part.name for part in model.subsamples] if isinstance(model, Mixture) else []
        parameters, poi = model.parameters, model.parameters.poi_index
        limits = (
            float(each[poi]) for each in (parameters.start, parameters.lower, parameters.upper)
        )
        return cls.of(" ".join(sorted(names)), *limits)

    def offset(self, poi: str) -> float:
        """From 1 to 3 times the scale, of either sign. To look at it is to unblind."""
        digest = hashlib.sha256(f"topstat blinding\n{poi}\n{self.phrase}".encode()).digest()
        size = 1 + 2 * int.from_bytes(digest[:8], "big") / 2**64
        return self.scale * (size if digest[8] % 2 else -size)


def blind_note(poi: str | None) -> str:
    """What every blind output says of itself."""
    return f"BLIND: {poi} has a hidden offset."


def has_asimov_observations(model: Likelihood) -> bool:
    """Whether the model is a workspace that topstat wrote without real data."""
    if not isinstance(model, BinnedModel) or not (binning := model.workspace.binning):
        return False
    return are_asimov(model.workspace.spec["observations"], binning.provenance)

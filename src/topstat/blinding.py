"""The hidden offset of a blind result."""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import PositiveFloat

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat._support.storage.settings import Settings
from topstat.model.base import Likelihood, Original
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.specification import Specification
from topstat.model.parameters import Parameters
from topstat.unbinned.continued import as_learned
from topstat.unbinned.density import Density
from topstat.unbinned.mixture import Mixture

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

    def offset(self, poi: str) -> float:
        """From 1 to 3 times the scale, of either sign. To look at it is to unblind."""
        # Were the scale not hashed, results at two scales would together give the true value.
        text = f"topstat blinding\n{poi}\n{self.phrase}\n{self.scale:g}"
        digest = hashlib.sha256(text.encode()).digest()
        size = 1 + 2 * int.from_bytes(digest[:8], "big") / 2**64
        return self.scale * (size if digest[8] % 2 else -size)


def phrase_of(*contents: Any) -> str:
    """A phrase that only these contents give. They are plain JSON, or arrays."""
    text = json.dumps(contents, sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()


def original_of(model: Likelihood) -> Original:
    """A model's contents and parameters as its file has them, or else as they are."""
    parts = model.subsamples if isinstance(model, Mixture) else ()
    return model.original or Original(parts, model.parameters)


def hidden_offsets(model: Likelihood) -> dict[str, float]:
    """The offset of each POI, whichever bounds were set or channels dropped since.

    Its phrase is that of the analysis which saved the model, or else made of the model's contents.
    It does not depend on which other POIs there are, nor on their order.
    """
    parameters, (contents, own, measured) = model.parameters, original_of(model)
    first = parameters.names[parameters.poi_index]
    for poi in parameters.pois:
        if parameters.fixed[parameters.index(poi)]:
            raise InputError(f"{poi} is fixed, so there is no result to blind")
    floating = {
        name for name, held in zip(parameters.names, parameters.fixed, strict=True) if not held
    }
    _check_derived(parameters)
    for poi in (*own.pois, *(name for name in measured if name in floating)):
        if poi not in parameters.pois and (
            poi in parameters.names or not own.derived[own.index(poi)]
        ):
            raise InputError(
                f"a blind result for {first} would show the true {poi}, which the file measures "
                f"too; blind both, with --poi {first} --poi {poi}"
            )
    stored = None
    if isinstance(model.preparation, Mapping) and model.preparation.get("blinding"):
        with located("the model's blinding"):
            stored = Blinding.from_dict(model.preparation["blinding"])
    # Every analysis with an empty phrase would have the same offset.
    phrase = (stored and stored.phrase) or phrase_of(_identity(contents))

    def blinding_of(name: str) -> Blinding:
        # The stored scale suits only the analysis's own parameter.
        if stored and stored.phrase and own.poi in (None, name):
            return stored
        limits = (float(each[own.index(name)]) for each in (own.start, own.lower, own.upper))
        return Blinding.of(phrase, *limits)

    def offset_of(poi: str) -> float:
        if not (isinstance(model, BinnedModel) and poi in model.specification.derived):
            return blinding_of(poi).offset(poi)
        # Under one offset, two formulas of the same name would give the true value away.
        source, names = model.specification, parameters.inputs_of(poi)
        texts = [source.formulas[name] for name in source.parsed.needed_by([poi])]
        start = [own.start[own.index(n)] if n in names else 0.0 for n in parameters.names]
        size = _size_of(parameters, poi, np.array(start), {n: blinding_of(n).scale for n in names})
        return Blinding.of(phrase, size, 0.0, 0.0).offset("\n".join([poi, *texts]))

    return {poi: offset_of(poi) for poi in parameters.pois}


def _size_of(parameters: Parameters, name: str, start: Floats, reach: Mapping[str, float]) -> float:
    """How large a derived quantity gets, to first order, within the `reach` of its inputs."""
    quantities = parameters.quantities
    assert quantities
    row = quantities.names.index(name)
    slopes = np.abs(quantities.slopes(start)[row])
    change = sum(slopes[parameters.index(each)] * far for each, far in reach.items())
    return float(np.fmax(change, abs(quantities.values(start)[row])))


def _check_derived(parameters: Parameters) -> None:
    """A derived quantity and the parameters that it reads would give each other away."""
    for name in parameters.quantities.names if parameters.quantities else ():
        places = [parameters.index(each) for each in parameters.inputs_of(name)]
        floating = [i for i in places if not parameters.fixed[i]]
        telling = [i for i in floating if not parameters.constrained[i]] or floating
        inputs = [parameters.names[i] for i in telling]
        blind = [each for each in (name, *parameters.inputs_of(name)) if each in parameters.pois]
        shown = [n for n in (inputs if name in blind else [name]) if n not in parameters.pois]
        if blind and shown:
            options = " ".join(f"--poi {each}" for each in (*parameters.pois, *shown))
            raise InputError(
                f"the true {', '.join(shown)} would give the blind {blind[0]} away; blind them all "
                f"as parameters of interest, with {options}"
            )


def hidden_offset(model: Likelihood) -> float:
    """That of the first POI."""
    return hidden_offsets(model)[str(model.parameters.poi)]


def _identity(contents: Any) -> Any:
    """A workspace's yields and observations, or a mixture's densities, without systematics."""
    if isinstance(contents, Specification):
        yields = {c.name: {t.name: t.nominal for t in c.templates} for c in contents.channels}
        return yields, {channel.name: channel.observed for channel in contents.channels}
    return {
        part.name: [part.cut, *map(_density_identity, (part.signal, *part.backgrounds.values()))]
        for part in contents
    }


def _density_identity(density: Density) -> Any:
    """Its training events, which outlast a new training, or else whatever it is made of."""
    if (density := as_learned(density)).trained_on:
        return density.trained_on.to_dict()
    try:
        return density.to_dict()
    except InputError:
        plain = int | float | str | np.ndarray
        fields = {name: each for name, each in vars(density).items() if isinstance(each, plain)}
        return type(density).__qualname__, density.ranges, fields


def has_asimov_observations(model: Likelihood) -> bool:
    """Whether the model is a workspace that topstat wrote without real data."""
    return isinstance(model, BinnedModel) and model.specification.asimov is not None

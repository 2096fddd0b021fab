"""Moving the box in which a workspace holds to where the data put the parameters."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.fitting.batch import fit_batch
from topstat.formats.pyhf.bins_file import Binning
from topstat.formats.pyhf.writing import Json, write
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.specification import Specification

# In errors: the room that the best fit needs in a box, and what a default bound gives way to.
_NEEDED, _AMPLE = 3.0, 8.0


def written_around_data(
    source: Specification, measurement: str, centres: Mapping[str, float] | None, distance: float
) -> tuple[Json, Binning]:
    """`write`, with a box that has room for the best fit unless `centres` are given.

    If no box reaches from a morph's start to there, the workspace starts at the best fit.
    """
    found = write(source, measurement, centres, distance)
    is_new = _box(found) != source.notes.get("valid_range", {})
    if not (is_new and centres is None and (moved := _around_best_fit(source, _box(found)))):
        return found
    source, best = moved
    morphed = {name for t in source.templates() if t.morphing for name in t.morphing.parameters}
    with suppress(InputError) if morphed else nullcontext():
        found = write(source, measurement, best, distance)
        if not (morphed and _around_best_fit(source, _box(found))):
            return found
    starts = {n: replace(source.declared(n), start=best[n]) for n in morphed & best.keys()}
    return write(
        replace(source, parameters={**source.parameters, **starts}), measurement, best, distance
    )


def _box(written: tuple[Json, Binning]) -> Mapping[str, Sequence[float]]:
    return written[1].provenance.get("valid_range", {})


def _around_best_fit(
    source: Specification, box: Mapping[str, Sequence[float]]
) -> tuple[Specification, dict[str, float]] | None:
    """With default bounds far from the best fit, and that fit; or nothing, if the box will do."""
    model = BinnedModel(source)
    parameters, names = model.parameters.widened, list(box)
    own = [parameters.index(name) for name in names]
    written = np.transpose(list(box.values()))
    allowed = np.array([parameters.lower, parameters.upper])[:, own]
    if np.array_equal(written, allowed):
        return None
    fits = fit_batch(model, model.observed(), errors="hessian")
    values, errors = fits.values[0, own], np.nan_to_num(fits.errors[0, own])

    def within(reach: float) -> Floats:
        return np.clip(values + np.outer([-reach, reach], errors), *allowed)

    low, high = within(_NEEDED)
    if not fits.minimised[0] or np.all((written[0] <= low) & (high <= written[1])):
        return None
    (low, high), usual = within(_AMPLE), parameters.usual[:, own]
    bounds = np.column_stack([np.minimum(usual[0], low), np.maximum(usual[1], high)])
    changes = {n: replace(source.declared(n), bounds=b) for n, b in zip(names, bounds, strict=True)}
    centres = dict(zip(names, values.tolist(), strict=True))
    return replace(source, parameters={**source.parameters, **changes}), centres

"""Channels that hold the same events, for pyhf, which takes all channels to be independent.

Its fitted value is right all the same. Its error of the POI is raised to topstat's by a nuisance
parameter that shifts the POI. No parameter can lower an error, so one that is too large stays.
"""

import math
from dataclasses import replace

from topstat.fitting.batch import fit_batch
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.poi_shift import with_poi_shift
from topstat.model.binned.specification import Specification
from topstat.model.sandwich import Sandwich

SHIFT = "same_events_correlation"

# An error that is short by under 0.5% needs no parameter.
_LEAST_INFLATION = 1.01


def with_correlation_shift(written: Specification) -> Specification:
    """With the nuisance parameter, sized at the fit to the observations, if one is needed."""
    if not (written.overlapping and written.pois):
        return written
    model = BinnedModel(written)
    parameters, dataset, poi = model.parameters, model.observed(), model.parameters.poi_index
    if parameters.fixed[poi]:
        return written
    fits = fit_batch(model, dataset, errors="none")
    values = fits.values[0] if fits.minimised[0] else parameters.start
    sandwich = Sandwich.of(model, dataset, values)
    assert sandwich
    plain, true = sandwich.variances(poi)
    if true <= _LEAST_INFLATION * plain:
        return written
    at = dict(zip(parameters.names, values.tolist(), strict=True))
    return with_poi_shift(written, SHIFT, math.sqrt(true - plain), at=at)


def without_correlation_shift(source: Specification) -> Specification:
    """The inverse. A workspace has no morphs, so only empty samples carry the parameter."""
    channels = [
        replace(c, templates=[t for t in c.templates if SHIFT not in t.shapes])
        for c in source.channels
    ]
    parameters = {name: own for name, own in source.parameters.items() if name != SHIFT}
    return replace(source, channels=channels, parameters=parameters)

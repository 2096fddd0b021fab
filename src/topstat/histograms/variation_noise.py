"""The error that a fit would hide, because it constrains the noise of its variations."""

import math
from collections.abc import Sequence

from topstat.fitting.template_noise import TemplateNoise
from topstat.formats.pyhf.names import VARIATION_NOISE
from topstat.histograms.nuisances import Nuisance
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.poi_shift import with_poi_shift
from topstat.model.binned.specification import Specification
from topstat.model.binned.uses import SIMULATION_GROUP

# A share of the information that changes the error by 1%.
_NEGLIGIBLE = 0.02


def with_variation_noise(
    source: Specification, nuisances: Sequence[Nuisance]
) -> tuple[Specification, float]:
    """The model with the error that its variations' noise hides, and that noise's share.

    A resampled variation differs from the true one in ways that the data seem able to exclude, so
    it is constrained too well. And one that they do measure corrects the POI by a noisy amount.
    """
    spreads = {each.name: each.spread for each in nuisances if each.spread}
    noise = source.pois and spreads and TemplateNoise.of(BinnedModel(source), spreads)
    if not (noise and (own := noise.shares().get(source.pois[0]))):
        return source, 0.0
    hidden = own.error**2 * own.share / max(1 - own.share, 0.01) + noise.carried()
    if (share := float(hidden / (own.error**2 + hidden))) < _NEGLIGIBLE:
        return source, 0.0
    return with_poi_shift(source, VARIATION_NOISE, math.sqrt(hidden), SIMULATION_GROUP), share

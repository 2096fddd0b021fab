"""The error that a fit would hide, because it constrains the noise of its variations."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topstat.fitting.template_noise import TemplateNoise
from topstat.formats.pyhf.names import VARIATION_NOISE
from topstat.histograms.nuisances import Nuisance
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.poi_shift import with_poi_shift
from topstat.model.binned.quantities import without_derived
from topstat.model.binned.specification import Channel, Declaration, Specification, Template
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
    plain = without_derived(source)
    noise = plain.pois and spreads and TemplateNoise.of(BinnedModel(plain), spreads)
    if noise and (len(plain.pois) > 1 or plain.pois[0] != source.pois[0]):
        return _with_moves(source, noise)
    if not (noise and (own := noise.shares().get(source.pois[0]))):
        return source, 0.0
    hidden = own.error**2 * own.share / max(1 - own.share, 0.01) + noise.carried()
    if (share := float(hidden / (own.error**2 + hidden))) < _NEGLIGIBLE:
        return source, 0.0
    return with_poi_shift(source, VARIATION_NOISE, math.sqrt(hidden), SIMULATION_GROUP), share


def _with_moves(source: Specification, noise: TemplateNoise) -> tuple[Specification, float]:
    """For several parameters of interest: an empty sample imitates each joint move of them."""
    moves, variances = noise.hidden_moves(noise.model.parameters.poi_indices)
    shares = variances / (1 + variances)
    named = {
        f"{VARIATION_NOISE}_{i + 1}": m for i, m in enumerate(moves[shares > _NEGLIGIBLE][::-1])
    }
    if not named:
        return source, 0.0

    def with_carrier(channel: Channel) -> Channel:
        own = {name: each[source.slices[channel.name]] for name, each in named.items()}
        shapes = {name: np.array([odd, 0 * odd]) for name, odd in own.items()}
        first = channel.templates[0]
        carrier = Template(VARIATION_NOISE, 0 * first.nominal, shapes=shapes)
        carrier = replace(carrier, process=first.process or first.name)
        return replace(channel, templates=[*channel.templates, carrier])

    added = dict.fromkeys(named, Declaration(group=SIMULATION_GROUP))
    channels, parameters = [*map(with_carrier, source.channels)], {**source.parameters, **added}
    return replace(source, channels=channels, parameters=parameters), float(shares.max())

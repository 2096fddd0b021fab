"""From tagged jets to events with a tag, and from scale factors to nuisance parameters."""

from collections.abc import Mapping

import numpy as np

from topstat._support.errors import InputError, unknown_name
from topstat.events.table import Events
from topstat.histograms.histogram import Bins, Histogram
from topstat.histograms.uncertainty import Uncertainty
from topstat.learn.cuts import Cuts, Measured
from topstat.top.tagging.networks import FLAVOURS, check_flavours


def tagged_events(
    jets: Events, scale_factors: Mapping[str, float], *, cuts: Cuts | None = None
) -> Events:
    """One row for each event, that of its first jet, weighted by its chance of a tag.

    That is 1 − Π(1 − SF × p) over its jets. SF is the flavour's scale factor, by default 1, and p
    is `tag_probability`, by default 1, or 0 for a jet that fails the `cuts`. A jet's weight
    must be its event's times its `tag_probability`.
    """
    check_flavours(jets)
    chance = jets.numbers("tag_probability") if "tag_probability" in jets else np.ones(len(jets))
    if not np.all((chance > 0) & (chance <= 1)):
        raise InputError("column 'tag_probability' must be above 0 and at most 1")
    weights = jets.weights / chance
    for name, factor in scale_factors.items():
        if name not in FLAVOURS:
            raise unknown_name("flavour", name, FLAVOURS)
        chance = chance * np.where(jets["flavour"] == FLAVOURS[name], factor, 1)
    if cuts is not None:
        chance = chance * cuts.passes(jets)
    _, first, event = np.unique(jets.identifiers, return_index=True, return_inverse=True)
    untagged = np.ones(len(first))
    np.multiply.at(untagged, event, 1 - chance)
    return jets.take(first).with_columns({"weight": weights[first] * (1 - untagged)})


def tagged_templates(
    samples: Mapping[str, Events],
    scale_factors: Mapping[str, Measured],
    channels: Mapping[str, Bins],
    *,
    cuts: Cuts | None = None,
) -> tuple[dict[str, dict[str, Histogram]], list[Uncertainty]]:
    """Histograms of each sample's tagged events, and an uncertainty FLAVOUR_tag for each factor.

    A factor acts on every jet, so an event with two b jets feels less of it than one with one.
    """
    nominal = {name: factor.value for name, factor in scale_factors.items()}

    def fill(factors: Mapping[str, float]) -> dict[str, dict[str, Histogram]]:
        events = {name: tagged_events(jets, factors, cuts=cuts) for name, jets in samples.items()}
        return {
            name: {channel: Histogram.fill(each, bins) for channel, bins in channels.items()}
            for name, each in events.items()
        }

    uncertainties = [
        Uncertainty(
            f"{name}_tag",
            up=fill({**nominal, name: value + error}),
            down=fill({**nominal, name: value - error}),
        )
        for name, (value, error) in scale_factors.items()
    ]
    return fill(nominal), uncertainties

"""autoMCStats: the parameters that stand for the finite simulation, bin by bin."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.formats.datacard.card import Statistics
from topstat.formats.datacard.parameters import RATE_REACH
from topstat.model.binned.specification import Channel, Declaration, PerBin, PerBinKind

GROUP = "autoMCStats"
# Rounding may put one event's error just above its weight.
_ONE_EVENT = 0.999


def with_statistics(
    channel: Channel,
    errors: Floats,
    scales: Sequence[float],
    signals: Collection[str],
    settings: Statistics,
) -> tuple[Channel, dict[str, Declaration]]:
    """The channel with those parameters, and their declarations.

    `errors` has a row for each template, and `scales` its factors' product at the start.
    """
    templates, scale = channel.templates, np.array(scales)[:, None]
    contents = np.array([each.nominal.clip(0) for each in templates])
    counted = [settings.counts_signal or each.name not in signals for each in templates]
    variance = np.sum((scale * errors)[counted] ** 2, axis=0)
    events = _events((scale * contents)[counted].sum(axis=0), variance)
    uncertain = (variance > 0) & (settings.threshold >= 0)
    pooled = uncertain & (events > settings.threshold)
    stem, declared, changed = f"prop_bin{channel.name}", {}, []
    for template, content, error in zip(templates, contents, errors, strict=True):
        own, count = uncertain & ~pooled & (error > 0), _events(content, error**2)
        few = own & (content >= _ONE_EVENT * error) & (count <= settings.threshold)
        kinds: list[tuple[PerBinKind, str, Bools, str]] = [
            ("pooled", stem, pooled & error[pooled].any(), ""),
            ("shapesys", f"{stem} counts of {template.name}", few, f"_{template.name}"),
            ("added", f"{stem} errors of {template.name}", own & ~few, f"_{template.name}"),
        ]
        per_bin = {}
        for kind, name, bins, ending in (each for each in kinds if each[2].any()):
            names = {i: f"{stem}_bin{i}{ending}" for i in np.flatnonzero(bins).tolist()}
            per_bin[name] = PerBin(kind, error * bins)
            if kind == "shapesys":
                declared[name] = Declaration(measured=count[few], tau=count[few], bins=names)
            else:
                bounds = [(-RATE_REACH, RATE_REACH)] * len(names)
                declared[name] = Declaration(bounds=bounds, bins=names)
        changed.append(replace(template, per_bin=per_bin))
    return replace(channel, templates=changed), declared


def _events(contents: Floats, variances: Floats) -> Floats:
    """The whole number of unweighted events that would be as precise."""
    return np.floor(0.5 + np.divide(contents**2, variances, out=0 * contents, where=variances > 0))

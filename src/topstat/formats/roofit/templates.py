"""The checks on a HistFactory sample and its data, and its variations as a template has them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.model.binned.specification import Channel, Template

_REACH = 5


def shape_of(nominal: Floats, high: Floats, low: Floats) -> Floats:
    """The odd and the even part of the shift between two varied histograms."""
    return np.array([high - low, (high - nominal) + (low - nominal)]) / 2


def check_counts(counts: Floats) -> None:
    """Refuse negative data."""
    if counts.min() < 0:
        raise InputError(f"bin {counts.argmin()} has a negative observed count")


def check_rates(template: Template) -> None:
    """Refuse rate variations that cannot be interpolated."""
    for name, (high, low) in template.rates.items():
        if min(high, low) <= 0:
            raise InputError(
                f"{name!r} has the factors {low:g} and {high:g}; both must be above zero, as "
                "their logarithms are interpolated"
            )


def can_go_negative(template: Template) -> bool:
    """Whether its shapes may take a bin below zero, with pulls of 5σ in quadrature."""
    steps = [np.abs(shape).sum(axis=0) for shape in template.shapes.values()]
    return bool(steps) and bool((template.nominal < _REACH * np.hypot.reduce(steps)).any())


def with_floors(channel: Channel, wanted: Callable[[Template], bool] = can_go_negative) -> Channel:
    """ROOT keeps a sample with shapes at zero or above. Most never get there, and stay linear."""
    templates = []
    for own in channel.templates:
        # A specification has no floor under a shapefactor.
        is_floored = wanted(own) and all(
            each.kind != "shapefactor" for each in own.per_bin.values()
        )
        if own.shapes and not is_floored and own.nominal.min() < 0:
            raise InputError(
                f"sample {own.name!r} of {channel.name!r} has shape variations and a negative "
                "bin, which ROOT takes for zero and others do not; set it to zero"
            )
        templates.append(replace(own, shaping="floored") if is_floored else own)
    return replace(channel, templates=templates)

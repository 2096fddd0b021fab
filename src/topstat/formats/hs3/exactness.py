"""Refusing a model that HS3's HistFactory nodes cannot hold, or that ROOT would read otherwise."""

from collections.abc import Iterator

import numpy as np

from topstat._support.errors import InputError
from topstat.formats.hs3.bin_modifiers import KINDS
from topstat.model.binned.configuration import Configuration
from topstat.model.binned.datasets import is_unweighted
from topstat.model.binned.specification import Specification, Template
from topstat.model.binned.uses import SYSTEMATIC

_MOST_LISTED = 5


def check_exact(source: Specification, setup: Configuration) -> None:
    """Raise an InputError that names each kind of thing that would be lost, with an example."""
    lost: dict[str, str] = {}
    for what, where in _losses(source, setup):
        lost.setdefault(what, where)
    if lost:
        listed = [f"{what} ({where})" for what, where in lost.items()][:_MOST_LISTED]
        raise InputError(
            f"HS3's HistFactory nodes cannot hold {'; '.join(listed)}. "
            "topstat's own format holds the model exactly"
        )


def _losses(source: Specification, setup: Configuration) -> Iterator[tuple[str, str]]:
    for joint in source.overlapping:
        yield "events that are in several channels", ", ".join(joint.channels)
    for channel in source.channels:
        squares = channel.squared_weights
        if squares is not None and not is_unweighted(channel.observed, squares):
            yield "weighted data", f"channel {channel.name!r}"
        for template in channel.templates:
            for what, name in _sample_losses(source, template):
                yield what, f"{name!r} in channel {channel.name!r}"
    for name, kind in setup.kinds.items():
        own = source.declared(name)
        for what, found in {
            "a parameter in stretched units": own.is_rescaled,
            "a constraint that measures nothing": own.placeholder,
            "a systematic with no constraint": own.flat and kind in SYSTEMATIC,
            "a Gaussian with two widths": own.error_below is not None,
            "a factor on only some bins": own.bins is not None,
        }.items():
            if found:
                yield what, repr(name)


def _sample_losses(source: Specification, template: Template) -> Iterator[tuple[str, str]]:
    if template.morphing or template.shape_morphings:
        yield "a morph", template.name
    if template.shapes and template.shaping not in ("linear", "floored"):
        yield f"{template.shaping} shapes", template.name
    # ROOT floors a sample if it has shapes, and only then.
    if template.nominal.min() < 0 and bool(template.shapes) == (template.shaping == "linear"):
        yield "a negative bin that ROOT would treat otherwise", template.name
    for name in template.widths:
        yield "a shape that is rounded within another range than ±1", name
    for name in [*template.rates, *template.shapes]:
        if name in source.formulas:
            yield "a systematic that a formula drives", name
    for name, (kind, _) in template.per_bin.items():
        if kind not in KINDS:
            yield f"simulation statistics of the kind {kind!r}", name
    # The codes differ only in the even part, and ROOT 6.40 passes over a histosys's code.
    for name, (_, even) in template.shapes.items():
        if source.histosys != "code4p" and np.abs(even).max() > 1e-12 * template.nominal.max():
            yield f"a lopsided shape with the interpolation {source.histosys}", name
    for name, (high, low) in template.rates.items():
        if source.normsys == "lnN" and abs(high * low - 1) > 1e-12:
            yield "an asymmetric lnN", name

"""ROOT's lists of one parameter for each bin, as the per-bin factors of a specification."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError
from topstat.model.binned.specification import Channel, Declaration, PerBin, PerBinKind

Constraint: TypeAlias = Literal["Gauss", "Poisson"]

CONSTRAINTS: dict[str, Constraint] = {
    "Gauss": "Gauss",
    "Gaussian": "Gauss",
    "Pois": "Poisson",
    "Poisson": "Poisson",
}
# A constrained factor stays above zero, where a Poisson term has no logarithm.
_SMALLEST = 1e-10
# ROOT's limit for a free factor. It is needed only where some bins are fixed and others not.
_LARGEST = 1000.0
# Outside these a width's square, or its inverse, is no number that a model may hold.
_NARROWEST, _WIDEST = 1e-9, 1e9


@dataclass
class BinFactor:
    """`widths` are relative errors, and zero in a bin with no constraint. `held` bins are fixed.

    `measured` is a Gaussian's centre, or a Poisson's count. `carriers` are the samples that it
    multiplies, by channel and name, with their own errors if its widths come from those.
    """

    name: str
    constraint: Constraint | None
    widths: Floats
    held: Bools
    start: Floats
    bounds: Floats | None = None
    measured: Floats | None = None
    carriers: dict[tuple[str, str], Floats | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for width in self.widths[self.widths > 0].tolist():
            check_width(width)

    @property
    def channels(self) -> list[str]:
        return sorted({channel for channel, _ in self.carriers})

    @property
    def strengths(self) -> Floats:
        """Each σ, or each τ. As in pyhf, it is 1 in a bin with no constraint."""
        widths = np.where(self.widths > 0, self.widths, 1.0)
        return widths**-2 if self.constraint == "Poisson" else widths

    @property
    def usual_data(self) -> Floats:
        """What its constraints measure, unless the file says otherwise."""
        return self.strengths if self.constraint == "Poisson" else np.ones(len(self.widths))


def check_width(width: float) -> None:
    """Refuse a constraint that is too narrow or too wide to work with."""
    if not _NARROWEST <= width <= _WIDEST:
        raise InputError(
            f"a constraint has the width {width:g}; it must be from {_NARROWEST:g} to {_WIDEST:g}"
        )


def pooled_widths(nominals: Iterable[Floats], errors: Iterable[Floats]) -> Floats:
    """The relative error of the samples' sum, or zero where that is not positive."""
    total, error = np.sum(list(nominals), axis=0), np.hypot.reduce(np.abs(list(errors)))
    with np.errstate(over="ignore"):
        return np.divide(error, total, out=np.zeros(len(total)), where=total > 0)


def with_bin_factors(
    channels: Sequence[Channel], factors: Iterable[BinFactor]
) -> tuple[list[Channel], dict[str, Declaration]]:
    """The channels with the factors on their samples, and the factors' declarations.

    Several of one name must be constrained alike, and each be alone in one channel.
    """
    nominals = {(c.name, t.name): t.nominal for c in channels for t in c.templates}
    per_bin: dict[tuple[str, str], dict[str, PerBin]] = {key: {} for key in nominals}
    named, declarations = dict[str, list[BinFactor]](), {}
    for factor in sorted(factors, key=lambda each: each.channels):
        named.setdefault(factor.name, []).append(factor)
    for name, parts in named.items():
        kind, filled = _kind(parts), []
        for part in parts:
            own = np.array([nominals[key] for key in part.carriers])
            total, size = own.sum(axis=0), np.abs(own).sum(axis=0)
            shares = np.sqrt(np.abs(own) / np.where(size > 0, size, 1))
            for (key, errors), share in zip(part.carriers.items(), shares, strict=True):
                errors = part.widths * np.abs(total) * share if errors is None else errors
                per_bin[key][name] = PerBin(kind, None if kind == "shapefactor" else errors)
            filled.append(total > 0)
        declarations[name] = _declaration(parts, kind, np.concatenate(filled))
    return [
        replace(c, templates=[replace(t, per_bin=per_bin[c.name, t.name]) for t in c.templates])
        for c in channels
    ], declarations


def _kind(parts: list[BinFactor]) -> PerBinKind:
    first = parts[0]
    # Only a shapefactor has the same parameters in several channels.
    if first.constraint == "Poisson" and len(first.channels) > 1:
        raise InputError(
            f"{first.name!r} has Poisson constraints, and is in several channels; give each its "
            "own parameters, or make the constraints Gaussian"
        )
    if first.constraint is None or len(first.channels) > 1:
        return "shapefactor"
    errors = [each for part in parts for each in part.carriers.values()]
    is_own = len(errors) == 1 and errors[0] is None
    return "shapesys" if is_own and first.constraint == "Poisson" else "staterror"


def _declaration(parts: list[BinFactor], kind: PerBinKind, filled: Bools) -> Declaration:
    """Only what does not follow from the samples' errors."""
    constraint = parts[0].constraint
    widths, held, start, strengths, usual = (
        np.concatenate([getattr(part, key) for part in parts])
        for key in ("widths", "held", "start", "strengths", "usual_data")
    )
    measured = np.concatenate([p.usual_data if p.measured is None else p.measured for p in parts])
    follows = kind != "shapefactor" and bool(filled[widths > 0].all())
    own = Declaration(None if (start == 1).all() else start)
    if constraint == "Poisson" and not (follows and kind == "shapesys"):
        own = replace(own, tau=strengths, measured=measured)
    elif constraint == "Gauss" and not follows:
        own = replace(own, error=strengths)
    if constraint and not np.allclose(measured, usual, rtol=1e-12, atol=0):
        own = replace(own, measured=measured)
    lowest = 0.0 if kind == "shapefactor" else _SMALLEST
    stated = [
        np.tile([lowest, _LARGEST], (len(p.start), 1)) if p.bounds is None else p.bounds
        for p in parts
    ]
    bounds = np.concatenate(stated)
    if lowest:
        bounds[:, 0] = np.maximum(bounds[:, 0], lowest)
    bounds[held] = np.c_[np.minimum(bounds[:, 0], start), np.maximum(bounds[:, 1], start)][held]
    if any(part.bounds is not None for part in parts):
        own = replace(own, bounds=bounds.copy())
    empty = ~(filled & (widths > 0)) & (kind != "shapefactor")
    if np.array_equal(held, empty):
        return own
    if held.all() or not held.any():
        return replace(own, fixed=bool(held.all()))
    # Single bins are fixed by their bounds.
    bounds[held] = start[held, None]
    return replace(own, fixed=False, bounds=bounds)

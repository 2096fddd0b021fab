"""Mistakes that only a whole binned model shows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError, unknown_name
from topstat.model.binned.configuration import configure
from topstat.model.binned.nominal import NominalYields
from topstat.model.binned.specification import (
    Specification,
)
from topstat.model.binned.uses import uses_of
from topstat.model.formulas.parsing import PI
from topstat.model.parameters import stem

_ROUNDING = 1e-12
# In standard deviations of a bin.
_NO_CHANGE = 1e-4


def check_names(source: Specification, pois: Sequence[str]) -> None:
    """A misspelt name would otherwise become one more free factor, or change nothing."""
    source = replace(source, pois=tuple(pois))
    uses = uses_of(source)
    for name in (*pois, *source.parameters):
        if name not in uses and stem(name) not in uses and name not in source.formulas:
            raise unknown_name("normfactor" if name in pois else "parameter", name, sorted(uses))
    if source.formulas and PI in {*uses, *source.parameters, *source.formulas}:
        raise InputError(f"formulas read {PI} as 3.14159; give {PI!r} another name")
    used = source.parsed.needed_by({*source.drivers, *source.derived, *source.penalties})
    for name in source.formulas:
        if name not in used:
            raise InputError(
                f"no sample uses the formula {name!r}; list it in a sample's normfactors, or as a "
                "parameter of interest"
            )
    for name, use in uses.items():
        shifts = (
            t.morphing.shifts_along(name) / np.sqrt(np.maximum(t.nominal, 1))
            for t in source.templates()
            if t.morphing and name in t.morphing.parameters
        )
        if use.bases and not max(np.abs(each).max() for each in shifts) > _NO_CHANGE:
            raise InputError(f"the expected events do not depend on {name}; check the inputs")


def checked_at_start(source: Specification) -> Specification:
    """Refuse negative yields at the starts. Without real data, those yields become the data."""
    at_start, counts = NominalYields(source, configure(source)), []
    for channel in source.ordered:
        totals = np.sum([at_start.of(each)[0] for each in channel.templates], axis=0)
        if not np.isfinite(totals).all():
            raise InputError("a formula is undefined at the parameters' starts; change those")
        # A fit would move its parameters far, only to lift such a bin to zero.
        if totals.min() < -_ROUNDING * np.abs(totals).max():
            cause = "through negative weights; merge it with a neighbour"
            if source.formulas or all(each.nominal.min() >= 0 for each in channel.templates):
                cause = "at the parameters' starts; change those"
            raise InputError(
                f"bin {totals.argmin()} of channel {channel.name!r} expects {totals.min():.3g} "
                f"events from all samples together, {cause}"
            )
        counts.append(np.maximum(totals, 0))
    if not source.asimov:
        return source
    return replace(source.with_observations(np.concatenate(counts)), asimov=source.asimov)

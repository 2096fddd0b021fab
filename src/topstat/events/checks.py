"""Refusing events that cannot be what they claim to be."""

from collections.abc import Iterable, Sequence

import numpy as np

from topstat._support.errors import InputError
from topstat.events.expressions import columns_in
from topstat.events.selection import jet_column
from topstat.events.table import Events

_PER_JET = ("jet_pt", "jet_eta", "jet_phi", "jet_mass")
KINEMATICS = ("lepton_pt", "lepton_eta", "lepton_phi", "met", "met_phi", *_PER_JET)
MOMENTA = ("lepton_pt", "met", "jet_pt")
# No collider sample has a median pT outside this range, and a factor of 1,000 leaves it.
_PLAUSIBLE_MEDIAN_PT = (1.0, 3000.0)
_MOST_WIDTHS = 30
_FEW = 10


def check_kinematics(events: Events) -> None:
    """Refuse missing columns, NaNs and momenta that are not in GeV."""
    check_finite(events, KINEMATICS)
    check_units(events)


def check_finite(events: Events, names: Iterable[str], *, first_row: int = 0) -> None:
    """Refuse NaN and infinity. `first_row` is the table's place in its file."""
    for name in names:
        column = events[name]
        jets = jet_column(events, name) if name in _PER_JET else None
        values = column if jets is None else jets.values
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
            raise InputError(f"column {name!r} must hold one number per event or jet")
        if not (finite := np.isfinite(values)).all():
            place = np.argwhere(~finite)[0, 0]
            row = first_row + (place if jets is None else jets.rows[place])
            raise InputError(
                f"column {name!r} is NaN or infinite, first in row {row}; "
                "fill in or remove such events"
            )


def check_inputs(events: Events, expressions: Iterable[str]) -> None:
    """Refuse NaN and infinity in the per-event columns that cuts or definitions read.

    Such events would fail every cut unseen. An expression with `isfinite` expects them.
    """
    read = [columns_in(each) for each in expressions if "isfinite" not in each]
    check_finite(events, real_columns(events, sorted(set().union(*read))))


def real_columns(events: Events, names: Iterable[str]) -> list[str]:
    """Those of `names` that the table has, with one floating-point number per event."""
    return [n for n in names if n in events and events[n].ndim == 1 and events[n].dtype.kind == "f"]


def nothing_passes(events: Events, cuts: Sequence[str]) -> InputError:
    """The error for data of which no event is left."""
    if not len(events):
        return InputError("the data hold no events")
    such_as = f", such as {cuts[0][:200]!r}" if cuts else ""
    return InputError(
        f"none of the {len(events)} events passes the model's cuts and ranges{such_as}; "
        "check the units"
    )


def check_typical(name: str, values: np.ndarray, centre: float, width: float) -> None:
    """Refuse data far from a model's training events, or far narrower, as in another unit."""
    if not len(values):
        return
    far = abs(np.median(values) - centre) > _MOST_WIDTHS * width
    if far or (len(values) >= _FEW and 0 < np.ptp(values) < width / _MOST_WIDTHS):
        raise InputError(
            f"the data's {name} runs from {values.min():.4g} to {values.max():.4g}, but the "
            f"model was trained on {centre:.4g} ± {width:.2g}; check the units"
        )


def check_units(events: Events) -> None:
    """Refuse momenta that are not in GeV."""
    for name in (each for each in MOMENTA if each in events):
        values = jet_column(events, name).values if name in _PER_JET else events.numbers(name)
        _check_unit(name, values[values > 0])


def _check_unit(name: str, momenta: np.ndarray) -> None:
    low, high = _PLAUSIBLE_MEDIAN_PT
    # One soft missing ET among a handful of events says nothing about the unit.
    too_few = name == "met" and len(momenta) < _FEW
    if not len(momenta) or (0 if too_few else low) < (median := np.median(momenta)) < high:
        return
    unit = "MeV" if median >= high else "GeV"
    raise InputError(
        f"column {name!r} has a median of {median:.3g} GeV, so the file seems to be in {unit}; "
        f'read it through a layout with unit = "{unit}"'
    )

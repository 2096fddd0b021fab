"""Refusing events that cannot be what they claim to be."""

import numpy as np

from topstat.errors import InputError
from topstat.events.selection import jet_column
from topstat.events.table import Events

# No collider sample has a median pT outside this range, and a factor of 1,000 leaves it.
_PLAUSIBLE_MEDIAN_PT = (1.0, 3000.0)


def check_kinematics(events: Events) -> None:
    """Refuse missing columns, NaNs and momenta that are not in GeV."""
    for name in ("lepton_eta", "lepton_phi", "met_phi"):
        events.numbers(name)
    momenta = {name: events.numbers(name) for name in ("lepton_pt", "met")}
    for name in ("jet_pt", "jet_eta", "jet_phi", "jet_mass"):
        jets = jet_column(events, name)
        if not (finite := np.isfinite(jets.values)).all():
            row = jets.rows[np.argmin(finite)]
            raise InputError(f"column {name!r} is NaN or infinite, first in row {row}")
        if name == "jet_pt":
            momenta[name] = jets.values
    for name, values in momenta.items():
        _check_unit(name, values[values > 0])


def _check_unit(name: str, momenta: np.ndarray) -> None:
    low, high = _PLAUSIBLE_MEDIAN_PT
    # One soft missing ET among a handful of events says nothing about the unit.
    too_few = name == "met" and len(momenta) < 10
    if not len(momenta) or (0 if too_few else low) < (median := np.median(momenta)) < high:
        return
    unit = "MeV" if median >= high else "GeV"
    raise InputError(
        f"column {name!r} has a median of {median:.3g} GeV, so the file seems to be in {unit}; "
        f'read it through a layout with unit = "{unit}"'
    )

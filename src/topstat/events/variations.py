"""Systematic variations of the same events."""

import numpy as np

from topstat.errors import InputError
from topstat.events.selection import jet_column
from topstat.events.table import Events


def scale_jets(events: Events, factor: float) -> Events:
    """Scale every jet's pT and mass. The missing ET takes up the change in their sum."""
    if not 0 < factor < np.inf:
        raise InputError(f"a jet energy scale factor must be positive, not {factor}")
    pt, phi, mass = (jet_column(events, f"jet_{name}") for name in ("pt", "phi", "mass"))
    change = (factor - 1) * pt.values.astype(np.float64)
    met, met_phi = events.numbers("met"), events.numbers("met_phi")
    met_x = met * np.cos(met_phi) - pt.with_values(change * np.cos(phi.values)).sum()
    met_y = met * np.sin(met_phi) - pt.with_values(change * np.sin(phi.values)).sum()
    return events.with_columns(
        {
            "jet_pt": pt.with_values(pt.values * factor).to_awkward(),
            "jet_mass": mass.with_values(mass.values * factor).to_awkward(),
            "met": np.hypot(met_x, met_y),
            "met_phi": np.arctan2(met_y, met_x),
        }
    )

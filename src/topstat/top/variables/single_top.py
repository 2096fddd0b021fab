"""The variables of DØ's search for single top quarks, in events with a lepton and two jets.

A rate is largest near its matrix element's singularities. The signal's is at the top's mass. The
backgrounds' are where two jets' mass, or the t̂ of a jet or of both, goes to zero.
"""

from collections.abc import Callable

import numpy as np

from topstat._support.arrays import Floats
from topstat.events.objects import W_MASS, Objects, mass_of, pt_of, rapidity_of

_TOP_MASS = 172.0


def _dijet(event: Objects) -> Floats:
    return event.leading(0) + event.leading(1)


def _whole(event: Objects) -> Floats:
    return event.w_boson + event.all_jets


def _t_hat(event: Objects, particle: Floats) -> Floats:
    """(p − p_beam)² = −√ŝ e^(±Y) pT e^(−|y|), for the beam parton that a light particle follows."""
    whole, y = _whole(event), rapidity_of(particle)
    return -mass_of(whole) * pt_of(particle) * np.exp(np.sign(y) * rapidity_of(whole) - np.abs(y))


def _best_jet(event: Objects) -> Floats:
    """The jet that, with the W, comes nearest to the top's mass."""
    rows, starts = event.jet_pt.rows, event.jet_pt.offsets[:-1]
    distance = np.abs(mass_of(event.jets + event.w_boson[:, rows]) - _TOP_MASS)
    return event.jets[:, np.lexsort((distance, rows))[starts]]


def _best_top_mass(event: Objects) -> Floats:
    return mass_of(event.w_boson + _best_jet(event))


def _other_jets(event: Objects) -> Floats:
    return event.all_jets - _best_jet(event)


def _ht_all(event: Objects) -> Floats:
    return pt_of(event.lepton) + pt_of(event.neutrino) + event.jet_pt.sum()


VARIABLES: dict[str, Callable[[Objects], Floats]] = {
    "m_j12": lambda event: mass_of(_dijet(event)),
    "m_wj1": lambda event: mass_of(event.w_boson + event.leading(0)),
    "t_hat_j1": lambda event: _t_hat(event, event.leading(0)),
    "t_hat_j2": lambda event: _t_hat(event, event.leading(1)),
    "t_hat_j12": lambda event: _t_hat(event, _dijet(event)),
    "sqrt_s_hat": lambda event: mass_of(_whole(event)),
    "y_total": lambda event: rapidity_of(_whole(event)),
    "pt_j1": lambda event: event.jet_pt.at(0),
    "pt_j2": lambda event: event.jet_pt.at(1),
    "pt_j12": lambda event: pt_of(_dijet(event)),
    "y_j1": lambda event: rapidity_of(event.leading(0)),
    "y_j2": lambda event: rapidity_of(event.leading(1)),
    "y_j12": lambda event: rapidity_of(_dijet(event)),
    "h_all": lambda event: _whole(event)[0],
    "ht_all": _ht_all,
    "width_j1": lambda event: event.jet("width").at(0),
    "width_j2": lambda event: event.jet("width").at(1),
    "pt_tag_muon": lambda event: event.jet("muon_pt").reduce(np.fmax),
    "m_wjbest": _best_top_mass,
    "delta_m_top": lambda event: np.abs(_best_top_mass(event) - _TOP_MASS) / _TOP_MASS,
    "delta_m_w": lambda event: np.abs(mass_of(_dijet(event)) - W_MASS) / W_MASS,
    "delta_pt_w_jets": lambda event: pt_of(event.w_boson) - pt_of(event.all_jets),
    "m_other_jets": lambda event: mass_of(_other_jets(event)),
    "h_other_jets": lambda event: _other_jets(event)[0],
    "ht_other_jets": lambda event: event.jet_pt.sum() - pt_of(_best_jet(event)),
    "has_third_jet": lambda event: (event.jet_pt.counts > 2).astype(np.float64),
}
FURTHER_COLUMNS = {
    "width_j1": ["jet_width"],
    "width_j2": ["jet_width"],
    "pt_tag_muon": ["jet_muon_pt"],
}

SINGULAR = ("m_j12", "m_wj1", "t_hat_j1", "t_hat_j2", "t_hat_j12")
# What those are made of, which survives radiation and the lost neutrino better.
_NOMINAL = (
    *("m_j12", "m_wj1", "y_total", "pt_j1", "y_j1"),
    *("pt_j2", "y_j2", "pt_j12", "y_j12", "sqrt_s_hat"),
)
_SIMPLE = ("pt_j1", "pt_j2", "h_all", "ht_all")
SETS = {
    "set 1": _NOMINAL,
    "set 2": _SIMPLE,
    "set 3": (*_SIMPLE, "m_wj1"),
    "set 4": (*_NOMINAL, "h_all", "ht_all"),
    "set 5": (*_NOMINAL, "width_j1", "width_j2", "pt_tag_muon"),
}

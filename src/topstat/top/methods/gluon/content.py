"""Gluon and non-gluon events, told apart by the simulation's parton matching."""

import numpy as np

from topstat._support.arrays import Bools
from topstat._support.errors import InputError
from topstat.events.selection import jet_column
from topstat.events.table import Events
from topstat.top.reconstruction.assignments import JETS

MATCHING = "jet_parton"


def has_gluon(events: Events) -> Bools:
    """Whether one of the four leading jets matches none of the tops' quarks: `jet_parton` is 0."""
    partons = jet_column(events, MATCHING)
    return partons.with_values((partons.values == 0) & (partons.positions < JETS)).sum() > 0


def gluon_fraction(events: Events) -> float:
    """The gluon events' share of the weights."""
    if not events.weights.sum() > 0:
        raise InputError("there are no events with a positive sum of weights")
    return float(np.average(has_gluon(events), weights=events.weights))


def with_gluon_fraction(events: Events, fraction: float, *, nominal: float | None = None) -> Events:
    """The events, reweighted so that a sample whose gluon fraction was `nominal` has `fraction`.

    By default that sample is these events. For events at several masses, give the fraction at
    one of them: the others then keep their trend with the mass.
    """
    if not 0 <= fraction <= 1:
        raise InputError(f"a gluon fraction must be from 0 to 1, not {fraction:g}")
    nominal = gluon_fraction(events) if nominal is None else nominal
    if not 0 < nominal < 1:
        raise InputError(f"reweighting needs both kinds of event; check the column {MATCHING!r}")
    factors = np.where(has_gluon(events), fraction / nominal, (1 - fraction) / (1 - nominal))
    return events.with_columns({"weight": events.weights * factors})

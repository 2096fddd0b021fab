"""A lepton + jets event's candidates: the jet assignments that its b-tags allow.

Only measured quantities enter. A four-vector is an array whose first axis is (E, px, py, pz).
"""

from collections.abc import Sequence

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat.events.jagged import Jagged
from topstat.events.selection import jet_column
from topstat.events.table import Events
from topstat.top.methods.full_event.candidates import Candidates
from topstat.top.reconstruction.assignments import ASSIGNMENTS, JETS, SOLUTIONS

_W_MASS = 80.4
_WORST_CHI2 = 1e4
_HEAVIEST = 1000.0


def of_assignments(events: Events, extra: Sequence[str], middle: float) -> Candidates:
    """A candidate for each allowed assignment, with the `extra` columns among its inputs.

    Its anchors are the two fitted masses, each top's own mass, and `middle` for a broad peak.
    """
    chi2, mass = (_solutions(events, name) for name in ("solution_chi2", "solution_mass"))
    allowed = np.isfinite(np.fmin(chi2[..., 0], chi2[..., 1]))
    if not allowed.any(axis=1).all():
        raise InputError("some events have no finite solution_chi2; reconstruct them again")
    event, assignment = np.nonzero(allowed)
    chi2, mass = _better_root_first(chi2[event, assignment], mass[event, assignment])

    pt, eta, phi, jet_mass, tag = (
        _leading(events, f"jet_{name}") for name in ("pt", "eta", "phi", "mass", "btag")
    )
    places = _places(event, assignment)
    jets = _vector(pt, eta, phi, jet_mass).reshape(4, -1)
    b_lep, b_had, first, second, fifth = (jets.take(rows, axis=1) for rows in places)
    eta, phi = eta.take(places), phi.take(places)
    (lepton, *neutrinos), whole_event = _leptons(events)
    lepton, *neutrinos = (each.take(event, axis=1) for each in (lepton, *neutrinos))

    w = first + second
    top_had, tops_lep = w + b_had, [b_lep + lepton + neutrino for neutrino in neutrinos]
    hadronic = _mass(top_had) * np.sqrt(_W_MASS / np.maximum(_mass(w), 1))
    systems = [w, top_had, *tops_lep, lepton + b_lep, b_had + first, b_had + second]
    systems += [top_had + tops_lep[0], b_lep + first, b_lep + second, b_lep + b_had]
    # A radiated jet may belong to any of these.
    with_fifth = [first, second, w, b_had, top_had, tops_lep[0], b_lep]
    has_fifth = fifth[0] > 0
    whole_event += [np.log1p(events.numbers(name)) for name in ("chi2", "ht")]
    whole_event += [np.log1p(np.abs(events.numbers("mrec"))), jet_column(events, "jet_pt").counts]
    whole_event += [events.numbers(name) for name in extra]
    inputs = [
        *np.log1p(chi2),
        np.exp(-chi2[0] / 4),
        np.log1p(np.maximum(chi2[0] - events.numbers("chi2")[event], 0)),
        *_log(mass),
        np.tanh((_mass(w) - _W_MASS) / 25),
        *(_log(_mass(system)) for system in systems),
        *(_log(_mass(system + fifth)) * has_fifth for system in with_fifth),
        *(_log(_pt(system)) for system in (w, top_had, tops_lep[0], top_had + tops_lep[0])),
        *_log(pt.take(places)),
        *np.abs(eta),
        *(tag.take(places) > 0),
        *(_distance(eta, phi, i, j) for i, j in ((2, 3), (1, 2), (1, 3), (0, 1))),
        *(column[event] for column in whole_event),
    ]
    anchors = [*mass, hadronic, _mass(tops_lep[0]), np.full(len(event), middle)]
    return Candidates(
        np.array(inputs, dtype=np.float32).T,
        np.array(anchors, dtype=np.float32).T,
        allowed.sum(axis=1),
    )


def radiation_inputs(events: Events) -> Floats:
    """For each candidate, further inputs of about ±1, which tell radiation from the jets' scale."""
    allowed = np.isfinite(_solutions(events, "solution_chi2")).any(axis=-1)
    event, assignment = np.nonzero(allowed)
    pt, eta, phi, mass = (_leading(events, f"jet_{name}") for name in ("pt", "eta", "phi", "mass"))
    places = _places(event, assignment)
    has_fifth, every = pt[event, JETS] > 0, jet_column(events, "jet_pt")
    eta, phi, angles = eta.take(places), phi.take(places), jet_column(events, "jet_phi").values
    apart = np.array([_distance(eta, phi, role, JETS) for role in range(JETS)])
    recoil = every.with_values(every.values * np.cos(angles)).sum() + 0j
    recoil += 1j * every.with_values(every.values * np.sin(angles)).sum()
    for name in ("lepton", "met"):
        size = events.numbers(name if name == "met" else "lepton_pt")
        recoil += size * np.exp(1j * events.numbers(f"{name}_phi"))
    further = every.sum() - pt[:, :JETS].sum(axis=1)
    whole_event = [_log(np.abs(recoil)), _log(further), _log(np.nan_to_num(every.at(JETS + 1)))]
    inputs = [
        *_log(5 * mass.take(places)),
        *(mass.take(places) / pt.take(places).clip(1)),
        *(np.exp(-apart) * has_fifth),
        np.exp(-apart.min(axis=0)) * has_fifth,
        *(column[event] for column in whole_event),
    ]
    return 3 * (np.transpose(inputs).astype(np.float32) - 0.3)


def _places(event: Ints, assignment: Ints) -> Ints:
    """For each role and then the fifth jet, each candidate's entry among the `_leading` jets."""
    roles = np.column_stack([ASSIGNMENTS, np.full(len(ASSIGNMENTS), JETS)])[assignment].T
    return event * (JETS + 1) + roles


def _solutions(events: Events, name: str) -> Floats:
    """An array of shape (events, assignments, neutrino roots)."""
    if name not in events:
        raise InputError(f"there is no column {name!r}; take the events through the kinematic fit")
    column = Jagged.of(events[name])
    if np.any(column.counts != SOLUTIONS):
        raise InputError(f"column {name!r} must hold {SOLUTIONS} values for each event")
    return column.values.reshape(len(events), len(ASSIGNMENTS), 2)


def _better_root_first(chi2: Floats, mass: Floats) -> tuple[Floats, Floats]:
    """Both as (2, candidates). A root whose fit failed takes the other's mass."""
    chi2, mass = np.fmin(chi2.T, _WORST_CHI2), np.clip(mass.T, 0, _HEAVIEST)
    mass = np.nan_to_num(np.where(np.isnan(mass), mass[::-1], mass))
    swap = chi2[1] < chi2[0]
    return np.where(swap, chi2[::-1], chi2), np.where(swap, mass[::-1], mass)


def _leading(events: Events, name: str) -> Floats:
    """The five leading jets' values, with zero where there is no fifth."""
    column = jet_column(events, name)
    values = np.column_stack([column.at(place) for place in range(JETS + 1)])
    return np.nan_to_num(values.astype(np.float32))


def _leptons(events: Events) -> tuple[list[Floats], list[Floats]]:
    """The lepton and the two neutrinos that give it the W mass, the more central one first.

    Also the inputs that describe them.
    """
    pt, eta, phi, met, met_phi = (
        events.numbers(name) for name in ("lepton_pt", "lepton_eta", "lepton_phi", "met", "met_phi")
    )
    along = met * np.cos(phi - met_phi)
    # pz = [μ sinh η ± cosh η √(μ² − MET²)], with μ = MW²/(2 pT) + the MET along the lepton.
    mu = _W_MASS**2 / (2 * pt) + along
    reach = np.copysign(np.cosh(eta), eta) * np.sqrt(np.maximum(mu**2 - met**2, 0))
    vectors = [_vector(pt, eta, phi, 0 * pt)]
    for pz in (mu * np.sinh(eta) - reach, mu * np.sinh(eta) + reach):
        vectors.append(
            np.array([np.hypot(met, pz), met * np.cos(met_phi), met * np.sin(met_phi), pz])
        )
    transverse_mass = np.sqrt(np.maximum(2 * pt * (met - along), 0))
    inputs = [_log(pt), np.abs(eta), _log(met), transverse_mass, _log(_pt(vectors[0] + vectors[1]))]
    return [vector.astype(np.float32) for vector in vectors], inputs


def _vector(pt: Floats, eta: Floats, phi: Floats, mass: Floats) -> Floats:
    energy = np.hypot(pt * np.cosh(eta), mass)
    return np.array([energy, pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)])


def _mass(vector: Floats) -> Floats:
    return np.sqrt(np.maximum(vector[0] ** 2 - np.sum(vector[1:] ** 2, axis=0), 0))


def _pt(vector: Floats) -> Floats:
    return np.sqrt(vector[1] ** 2 + vector[2] ** 2)


def _log(gev: Floats) -> Floats:
    """A logarithm that takes no interest in the lowest few GeV."""
    return np.log1p(gev / 20)


def _distance(eta: Floats, phi: Floats, one: int, other: int) -> Floats:
    across = np.arccos(np.cos(phi[one] - phi[other]))
    return np.sqrt((eta[one] - eta[other]) ** 2 + across**2)

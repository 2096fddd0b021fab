"""The variables of DØ's tt̄ → eμ selection. `lepton` is the electron, and `lepton2` the muon."""

from collections.abc import Callable

import numpy as np

from topstat._support.arrays import Floats
from topstat.events.objects import Objects, mass_of
from topstat.events.operations import delta_phi

_SECOND_LEPTON = ["lepton2_pt", "lepton2_eta", "lepton2_phi"]


def _dphi_leptons(event: Objects) -> Floats:
    return np.abs(delta_phi(*map(event.events.numbers, ("lepton_phi", "lepton2_phi"))))


def _dr_leptons(event: Objects) -> Floats:
    first, second = map(event.events.numbers, ("lepton_eta", "lepton2_eta"))
    return np.hypot(first - second, _dphi_leptons(event))


def _dr_lepton2_jets(event: Objects) -> Floats:
    rows = event.jet_pt.rows
    eta, phi = (event.events.numbers(f"lepton2_{name}")[rows] for name in ("eta", "phi"))
    distances = np.hypot(event.jet("eta").values - eta, delta_phi(event.jet("phi").values, phi))
    return event.jet_pt.with_values(distances).reduce(np.fmin)


VARIABLES: dict[str, Callable[[Objects], Floats]] = {
    "ht_of_jets": lambda event: event.jet_pt.sum(),
    "ht_lepton_jets": lambda event: event.events.numbers("lepton_pt") + event.jet_pt.sum(),
    "m_leptons": lambda event: mass_of(event.lepton + event.named("lepton2")),
    "dphi_leptons": _dphi_leptons,
    "dr_leptons": _dr_leptons,
    "dr_lepton2_jets": _dr_lepton2_jets,
}
FURTHER_COLUMNS = dict.fromkeys(
    ["m_leptons", "dphi_leptons", "dr_leptons", "dr_lepton2_jets"], _SECOND_LEPTON
)

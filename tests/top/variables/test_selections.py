"""The single-top and dilepton variables, against the `vector` package."""

import awkward as ak
import numpy as np
import pytest
import vector

from topstat import Events
from topstat.events.kinematics import with_variables
from topstat.events.objects import Objects
from topstat.top.variables import dilepton, single_top


def random_events(size=40):
    rng = np.random.default_rng(0)
    counts = rng.integers(2, 5, size)
    ranges = {"pt": (15, 120), "eta": (-2.5, 2.5), "phi": (-np.pi, np.pi)}
    columns = {
        f"{p}_{n}": rng.uniform(*r, size) for p in ("lepton", "lepton2") for n, r in ranges.items()
    }
    ranges |= {"mass": (2, 15), "width": (0, 0.3), "muon_pt": (0, 20)}
    columns |= {
        f"jet_{n}": ak.unflatten(rng.uniform(*r, counts.sum()), counts) for n, r in ranges.items()
    }
    return Events(columns | {"met": rng.uniform(15, 90, size), "met_phi": rng.uniform(-3, 3, size)})


def plain_variables(row, neutrino):
    first, second = (
        vector.obj(pt=row[f"{p}_pt"], eta=row[f"{p}_eta"], phi=row[f"{p}_phi"], mass=0)
        for p in ("lepton", "lepton2")
    )
    order = np.argsort(row["jet_pt"])[::-1]
    jets = [
        vector.obj(**{n: row[f"jet_{n}"][i] for n in ("pt", "eta", "phi", "mass")}) for i in order
    ]
    w = first + neutrino
    best = min(jets, key=lambda jet: abs((w + jet).mass - 172))
    others = [jet for jet in jets if jet is not best]
    dijet, hadronic, rest = jets[0] + jets[1], sum(jets[1:], jets[0]), sum(others[1:], others[0])
    whole, ht = w + hadronic, sum(jet.pt for jet in jets)

    def t_hat(system):
        side = np.sign(system.pz)
        energy = (whole.energy + side * whole.pz) / 2 * whole.mass / whole.transverse_mass
        light = vector.obj(pt=system.pt, eta=system.rapidity, phi=system.phi, mass=0)
        return (light - vector.obj(px=0, py=0, pz=side * energy, energy=energy)).mass2

    found = {}
    for name, system in {"j1": jets[0], "j2": jets[1], "j12": dijet}.items():
        found |= {
            f"pt_{name}": system.pt,
            f"y_{name}": system.rapidity,
            f"t_hat_{name}": t_hat(system),
        }
    return found | {
        "m_j12": dijet.mass,
        "m_wj1": (w + jets[0]).mass,
        "sqrt_s_hat": whole.mass,
        "y_total": whole.rapidity,
        "h_all": whole.energy,
        "ht_all": first.pt + row["met"] + ht,
        "width_j1": row["jet_width"][order[0]],
        "width_j2": row["jet_width"][order[1]],
        "pt_tag_muon": max(row["jet_muon_pt"]),
        "m_wjbest": (w + best).mass,
        "delta_m_top": abs((w + best).mass / 172 - 1),
        "delta_m_w": abs(dijet.mass / 80.4 - 1),
        "delta_pt_w_jets": w.pt - hadronic.pt,
        "m_other_jets": rest.mass,
        "h_other_jets": rest.energy,
        "ht_other_jets": sum(jet.pt for jet in others),
        "has_third_jet": float(len(jets) > 2),
        "ht_of_jets": ht,
        "ht_lepton_jets": ht + first.pt,
        "m_leptons": (first + second).mass,
        "dphi_leptons": abs(first.deltaphi(second)),
        "dr_leptons": first.deltaR(second),
        "dr_lepton2_jets": min(second.deltaR(jet) for jet in jets),
    }


def test_every_variable_matches_four_vector_arithmetic():
    events, names = random_events(), [*single_top.VARIABLES, *dilepton.VARIABLES]
    found, along = with_variables(events, names), Objects(events).neutrino[3]
    for index, row in enumerate(ak.Array({n: events[n] for n in events.columns}).to_list()):
        neutrino = vector.obj(pt=row["met"], phi=row["met_phi"], pz=along[index], mass=0)
        assert {n: found[n][index] for n in names} == pytest.approx(plain_variables(row, neutrino))


def test_no_events_give_empty_columns():
    names = [*single_top.VARIABLES, *dilepton.VARIABLES]
    found = with_variables(random_events().take(slice(0)), names)
    assert [found[name].shape for name in names] == [(0,)] * len(names)

"""Writes stand-ins for your own ntuples into ntuples/: bundled events, as another group keeps them.

Momenta are in MeV, electrons and muons are lists of their own, the jet energy scale's variations
are trees, and the b-tagging's are weights. The data are simulated at 175 GeV.
"""

from importlib.resources import files
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

import topstat
from topstat.events.variations import scale_jets

MEV = 1000
EVENTS = 20_000
SIGNAL, BACKGROUND = 200, 100
SCALES = {"Nominal": 1, "JES_up": 1.02, "JES_down": 0.98}
rng = np.random.default_rng(1)


def bundled(name, start, stop):
    events = topstat.read(str(files("topstat.samples") / f"{name}.parquet"))
    return events.take(np.arange(start, stop))


def branches(events):
    def leptons(flavour):
        fields = {"pT": "lepton_pt", "Eta": "lepton_eta", "Phi": "lepton_phi"}
        columns = {name: events[column] for name, column in fields.items()}
        columns |= {"pT": MEV * events["lepton_pt"], "Q": events["lepton_charge"]}
        found = events["lepton_flavour"] == flavour
        return ak.unflatten(ak.zip(columns)[found], found.astype(int))

    pt, eta, tagged = events["jet_pt"], events["jet_eta"], events["jet_svx"] > 0
    jets = {
        "pT": MEV * pt,
        "Eta": eta,
        "Phi": events["jet_phi"],
        "E": MEV * np.hypot(pt * np.cosh(eta), events["jet_mass"]),
        "isBTagged": ak.values_astype(tagged, np.int8),
    }
    return {
        "EvtNumber": events["event_id"].astype(np.int64),
        "AntiKt4": ak.zip(jets),
        "Ele": leptons(11),
        "Muo": leptons(13),
        "ETmiss_Et": MEV * events["met"],
        "ETmiss_Phi": events["met_phi"],
    }


def weights(events, expected):
    tags = ak.to_numpy(ak.sum(events["jet_svx"] > 0, axis=1))
    return {
        "EvtWeight": rng.normal(1, 0.1, len(events)) * expected / len(events),
        "bTagSF_up": 1.05**tags,
        "bTagSF_down": 0.95**tags,
    }


def write(name, trees):
    with uproot.recreate(Path("ntuples") / f"{name}.root") as file:
        for tree, columns in trees.items():
            file.mktree(tree, columns)


def write_simulation(name, expected, scales):
    events = bundled(name.replace("_m", "_"), 0, EVENTS)
    weighted = weights(events, expected)
    write(name, {tree: branches(scale_jets(events, s)) | weighted for tree, s in scales.items()})


Path("ntuples").mkdir(exist_ok=True)
for mass in (160, 165, 170, 175, 180, 185, 190):
    write_simulation(f"ttbar_m{mass}", SIGNAL, SCALES if mass == 175 else {"Nominal": 1})
write_simulation("wjets", BACKGROUND, SCALES)
data = [
    bundled("ttbar_175", EVENTS, EVENTS + SIGNAL),
    bundled("wjets", EVENTS, EVENTS + BACKGROUND),
]
parts = [branches(part) for part in data]
write("data", {"Nominal": {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}})

"""The files and variables that each page of the manual takes for granted.

A function here is named after its page. It writes into the current folder, and returns variables.
"""

import gzip
import json
import runpy
import shutil
import sys
import types
from pathlib import Path

import awkward as ak
import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyhf
import uproot
from pages import ROOT
from two_strengths import full_spec
from workspace_examples import normfactor, normsys, sample, workspace_spec

import topstat
from topstat.events import passes
from topstat.samples import SAMPLES

STORED = ROOT / "tests/stored/format-1"


def _flat(seed, rows, masses=None):
    rng = np.random.default_rng(seed)
    if masses is None:
        columns = {"mrec": 80 + rng.gamma(4, 18, rows), "ht": rng.gamma(9, 28, rows)}
    else:
        mtop = rng.choice(masses, rows).astype(float)
        columns = {"mtop": mtop, "mrec": rng.normal(mtop, 20), "ht": rng.gamma(20, mtop / 10)}
    score = rng.beta(1, 2, rows) if masses is None else rng.beta(2, 1, rows)
    return columns | {"met": rng.gamma(4, 12, rows), "score": score}


def _mass_samples():
    signal, wjets = _flat(1, 12_000, [160, 167.5, 175, 182.5, 190]), _flat(2, 4000)
    data = {n: np.append(_flat(3, 45, [175])[n], _flat(4, 31)[n]) for n in ("mrec", "ht")}
    return {"signal": signal, "wjets": wjets, "data": data}


def _spec(with_signal=True):
    signal = sample("signal", [10, 30, 15], normfactor())
    systematics = [normsys(name, 0.97, 1.03) for name in ("jes", "JES_1", "JER", "btag_1")]
    background = sample("ttbar", [100, 60, 20], *systematics)
    samples = [signal, background] if with_signal else [background]
    return workspace_spec({"signal region": ([112, 88, 36], *samples)})


def _write_json(name, content):
    Path(name).write_text(json.dumps(content))


def _write_patchset(background, patchset, name):
    spec, signal = _spec(with_signal=False), _spec()["channels"][0]["samples"][0]
    _write_json(background, spec)
    metadata = {"references": {"hepdata": "ins0000000"}, "description": "", "labels": ["mass"]}
    patch = [{"op": "add", "path": "/channels/0/samples/0", "value": signal}]
    content = {
        "metadata": metadata | {"digests": {"sha256": pyhf.utils.digest(spec)}},
        "patches": [{"metadata": {"name": name, "values": [700]}, "patch": patch}],
        "version": "1.0.0",
    }
    _write_json(patchset, content)


def _write_nanoaod(*names):
    events = topstat.read(SAMPLES / "ttbar_175.parquet").take(slice(200))
    one, jets = np.ones((200, 1)), {n: events[f"jet_{n}"] for n in ("pt", "eta", "phi", "mass")}
    lepton = {n: one * events[f"lepton_{n}"][:, None] for n in ("pt", "eta", "phi", "charge")}
    collections = {
        "Muon": lepton | {"looseId": one > 0, "pfRelIso04_all": 0 * one},
        "Electron": lepton | {"cutBased": 0 * one},
        "Jet": jets | {"btagDeepFlavB": 0 * jets["pt"], "jetId": 0 * jets["pt"] + 6},
    }
    branches = {
        f"{kind}_{name}": ak.from_regular(values) if isinstance(values, np.ndarray) else values
        for kind, columns in collections.items()
        for name, values in columns.items()
    }
    branches |= {"MET_pt": events["met"], "MET_phi": events["met_phi"]}
    branches |= {"run": one[:, 0], "luminosityBlock": one[:, 0]}
    for index, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        with uproot.recreate(name) as file:
            file["Events"] = branches | {"event": 1000 * index + np.arange(200)}


def _copy_results(method, stored):
    Path("results", method).mkdir(parents=True)
    text = gzip.decompress((STORED / stored).read_bytes()).decode()
    Path("results", method, "model.json").write_text(
        text.replace('"scale"', '"jes"').replace("mw", "mtop")
    )
    shutil.copy(STORED / "data.parquet", "results")


def _workspace():
    _write_json("workspace.json", _spec())
    _write_json("two.json", full_spec())


blinding = coming_from = converting = _workspace


def readme():
    _workspace()
    Path("card.txt").write_text(
        "bin a\nobservation 30\nbin a a\nprocess s b\nprocess 0 1\nrate 10 20\n"
    )
    for name, table in zip(("ttbar", "wjets", "data"), _mass_samples().values(), strict=True):
        with uproot.recreate(f"{name}.root") as file:
            file["events"] = table


def unbinned():
    return _mass_samples()


def methods():
    signal, held_out = topstat.split(_mass_samples()["signal"])
    return {"signal": signal, "held_out": held_out}


def surface():
    samples = _mass_samples()
    train, test = topstat.split(samples["signal"])
    return samples | {"signal_train": train, "signal_test": test, "wjets_train": samples["wjets"]}


def ensembles():
    _workspace()
    samples = _mass_samples()
    (train, signal), (other, background) = map(topstat.split, (samples["signal"], samples["wjets"]))
    shapes = (
        topstat.GaussGamma.fit(train, "mrec", (80, 380), parameter="mtop"),
        topstat.GaussGamma.fit(other, "mrec", (80, 380)),
    )
    model = topstat.Mixture(*shapes, background_fraction=(0.4, 0.1), events=76)
    return {"model": model, "signal": signal, "background": background}


def workspaces():
    _write_patchset("background.json", "patchset.json", "signal_700")


def inference():
    _workspace()
    _write_json("model.json", _spec())
    _write_patchset("bkgonly.json", "signals.json", "heavy")
    return {"ax": plt.subplots()[1]}


def figures():
    _write_json("model.json", _spec())


def building():
    runpy.run_path(ROOT / "examples/cross_section/make_histograms.py")["write"](Path())
    edges = {"mrec": np.linspace(120, 220, 6)}
    low, mid, high, other = (
        0.02 * topstat.Histogram.fill(_flat(1, 50_000, masses), edges)
        for masses in ([171.5], [172.5], [173.5], None)
    )
    histograms = {"low": low, "mid": mid, "high": high, "other": other, "data": {"mu": mid + other}}
    return _mass_samples() | histograms


def clusters():
    """A worker on this machine stands in for the batch system."""
    from distributed import LocalCluster

    def batch(**_):
        cluster = LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        cluster.scale = lambda *_, jobs=None: None if jobs else LocalCluster.scale(cluster, 0)
        return cluster

    _workspace()
    stand_in = types.SimpleNamespace(HTCondorCluster=batch, SLURMCluster=batch)
    sys.modules["dask_jobqueue"] = stand_in


def events():
    pyarrow.csv.write_csv(pa.table(_flat(1, 100)), "observables.csv")
    shutil.copy(SAMPLES / "wjets.parquet", ".")
    _write_nanoaod("ttbar.root", "ttbar/a.root", "ttbar/b.root")


def reconstruction():
    _write_nanoaod("ttbar.root", "ttbar/a.root", "ttbar/b.root", "extra.root")


def full_event():
    _copy_results("full-event", "full-event.json.gz")


def in_situ():
    _copy_results("surface", "in-situ.json.gz")


def gluon():
    text = (ROOT / "examples/gluon/analysis.toml").read_text()
    text = text.replace('"topstat:ttbar_???.parquet"', '"topstat:ttbar_1[4679]5.parquet"')
    text = text.replace("[165, 175, 185]", "[165, 175]").replace("toys = 5000", "toys = 50")
    Path("analysis.toml").write_text(text.replace("topstat:wjets", "topstat:multijet"))


def _link_examples():
    Path("examples").symlink_to(ROOT / "examples")


samples = b_tagging = _link_examples


def classifiers():
    rng = np.random.default_rng(1)

    def table(shift):
        names = ("m_j12", "m_wj1", "met", "pt_j1")
        columns = {name: rng.normal(100 + shift, 20, 2000) for name in names}
        return topstat.read(columns | {"weight": np.full(2000, 0.05)})

    model = topstat.Workspace(_spec()).model()
    tables = {"signal": table(0), "wjj": table(-15), "ttbar": table(20), "events": table(0)}
    return tables | {"model": model}


def matrix_element():
    jets = "count(jet_pt > 0) == 4 and all(jet_pt > 15 and abs(jet_eta) < 2)"
    cut = f"lepton_pt > 20 and met > 20 and {jets}"
    *ttbar, wjets = (
        (table := topstat.read(SAMPLES / f"{name}.parquet", layout="topstat")).take(
            passes(cut, table)
        )
        for name in (*(f"ttbar_{mass}" for mass in range(140, 211, 10)), "wjets")
    )
    return {
        "ttbar": topstat.Events.concatenate([each.take(slice(700)) for each in ttbar]),
        "wjets": wjets.take(slice(3000)),
        "data": ttbar[3].take(slice(-8, None)),
    }


def combining():
    runpy.run_path(str(ROOT / "examples/combine/make_models.py"), run_name="__main__")

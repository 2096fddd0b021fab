"""A saved model on raw events must give what its run gave."""

import json

import awkward as ak
import numpy as np
import pytest

import topstat
from topstat.events import keep_jets, scale_jets
from topstat.events.writing import write_parquet
from topstat.loading import take_steps
from topstat.samples import SAMPLES

# Applied twice, or not at all, this layout gives other jets and other tags.
LAYOUT = """
unit = "GeV"
leptons = [{ pt = "lepton_pt", eta = "lepton_eta", phi = "lepton_phi" }]
met = { pt = "met", phi = "met_phi" }
[jets]
pt = "jet_pt * FACTOR"
eta = "jet_eta"
phi = "jet_phi"
mass = "jet_mass"
btag = "jet_btag > 0.7"
"""
ANALYSIS = """
parameter = { name = "mtop", reference = 175 }
selection = { jets = "jet_pt > 15" }
reconstruction = { cut = "chi2 < 10" }
define = { half = "mrec / 2" }
subsamples.all = { events = 300 }
observables.half = { range = [50, 130] }
methods.template = { bins = 8 }
ensemble = { toys = 16 }
data = { files = "data.parquet", layout = "data.toml", cut = "met > 40 and trigger > 0" }
[samples.signal]
role = "signal"
layout = "signal.toml"
files = { 160 = "160.parquet", 175 = "175.parquet", 190 = "190.parquet" }
"""
OBJECTS = ["lepton_pt", "lepton_eta", "lepton_phi", "met", "met_phi"]
OBJECTS += ["jet_pt", "jet_eta", "jet_phi", "jet_mass"]


def ntuple(mass, rows):
    events = topstat.read(SAMPLES / f"ttbar_{mass}.parquet").take(rows)
    score = ak.where(events["jet_svx"] > 0, 0.9, 0.1)
    return events.keep_columns(OBJECTS).with_columns({"jet_btag": score})


def without(events, *names):
    return events.keep_columns(name for name in events.columns if name not in names)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    for mass in (160, 175, 190):
        write_parquet(ntuple(mass, slice(4000)), folder / f"{mass}.parquet")
    data = ntuple(175, slice(4000, 6000))
    write_parquet(data.with_columns({"trigger": np.arange(2000) % 3}), folder / "data.parquet")
    for name, factor in {"signal": "1.03", "data": "1.02"}.items():
        (folder / f"{name}.toml").write_text(LAYOUT.replace("FACTOR", factor))
    (folder / "analysis.toml").write_text(ANALYSIS)
    topstat.run(folder / "analysis.toml", out=folder / "out", unblind=True)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return topstat.load(folder / "out/template/model.json")


def test_the_raw_data_give_the_run_s_counts_by_every_route(folder, model, topstat_command):
    file = folder / "data.parquet"
    laid_out = topstat.read(file, layout=folder / "data.toml", columns=["trigger"])
    write_parquet(laid_out, "laid_out.parquet")
    routes = file, topstat.read(file), laid_out, "laid_out.parquet", folder / "out/data.parquet"
    for data in routes:
        assert np.array_equal(model.as_dataset(data), model.observed())
    saved = folder / "out/template/model.json"
    found = json.loads(topstat_command("fit", saved, "--data", file, "--json").out)
    assert found["parameters"]["mtop"]["value"] == topstat.fit(model)["mtop"].value


def test_a_source_has_the_signal_s_layout_and_not_the_data_s_cut(model):
    raw = ntuple(175, slice(6000, 8000))
    source = model.prepared(raw, "signal")
    assert source["met"].min() < 40
    leading = ak.max(raw["jet_pt"], axis=1)[source.identifiers]
    np.testing.assert_allclose(source["jet_pt"][:, 0], 1.03 * leading, rtol=1e-6)


def test_ready_made_observables_are_taken_as_they_are(folder, model):
    data = topstat.read(folder / "out/data.parquet")
    for names in (["half"], ["mrec"]):
        table = data.keep_columns([*names, "chi2", "met", "trigger"])
        assert np.array_equal(model.observed(table), model.observed())


def test_a_step_that_cannot_be_taken_names_its_input(folder, model):
    raw = topstat.read(folder / "data.parquet")
    laid_out = topstat.read(raw, layout=folder / "data.toml", columns=["trigger"])
    for table, message in [
        (without(raw, "jet_btag"), "layout needs the missing branches jet_btag"),
        (without(laid_out, "jet_btag"), "jet_btag, which the kinematic fit needs"),
        (without(raw, "trigger"), "trigger, which the data's cut .* needs"),
        (topstat.read(raw, layout="topstat"), "another layout than the analysis's"),
    ]:
        with pytest.raises(topstat.InputError, match=message):
            topstat.fit(model, table)


@pytest.mark.parametrize(
    "change", [lambda e: scale_jets(e, 1.1), lambda e: keep_jets(e, "abs(jet_eta) < 1.5")]
)
def test_prepared_events_that_change_are_prepared_again(folder, model, change):
    data = topstat.read(folder / "out/data.parquet")
    fresh = topstat.read(folder / "data.parquet", layout=folder / "data.toml", columns=["trigger"])
    fresh = keep_jets(fresh.take(data.identifiers), "jet_pt > 15")
    found = model.observed(change(data))
    assert np.array_equal(found, model.observed(change(fresh)))
    assert not np.array_equal(found, model.observed())


def test_a_definition_is_never_applied_twice(folder, model):
    kept = model.preparation
    scaling, place = (
        {"step": "definition", "name": "met", "expression": "1.1 * met"},
        len(kept["steps"]),
    )
    data = [kept["data"][0], place, *kept["data"][1:]]
    steps = kept | {"steps": [*kept["steps"], scaling], "data": data}
    replacing = model.with_preparation(steps, take_steps)
    data = replacing.prepared(folder / "data.parquet")
    assert replacing.prepared(data) is data
    with pytest.raises(topstat.InputError, match="change the raw events instead"):
        replacing.observed(scale_jets(data, 1.1))

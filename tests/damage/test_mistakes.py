"""Mistakes that would give a wrong number are stopped by name, and untidy input is not."""

import gzip
import json
import shutil
from pathlib import Path

import hist
import numpy as np
import pandas as pd
import pytest
import uproot
from iminuit import Minuit

import topstat
from topstat.events.writing import write_parquet

STORED = Path(__file__).parent.parent / "stored/format-1"
DATA = topstat.read(STORED / "data.parquet")
WORKSPACE = STORED / "workspace.json"
KINDS = ("surface", "gauss-gamma", "multiclass", "full-event", "discriminant", "in-situ")
every_model = pytest.mark.parametrize(
    "model", [WORKSPACE, *(STORED / f"{kind}.json.gz" for kind in KINDS)], ids=lambda p: p.name
)


def assert_refused(outcome, *words):
    assert outcome.status == 2, outcome
    assert all(word in outcome.err for word in words), outcome.err


@every_model
@pytest.mark.parametrize(
    ("events", "words"),
    [
        (DATA.with_columns({"raw": DATA["raw"] * 1000}), ["check the units"]),
        (DATA.with_columns({"raw": DATA["raw"] / 1000}), ["check the units"]),
        (DATA.with_columns({"raw": np.append(DATA["raw"][1:], np.inf)}), ["NaN or infinite"]),
        (DATA.with_columns({"quality": np.append(DATA["quality"][1:], np.nan)}), ["NaN"]),
        (DATA.take(slice(0)), ["events"]),
        (DATA.with_columns({"quality": 0 * DATA["quality"]}), ["cuts"]),
        (
            DATA.keep_columns(["shape", "quality"]).with_columns({"X": DATA["raw"]}),
            ["did you mean 'X'"],
        ),
    ],
    ids=["MeV", "TeV", "infinite", "NaN in a cut", "empty", "all cut", "misspelt"],
)
def test_wrong_data(topstat_command, model, events, words):
    write_parquet(events, "wrong.parquet")
    assert_refused(
        topstat_command("fit", model, "--data", "wrong.parquet"), "wrong.parquet", *words
    )


@every_model
def test_a_mass_outside_the_grid(topstat_command, model):
    assert_refused(
        topstat_command("fit", model, "--asimov", "--fix", "mw=95"), "mw = 95", "outside"
    )
    assert_refused(topstat_command("ensemble", model, "--toys", 9, "--at", "mw=95"), "mw = 95")
    assert_refused(topstat_command("fit", model, "--asimov", "--bounds", "mw=60,95"), "mw")
    assert_refused(topstat_command("fit", model, "--asimov", "--fix", "mW=80"), "mean 'mw'")


@pytest.mark.parametrize("name", ["workspace.json", "surface.json.gz", "data.parquet"])
def test_truncated_files(topstat_command, tmp_path, name):
    whole = (STORED / name).read_bytes()
    for length in (0, 5, len(whole) // 3, len(whole) // 2, len(whole) - 4):
        (tmp_path / name).write_bytes(whole[:length])
        assert_refused(topstat_command("inspect", name), name, "cut short")


def test_a_truncated_file_of_histograms(tmp_path):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        file["a/b"] = hist.Hist.new.Reg(50, 0, 1).Weight().fill(np.linspace(0, 1, 999) ** 2)
    whole = path.read_bytes()
    for length in range(0, len(whole), len(whole) // 15):
        path.write_bytes(whole[:length])
        with pytest.raises(topstat.InputError, match="cut short"):
            topstat.read_histogram(f"{path}:a/b")


def test_gzipped_workspaces_bins_and_patches(topstat_command, tmp_path):
    patch = [{"op": "replace", "path": "/observations/0/data/3", "value": 9}]
    (tmp_path / "patch.json").write_text(json.dumps(patch))
    for name in ("workspace.json", "workspace.bins.json"):
        shutil.copy(STORED / name, tmp_path)
    clean = topstat_command("fit", "workspace.json", "--patch", "patch.json")
    assert "mw = " in clean.out
    for name in ("workspace.json", "workspace.bins.json", "patch.json"):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
        (tmp_path / name).unlink()
        assert topstat_command("fit", "workspace.json.gz", "--patch", *tmp_path.glob("p*")) == clean
    topstat.Workspace.load("workspace.json.gz").save("copy.json.gz")
    assert json.loads(gzip.decompress((tmp_path / "copy.json.gz").read_bytes()))["channels"]
    assert topstat_command("fit", "copy.json.gz", "--patch", "patch.json.gz") == clean
    assert topstat_command("inspect", "copy.json.gz").status == 0


@every_model
def test_inspect_shows_every_kind_of_model(topstat_command, model):
    outcome = topstat_command("inspect", model)
    assert (outcome.status, "mw" in outcome.out) == (0, True)


@every_model
def test_a_cost_takes_any_table(model):
    model = topstat.load(model)
    columns = {name: DATA[name] for name in ("shape", "quality")} | {"x": DATA["raw"] / 1000}
    frame = pd.DataFrame(columns)
    tables = (topstat.Events(columns), columns, frame, frame.to_records())
    assert len({model.cost(table)(*model.start.values()) for table in tables}) == 1
    with pytest.raises(topstat.InputError, match="check the units"):
        model.cost(frame.assign(x=DATA["raw"]))
    with pytest.raises(topstat.InputError, match="'quality' is NaN or infinite, first in row 7"):
        model.cost(frame.assign(quality=frame.quality.where(frame.index != 7)))


def test_plain_arrays_serve_from_training_to_the_fit():
    rng = np.random.default_rng(0)
    masses = np.repeat([76.0, 80, 84], 3000)
    training = np.column_stack([rng.normal(masses, 8), masses])
    model = topstat.Mixture(topstat.GaussGamma.fit(training, "x", (40, 120), parameter="mw"))
    x = rng.normal(81, 8, 400)
    minuit = Minuit(model.cost(x), **model.start).migrad()
    assert minuit.values["mw"] == pytest.approx(x.mean(), abs=minuit.errors["mw"])
    assert (
        model.to_workspace(x).spec["observations"]
        == model.to_workspace({"x": x}).spec["observations"]
    )

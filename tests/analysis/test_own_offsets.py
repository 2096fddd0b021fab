"""By default no two analyses share a blinding offset, and each keeps its own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from analytic import Peak
from matplotlib.figure import Figure

import topstat
from topstat.blinding import Blinding, hidden_offset

WORKSPACE = Path(__file__).parents[2] / "workspaces" / "cross_section.json"
ANALYSIS = """
[parameter]
name = "mu"
strength = true
[samples]
signal = { role = "signal", files = "signal.csv", scale = 0.1 }
[define]
y = "x"
[observables]
y = { range = [0, 160] }
[methods.template]
edges = { y = [0, 80, 160] }
[ensemble]
toys = 5
[data]
files = "data.csv"
"""


@pytest.fixture(scope="module")
def offset_of(tmp_path_factory):
    """The offset of the analysis after an edit, each time in a folder of its own."""

    def offset(old="", new=""):
        folder, rng = tmp_path_factory.mktemp("analysis"), np.random.default_rng(0)
        for name, size in (("signal", 2000), ("data", 200), ("other", 2000)):
            np.savetxt(folder / f"{name}.csv", rng.normal(80, 8, size), header="x", comments="")
        assert old in ANALYSIS
        (folder / "analysis.toml").write_text(ANALYSIS.replace(old, new, 1))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())
            result = topstat.run(folder / "analysis.toml")
        return hidden_offset(topstat.load(result.folder / "template" / "model.json"))

    return offset


def test_other_analyses_have_other_offsets(offset_of):
    edits = [
        ("", ""),
        ("data.csv", "other.csv"),
        ("signal.csv", "other.csv"),
        ("", 'title = "Another"'),
        ("[define]", '[selection]\ncuts = "x > 60"\n[define]'),
        ('y = "x"', 'y = "x + 1"'),
    ]
    offsets = [offset_of(*edit) for edit in edits]
    assert len({*offsets, Blinding(phrase="", scale=10).offset("mu")}) == len(edits) + 1


def test_everyday_edits_keep_the_offset(offset_of):
    edits = [
        ("", ""),
        ("toys = 5", "toys = 6\nseed = 3"),
        ("[0, 80, 160]", "4"),
        ("scale = 0.1", "scale = 0.11"),
        ('y = "x"', 'y = "x"\nw = "x / 80"\n[systematics.tilt]\nup = { weight = "w" }'),
    ]
    assert len({offset_of(*edit) for edit in edits}) == 1


def test_a_typed_phrase_keeps_the_offset_of_the_first_release(offset_of):
    assert offset_of("[data]", '[data]\nblinding = "ours"') == pytest.approx(-25.82472)


def edited(folder, change):
    spec = json.loads(WORKSPACE.read_text())
    change(spec)
    (folder / "edited.json").write_text(json.dumps(spec))
    return hidden_offset(topstat.load(folder / "edited.json"))


def test_plain_workspaces_with_the_same_channels_differ_but_for_their_systematics(tmp_path):
    def other_data(spec):
        spec["observations"][0]["data"][0] += 1

    def other_simulation(spec):
        spec["channels"][0]["samples"][0]["data"][0] += 1

    def another_systematic(spec):
        modifier = {"name": "new", "type": "normsys", "data": {"hi": 1.1, "lo": 0.9}}
        spec["channels"][0]["samples"][0]["modifiers"].append(modifier)

    own = hidden_offset(topstat.load(WORKSPACE))
    assert len({own, edited(tmp_path, other_data), edited(tmp_path, other_simulation)}) == 3
    assert edited(tmp_path, another_systematic) == own


def test_a_stored_empty_phrase_gives_way_to_the_model_s_own(tmp_path):
    bins = json.loads(WORKSPACE.with_suffix(".bins.json").read_text())
    empty = {"phrase": "", "scale": 10.0}
    bins["provenance"]["preparation"] = {"jets": None, "define": {}, "blinding": empty}
    (tmp_path / "old.bins.json").write_text(json.dumps(bins))
    model = topstat.load(shutil.copy(WORKSPACE, tmp_path / "old.json"))
    assert hidden_offset(model) == hidden_offset(topstat.load(WORKSPACE))
    assert hidden_offset(model) != Blinding(**empty).offset("mu_ttbar")


def test_mixtures_of_other_densities_differ():
    one, same, other = (hidden_offset(topstat.Mixture(Peak(width))) for width in (25.0, 25.0, 20.0))
    assert one == same != other


@pytest.mark.parametrize("name", ["surface", "gauss-gamma", "full-event", "discriminant"])
def test_a_saved_model_keeps_its_offset(name, tmp_path):
    model = topstat.load(Path(__file__).parents[1] / "stored" / "format-1" / f"{name}.json.gz")
    model.save(tmp_path / "again.json")
    assert hidden_offset(topstat.load(tmp_path / "again.json")) == hidden_offset(model)

import json
from pathlib import Path

import numpy as np
import pytest
import uproot

import topstat

WORKSPACES = Path(__file__).parents[2] / "workspaces"


def test_a_table_and_its_traps(topstat_command):
    Path("t.csv").write_text(
        "event_id,lep_pt,weight,eta,label\n1,45000,2,-999,a\n1,52000,-1,0.3,b\n3,61000,2,,c\n"
    )
    outcome = topstat_command("inspect", "t.csv")
    assert outcome.status == 0
    assert "3 events. By weight, the yield is 3 from 1 effective entries." in outcome.out
    for trap in (
        "MeV",
        "negative weights",
        "repeated event numbers",
        "placeholders",
        "missing values: eta",
    ):
        assert trap in outcome.err


def test_trees_and_histograms_in_one_file(topstat_command):
    with uproot.recreate("f.root") as file:
        file.mktree("events", {"x": np.arange(5.0), "pdf": np.ones((5, 3))})
        file["a/h"] = np.histogram(np.arange(100), 4)
        file["b/h"] = np.histogram([], 4)
    whole, part = topstat_command("inspect", "f.root"), topstat_command("inspect", "f.root:a")
    assert "float64[3]" in whole.out
    assert "empty histograms: b/h" in whole.err
    assert "repeat names" in whole.err
    assert ("a/h" in part.out, "b/h" in part.out, "events" in part.out, part.err) == (
        True,
        False,
        False,
        "",
    )


@pytest.mark.parametrize("name", ["none.root", "bad.root", "bad.json", "list.json", "a.txt"])
def test_bad_files_are_refused(topstat_command, name):
    for file, text in {"bad.root": "root", "bad.json": "{", "list.json": "[]", "a.txt": ""}.items():
        Path(file).write_text(text)
    outcome = topstat_command("inspect", name)
    assert outcome.status == 2
    assert name in outcome.err


def test_the_traps_of_real_histograms(public_data):
    files = (public_data / "histograms/cms_tutorial").glob("*.root")
    warnings = topstat.inspect(*(f"{file}:our_hists" for file in files)).warnings

    def warned(*words):
        return any(all(word in each for word in words) for each in warnings)

    assert warned("qcd", "too few effective entries")
    assert warned("wjets", "0 ± 0 where there are data", "our_hists/NJets bin 6")
    assert warned("ttbar", "empty histograms", "mtop_rec")
    assert warned("the same events")


def test_the_traps_of_a_published_workspace(public_data):
    text = "\n".join(topstat.inspect(public_data / "workspaces/atlas_1Lbb_bkgonly.json").warnings)
    assert "no sample uses the POI" in text
    assert "one-sided systematics" in text


@pytest.mark.parametrize(
    "path",
    sorted(set(WORKSPACES.glob("*.json")) - set(WORKSPACES.glob("*.bins.json"))),
    ids=lambda path: path.stem,
)
def test_the_kept_workspaces_are_shown_and_fit(path):
    shown = repr(topstat.inspect(path))
    assert all(channel["name"] in shown for channel in json.loads(path.read_text())["channels"])
    assert topstat.fit(topstat.load(path)).valid

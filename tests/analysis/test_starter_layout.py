"""The layout that `init --from` guesses from branches' names."""

import tomllib
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from drafts import answer

import topstat
from topstat.events.layouts import Layout

EVENTS = 200


def drafted(topstat_command, source, **answers):
    outcome = topstat_command("init", ".", "--from", source)
    assert outcome.status == 0, outcome.err
    answer(**answers)
    layout = tomllib.loads(Path("analysis.toml").read_text())["layouts"]["mine"]
    return topstat.read(str(source), layout=Layout.from_dict(layout))


def write(path, jet, lepton, met, tag, unit=1):
    """Four jets and a lepton in each event, beside true jets that must not be taken for them."""
    rng = np.random.default_rng(1)
    pt = -np.sort(-rng.uniform(30, 200, (EVENTS, 4)))
    angles = rng.uniform(-2, 2, (2, EVENTS, 4))
    columns = {}
    for name, values in zip(jet, (unit * pt, *angles, unit * 0.1 * pt), strict=True):
        columns |= {f"truth_{name}": 2 * values, name: values}
    columns[tag] = (angles[0] > 1).astype(np.int32)
    columns = {name: ak.from_regular(ak.Array(values)) for name, values in columns.items()}
    columns |= dict(zip(lepton, (unit * pt[:, 1], *angles[:, :, 1]), strict=True))
    columns |= dict(zip(met, (unit * pt[:, 2], angles[1, :, 2]), strict=True))
    with uproot.recreate(path) as file:
        file.mktree("reco", columns)
    return pt, angles[0] > 1


PLAIN = ("jet_pt", "jet_eta", "jet_phi", "jet_m"), ("lep_pt", "lep_eta", "lep_phi")


@pytest.mark.parametrize(
    ("jet", "lepton", "met", "tag", "unit"),
    [
        (*PLAIN, ("met", "met_phi"), "jet_tagged", 1),
        (
            ("jet_pt_NOSYS", "jet_eta", "jet_phi", "jet_m_NOSYS"),
            ("mu_pt_NOSYS", "mu_eta", "mu_phi"),
            ("met_met_NOSYS", "met_phi_NOSYS"),
            "jet_GN2v01_77_select",
            1000,
        ),
        (
            ("JetPt", "JetEta", "JetPhi", "JetMass"),
            ("ElectronPt", "ElectronEta", "ElectronPhi"),
            ("MissingEt", "MissingPhi"),
            "JetIsB",
            1,
        ),
    ],
)
def test_the_guess_reads_the_right_branches(topstat_command, jet, lepton, met, tag, unit):
    pt, tagged = write("ttbar.root", jet, lepton, met, tag, unit)
    events = drafted(topstat_command, "ttbar.root")
    np.testing.assert_allclose(ak.to_numpy(events["jet_pt"]), pt)
    np.testing.assert_allclose(ak.to_numpy(events["jet_mass"]), 0.1 * pt)
    np.testing.assert_array_equal(ak.to_numpy(events["jet_btag"]), tagged)
    np.testing.assert_allclose(events["lepton_pt"], pt[:, 1])
    np.testing.assert_allclose(events["met"], pt[:, 2])


def test_real_cartesian_branches(topstat_command, public_data):
    source = public_data / "events/cms_tutorial_single_top.root"
    with uproot.open(source) as file:
        raw = file["events"].arrays(["MET_px", "MET_py", "NJet"], library="np")
    events = drafted(topstat_command, source, btag='"Jet_btag > 1.74"')
    np.testing.assert_allclose(events["met"], np.hypot(raw["MET_px"], raw["MET_py"]), rtol=1e-6)
    np.testing.assert_array_equal(ak.num(events["jet_pt"]), raw["NJet"])


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('layout = "mine"', 'layout = "mien"', "'mine'"),
        ('"lep_eta"', '"lep_etta"', "lep_etta"),
        ("unclustered_resolution", "unclustered", "layouts.mine.fit"),
        ('unit = "GeV"', 'unit = "MeV"', "unit"),
    ],
)
def test_a_mistake_in_an_edited_layout_is_named(topstat_command, old, new, named):
    write("ttbar.root", *PLAIN, ("met", "met_phi"), "jet_tagged")
    drafted(topstat_command, "ttbar.root")
    path = Path("analysis.toml")
    path.write_text(path.read_text().replace(old, new))
    outcome = topstat_command("check", path)
    assert outcome.status == 2
    assert named in outcome.err

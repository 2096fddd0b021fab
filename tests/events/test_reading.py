import awkward as ak
import numpy as np
import pytest
import uproot
import vector

import topstat
from topstat import Events, InputError
from topstat.events.reading import layout_of, write_parquet

CARTESIAN = """
unit = "GeV"
weight = "EventWeight"

[[leptons]]
px = "Muon_Px"
py = "Muon_Py"
pz = "Muon_Pz"
charge = "Muon_Charge"
flavour = 13

[jets]
px = "Jet_Px"
py = "Jet_Py"
pz = "Jet_Pz"
energy = "Jet_E"
btag = "Jet_btag > 1.74"
select = "Jet_ID"
extra = { score = "Jet_btag" }

[met]
px = "MET_px"
py = "MET_py"
"""


def two_events(**changes):
    jets = ak.Array([[30.0, 60.0], [40.0]])
    columns = {
        **{name: [40.0, 50.0] for name in ("lepton_pt", "met")},
        **{name: [0.5, -0.5] for name in ("lepton_eta", "lepton_phi", "met_phi")},
        "jet_pt": jets,
        "jet_eta": jets / 50,
        "jet_phi": jets / 20,
        "jet_mass": jets / 10,
        "jet_svx": ak.Array([[2, 0], [0]]),
        "jet_slt": ak.Array([[0, 0], [1]]),
        "mtop": [170.0, 175.0],
    }
    return Events(columns | changes)


def test_the_topstat_layout_orders_jets_and_passes_columns_through(tmp_path):
    path = tmp_path / "events.parquet"
    write_parquet(two_events(table=np.eye(2), name=np.array(["a", "b"], dtype=object)), path)
    assert layout_of(path) == "topstat"
    events = topstat.read(path, layout="topstat")
    assert events["jet_svx"].tolist() == [[0, 2], [0]]
    assert events["jet_btag"].tolist() == [[False, True], [True]]
    assert events["name"].tolist() == ["a", "b"]
    np.testing.assert_array_equal(events["table"], np.eye(2))
    assert events.take(slice(1, None)).identifiers.tolist() == [1]
    few = topstat.read(path, layout="topstat", columns=["mtop", "jet_btag"])
    assert "mtop" in few
    assert "table" not in few


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_flat_root_tables(tmp_path, kind):
    with uproot.recreate(tmp_path / "a.root") as file:
        getattr(file, kind)("t", {"x": np.arange(3.0), "y": np.ones(3), "weight": np.full(3, 2.0)})
    for source in (tmp_path / "a.root", f"{tmp_path}/a.root:t"):
        events = topstat.read(source, columns=["x"])
        assert sorted(events.columns) == ["event_id", "weight", "x"]
        assert events["x"].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="no tree 'u'"):
        topstat.read(f"{tmp_path}/a.root:u")
    with uproot.update(tmp_path / "a.root") as file:
        file.mktree("u", {"x": np.ones(1)})
    with pytest.raises(InputError, match="name one"):
        topstat.read(tmp_path / "a.root")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mrec,x\n1,2\n,3\n", "'mrec' is NaN.*row 1"),
        ("mRec,x\n1,2\n", "did you mean 'mRec'"),
        ("mrec,mrec\n1,2\n", "two columns"),
        ("mrec,event_id\n1,0.5\n", "whole numbers"),
        ("", "cannot be read"),
    ],
)
def test_bad_tables_are_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=f"a.csv: .*({message})"):
        topstat.read(tmp_path / "a.csv", columns=["mrec"])


def test_a_csv_file_as_a_spreadsheet_saves_it(tmp_path):
    text = '\ufeff"mrec", note\r\n1.5,a\r\n,\r\n\r\n  \r\n 2.5,"1,5"\r\n,\r\n'
    (tmp_path / "a.csv").write_bytes(text.encode())
    events = topstat.read(tmp_path / "a.csv")
    assert events.numbers("mrec").tolist() == [1.5, 2.5]
    with pytest.raises(InputError, match=r"'note' must hold one number.*row 0 holds 'a'"):
        events.numbers("note")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lepton_pt": [4e4, 5e4]}, "'lepton_pt'.*MeV"),
        ({"jet_eta": ak.Array([[0.0, 1.0], [np.nan]])}, "'jet_eta' is NaN.*row 1"),
        ({"jet_phi": ak.Array([[0.0], [1.0, 2.0]])}, "jet_phi.*lengths"),
        ({"met": [np.inf, 1.0]}, "'met' is NaN or infinite"),
        ({"weight": [np.nan, 1.0]}, "'weight' is NaN"),
    ],
)
def test_bad_events_are_refused(tmp_path, changes, message):
    write_parquet(two_events(**changes), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=message):
        topstat.read(tmp_path / "a.parquet", layout="topstat")


@pytest.mark.parametrize("name", ["a.root", "a.parquet"])
def test_truncated_files_are_refused(tmp_path, name):
    path, values = tmp_path / name, {"x": np.random.default_rng(0).random(5000)}
    write_parquet(Events(values), tmp_path / "a.parquet")
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("t", values)
    whole = path.read_bytes()
    for length in (0, 50, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            topstat.read(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('pz = "Jet_Pz"', 'eta = "Jet_Pz"', "jets: give either"),
        ("btag =", "b_tag =", "did you mean 'btag'"),
        ('"Jet_ID"', '"Jet_ID >"', "jets.select: expression"),
        ('"GeV"', '"TeV"', "unit"),
    ],
)
def test_bad_layouts_are_refused(tmp_path, old, new, message):
    (tmp_path / "mine.toml").write_text(CARTESIAN.replace(old, new))
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        topstat.read("unread.root", layout=tmp_path / "mine.toml")


def test_a_users_cartesian_layout_agrees_with_vector(tmp_path, public_data):
    source = public_data / "events/cms_tutorial_single_top.root"
    with pytest.raises(InputError, match="missing branches"):
        layout_of(source)
    (tmp_path / "mine.toml").write_text(CARTESIAN)
    events, raw = topstat.read(source, layout=tmp_path / "mine.toml"), topstat.read(source)
    jets = vector.zip({name.lower(): raw[f"Jet_{name}"] for name in ("Px", "Py", "Pz")})
    jets["score"] = raw["Jet_btag"]
    jets = jets[raw["Jet_ID"]]
    jets = jets[ak.argsort(jets.pt, ascending=False)]
    for name in ("pt", "eta", "phi", "score"):
        assert ak.all(abs(events[f"jet_{name}"] - getattr(jets, name)) < 1e-3)
    np.testing.assert_array_equal(events["lepton_count"], raw["NMuon"])
    leading = ak.fill_none(ak.max(np.hypot(raw["Muon_Px"], raw["Muon_Py"]), axis=1), 0)
    np.testing.assert_allclose(events["lepton_pt"], leading, rtol=1e-6)


def test_atlas_data_are_in_gev_with_unit_weights(public_data):
    source = public_data / "events/atlas_open_data_13tev.root"
    events, raw = topstat.read(source, layout="atlas-open-data"), topstat.read(source)
    np.testing.assert_allclose(events["met"], raw["met_et"] / 1000, rtol=1e-6)
    energy = np.hypot(events["jet_pt"] * np.cosh(events["jet_eta"]), events["jet_mass"])
    np.testing.assert_allclose(ak.sum(energy, 1), ak.sum(raw["jet_E"], 1) / 1000, rtol=1e-5)
    assert (events.weights == 1).all()


def test_nanoaod_jets_do_not_include_the_lepton(public_data):
    events = topstat.read(public_data / "events/cms_nanoaod_ttbar.root", layout="nanoaod")
    events = events.take(events["lepton_count"] > 0)
    jets, lepton = (
        vector.zip({name: events[f"{kind}_{name}"] for name in ("pt", "eta", "phi")})
        for kind in ("jet", "lepton")
    )
    assert 0.4 <= ak.min(jets.deltaR(lepton)) < 1

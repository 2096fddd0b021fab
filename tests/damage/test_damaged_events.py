"""Damaged layouts and event files."""

import tomllib

import numpy as np
import pytest
import uproot
from damage.harm import as_toml, by_bytes, damaged, for_every_seed, is_refusal

import topstat
from topstat.events.layouts import BUILT_IN
from topstat.events.writing import write_parquet
from topstat.samples import SAMPLES

LAYOUT = tomllib.loads(BUILT_IN["topstat"].read_text())
LAYOUT |= {"event_id": "event_id", "extra": {"mass": "mtop"}}
LAYOUT["leptons"][0]["select"] = "lepton_pt > 20"
LAYOUT["jets"] |= {"select": "jet_pt > 8", "lepton_distance": 0.2, "extra": {"x": "jet_svx"}}
LAYOUT["fit"] = {
    "w_mass": 80.4,
    "w_width": 2.1,
    "muon_resolution": {"curvature": 0.001},
    "b_jet_correction": {"scale": 1.0, "offset": 3.0},
    "unclustered_resolution": 6.0,
}


@pytest.fixture(scope="module")
def events():
    return topstat.read(SAMPLES / "ttbar_175.parquet").take(slice(20)).packed()


@pytest.fixture
def masses(topstat_command, tmp_path):
    """Mrec from `topstat reconstruct`, or None after a refusal that left no file."""

    def reconstruct(*arguments):
        (tmp_path / "out.parquet").unlink(missing_ok=True)
        before = set(tmp_path.iterdir())
        outcome = topstat_command("reconstruct", *arguments, "--out", "out.parquet")
        if is_refusal(outcome):
            assert set(tmp_path.iterdir()) == before
            return None
        assert outcome.status == 0
        return topstat.read("out.parquet", columns=["mrec", "chi2", "ht", "mjj"])["mrec"].tolist()

    return reconstruct


def test_layouts(masses, events, tmp_path):
    def with_layout(text):
        (tmp_path / "mine.toml").write_bytes(text)
        return masses("a.parquet", "--layout", "mine.toml")

    write_parquet(events, tmp_path / "a.parquet")
    assert 120 < np.median(with_layout(as_toml(LAYOUT))) < 220
    for_every_seed(lambda rng: with_layout(damaged(LAYOUT, as_toml, rng)))


@pytest.mark.parametrize("kind", ["parquet", "mktree", "mkrntuple"])
def test_event_files(masses, topstat_command, events, tmp_path, kind):
    path = tmp_path / ("a.parquet" if kind == "parquet" else "a.root")
    if kind == "parquet":
        write_parquet(events, path)
    else:
        with uproot.recreate(path) as file:
            getattr(file, kind)("t", {name: events[name] for name in events.columns})
    whole, clean = path.read_bytes(), masses(path)
    assert len(clean) == len(events)

    def trial(rng):
        # A changed length in an RNTuple can make uproot fill gigabytes before it gives up.
        cut = whole[: rng.randrange(len(whole))]
        path.write_bytes(content := cut if kind == "mkrntuple" else by_bytes(whole, rng))
        is_refusal(topstat_command("inspect", path))
        found = masses(path)
        # Only a cut is always seen: neither format has a checksum on all of its bytes.
        if whole.startswith(content):
            assert found is None or content == whole

    for_every_seed(trial)

import numpy as np
import pytest

import topstat
from topstat.events.expressions import passes

# Below the peak, around it, and two above.
WINDOWS = [100, 145, 190, 235, 280]


@pytest.mark.parametrize(
    ("source", "fitted"),
    [("atlas_open_data_13tev.root:mini", 369), ("klfitter_ttbar_ljets.root", 401)],
)
def test_the_top_peak_appears(topstat_command, public_data, source, fitted):
    outcome = topstat_command("reconstruct", public_data / "events" / source, "--out", "a.parquet")
    assert outcome.status == 0
    events = topstat.read("a.parquet")
    assert len(events) == fitted
    masses = events["mrec"][events["chi2"] < 10]
    assert len(masses) > fitted / 2
    assert 160 < np.median(masses) < 180
    assert f"{np.median(masses):.1f} GeV" in outcome.out
    assert np.histogram(masses, WINDOWS)[0].argmax() == 1

    assert topstat_command("reconstruct", "a.parquet", "--out", "b.parquet").status == 0
    np.testing.assert_array_equal(topstat.read("b.parquet")["ht"], events["ht"])


def test_double_tagged_atlas_events_have_a_significant_peak(topstat_command, public_data):
    source = public_data / "events/atlas_open_data_13tev.root"
    topstat_command("reconstruct", source, "--out", "a.parquet")
    events = topstat.read("a.parquet")
    masses = events["mrec"][passes("chi2 < 10 and count(jet_btag[:4]) >= 2", events)]
    below, peak, above, _ = np.histogram(masses, WINDOWS)[0]
    assert peak - (below + above) / 2 > 3 * np.sqrt(peak + (below + above) / 4)


@pytest.mark.parametrize(("name", "total"), [("ttbar", 200), ("ttbar_rntuple", 10)])
def test_nanoaod_events_are_all_accounted_for(topstat_command, public_data, name, total):
    source = public_data / f"events/cms_nanoaod_{name}.root"
    outcome = topstat_command("reconstruct", source, "--out", "a.parquet", "--layout", "nanoaod")
    left_out = [int(line.split()[-1]) for line in outcome.out.splitlines() if "left out" in line]
    assert sum(left_out) + len(topstat.read("a.parquet").numbers("mrec")) == total


def test_settings_change_the_fit(topstat_command, public_data, tmp_path):
    source = public_data / "events/klfitter_ttbar_ljets.root"
    (tmp_path / "fit.toml").write_text("b_jet_correction = { scale = 1.2 }")
    topstat_command("reconstruct", source, "--out", "a.parquet")
    topstat_command("reconstruct", source, "--out", "b.parquet", "--settings", "fit.toml")
    assert np.median(topstat.read("b.parquet")["mrec"] - topstat.read("a.parquet")["mrec"]) > 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layout", "nanoAOD"], "layout 'nanoAOD'"),
        (["--layout", "atlas-open-data"], "no branch"),
        (["--settings", "fit.toml"], "fit.toml: there is no setting 'w_mas'"),
        (["--workers", "0"], "Invalid value for '--workers'"),
        (["--out", "a.root"], "must end in .parquet"),
    ],
)
def test_bad_input_leaves_a_result_alone(topstat_command, public_data, tmp_path, options, message):
    (tmp_path / "a.parquet").write_text("earlier")
    (tmp_path / "fit.toml").write_text("w_mas = 80")
    source = public_data / "events/klfitter_ttbar_ljets.root"
    outcome = topstat_command("reconstruct", source, "--out", "a.parquet", "--overwrite", *options)
    assert outcome.status == 2
    assert message in outcome.err
    assert (tmp_path / "a.parquet").read_text() == "earlier"


def test_the_input_is_never_overwritten(topstat_command):
    outcome = topstat_command("reconstruct", "a.parquet", "--out", "./a.parquet")
    assert (outcome.status, "is the input" in outcome.err) == (2, True)

"""The method in an analysis, on small parts of the bundled samples."""

import json

import pyhf
import pytest

import topstat
from topstat.events.reading import write_parquet
from topstat.samples import SAMPLES
from topstat.top.matrix_element import tables

NAME = "matrix-element"
ANALYSIS = """
parameter = { name = "mtop", reference = 175 }
samples.ttbar = { role = "signal", files = "ttbar_*.parquet", layout = "topstat" }
samples.wjets = { role = "background", files = "wjets.parquet", layout = "topstat" }
selection.cuts = ["met > 20", "count(jet_pt > 15 and abs(jet_eta) < 2) >= 4"]
reconstruction.cut = "chi2 < 10"
subsamples.tagged = { cut = "count(jet_svx > 0) > 1", events = 5, background_fraction = [0, 0] }
subsamples.rest = { cut = "count(jet_svx > 0) < 2", events = 60, background_fraction = [0.4, 0.1] }
observables.mrec = { range = [80, 380] }
ensemble = { toys = 1000, points = [160, 190] }
systematics.jes.up = { jet_scale = 1.03 }
data.pseudo = 175
methods.gauss-gamma = {}
"""
SETTINGS = 'methods.matrix-element = { beams = "ppbar", energy = 1800, points = 256, nodes = 13 }\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matrix-element")
    sizes = {"wjets": 16_000} | {f"ttbar_{mass}": 4000 for mass in (145, 160, 175, 190, 205)}
    for name, size in sizes.items():
        events = topstat.read(SAMPLES / f"{name}.parquet").take(slice(size))
        write_parquet(events, folder / f"{name}.parquet")
    (folder / "analysis.toml").write_text(ANALYSIS + SETTINGS)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    calls, cached_blocks = [], tables.cached_blocks

    def counted(*arguments, **options):
        calls.append(options["label"])
        return cached_blocks(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "cached_blocks", counted)
        result = topstat.run(folder / "analysis.toml", workers=1)
    assert calls == [f"{NAME}: tables"]
    return result


def test_it_closes_and_beats_the_baseline(run):
    summary, baseline = (run.methods[name].ensemble.summary for name in (NAME, "gauss-gamma"))
    slope, offset = summary.calibration.slope, summary.calibration.offset
    # The training half's own noise is about that of the pool.
    assert abs(slope.value - 1) < 3 * 2**0.5 * slope.error
    assert abs(offset.value) < 3 * 2**0.5 * offset.error
    assert all(abs(p.pull_width.value - 1) < 4 * p.pull_width.error for p in summary.points)
    assert summary.expected_error.value < 0.85 * baseline.expected_error.value
    assert 1 < summary.systematics["jes"].value < 0.03 * 175
    assert "Transfer functions" in (run.folder / "report.html").read_text()


def test_its_saved_model_gives_the_same_fit(run):
    tables._shared.cache_clear()
    model = topstat.load(run.folder / NAME / "model.json")
    again = topstat.fit(model, topstat.read(run.folder / "data.parquet"))
    assert again.twice_nll == pytest.approx(run.methods[NAME].measurement.fit.twice_nll, abs=1e-4)


def test_stock_pyhf_fits_its_workspace(run):
    path, fitted = run.folder / NAME / "workspace.json", run.methods[NAME].measurement.fit["mtop"]
    workspace = pyhf.Workspace(json.loads(path.read_text()))
    pdf, poi = workspace.model(), topstat.Workspace.load(path).binning.poi
    alpha = pyhf.infer.mle.fit(workspace.data(pdf), pdf)[pdf.config.poi_index]
    # The workspace's bins hold less than the events do, so the two fits differ.
    assert poi.reference + poi.unit * alpha == pytest.approx(fitted.value, abs=2 * fitted.error)


@pytest.mark.parametrize("key", ["accepted", "offsets", "quadratics", "x", "shares"])
def test_a_damaged_model_gets_one_message(run, topstat_command, tmp_path, key):
    text = (run.folder / NAME / "model.json").read_text()
    assert f'"{key}": [' in text
    (tmp_path / "model.json").write_text(text.replace(f'"{key}": [', f'"{key}": [1e-9, ', 1))
    outcome = topstat_command("fit", "model.json", "--asimov")
    assert outcome.status == 2
    assert "model.json" in outcome.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("methods.matrix-element = {}", "needs the collider"),
        (SETTINGS.replace("256", "300"), "power of two"),
        (SETTINGS.replace("nodes = 13", 'transfer = "absent.json"'), "{folder}/absent.json"),
        (SETTINGS.replace("nodes = 13", 'pdf = "absent"'), "{folder}/absent"),
    ],
)
def test_wrong_settings_get_one_message(folder, topstat_command, settings, message):
    (folder / "wrong.toml").write_text(ANALYSIS + settings)
    outcome = topstat_command("run", folder / "wrong.toml", "--methods", NAME)
    assert outcome.status == 2
    assert message.format(folder=folder) in outcome.err.replace("\n", "")


def test_shards_share_the_tables_and_merge_to_the_same_toys(
    run, folder, topstat_command, monkeypatch
):
    """Each step has an empty cache, as on machines that share no disk."""

    def alone(cache, *arguments):
        tables._shared.cache_clear()
        monkeypatch.setenv("TOPSTAT_CACHE", cache)
        outcome = topstat_command(*arguments)
        assert outcome.status == 0, outcome.err

    for shard in "12":
        options = "--methods", NAME, "--shard", f"{shard}/2", "--out", shard
        alone(f"cache-{shard}", "run", folder / "analysis.toml", *options)
    monkeypatch.setattr(tables, "_integrate", lambda *_: pytest.fail("the shards left work"))
    alone("cache", "merge", "1", "2", "--out", "merged")
    merged, whole = topstat.Ensemble.load(f"merged/{NAME}"), run.methods[NAME].ensemble
    assert merged.column("value").tolist() == whole.column("value").tolist()


def test_it_profiles_a_systematic(run, folder):
    text = f'{ANALYSIS}{SETTINGS}systematics.jes.treatment = "profiled"\n'
    (folder / "profiled.toml").write_text(text)
    found = topstat.run(folder / "profiled.toml", methods=[NAME], workers=1)
    profiled, external = (each.methods[NAME].ensemble.summary for each in (found, run))
    assert profiled.systematics["jes"].profiled
    assert profiled.expected_error.value > external.expected_error.value
    assert profiled.total_error.value < external.total_error.value + external.total_error.error
    assert "jes" in topstat.load(found.folder / NAME / "workspace.json").start

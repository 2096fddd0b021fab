"""x peaks at mass × scale, and w at 80 × scale. Methods treat the scale in different ways."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import topstat

ANALYSIS = """
parameter = { name = "mass", reference = 175 }
samples.signal = { role = "signal", files = "signal.parquet" }
samples.noise = { role = "background", files = "noise.parquet" }
subsamples.all = { events = 200, background_fraction = [0.1, 0.02] }
observables = { x = { range = [60, 300] }, w = { range = [20, 140] } }
methods.neural-mrec = { observables = ["x"], networks = 1, nodes = 9 }
methods.surface = { networks = 1, bins = 18, nodes = 9 }
methods.multiclass = { nodes = 9 }
methods.full-event = { networks = 2, hidden = [16], epochs = 4, nodes = 9 }
ensemble = { toys = 2000, points = [165, 175, 185], luminosities = [10] }
data.pseudo = 175

[systematics.scale]
up.replace = { x = "1.03 * x", w = "1.03 * w" }
down.replace = { x = "0.97 * x", w = "0.97 * w" }
treatment = { default = "profiled", multiclass = "free", neural-mrec = "external" }

[systematics.wider]
up.files = "wider.parquet"
treatment = { surface = "profiled" }
"""
SHIFT = 0.03 * 175


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("treatments"), np.random.default_rng(1)

    def signal(masses, size, width):
        mass = np.repeat(masses, size)
        return {"mass": mass, "x": rng.normal(mass, 20), "w": rng.normal(80, width, len(mass))}

    tables = {
        "signal": signal([155.0, 165, 175, 185, 195], 16_000, 10),
        "wider": signal([175.0], 30_000, 13) | {"event_id": 10**7 + np.arange(30_000)},
        "noise": {"x": rng.normal(150, 40, 20_000), "w": rng.normal(75, 18, 20_000)},
    }
    for name, columns in tables.items():
        pyarrow.parquet.write_table(pa.table(columns), folder / f"{name}.parquet")
    return folder


def run(folder, text):
    (folder / "analysis.toml").write_text(text)
    return topstat.run(folder / "analysis.toml")


@pytest.fixture(scope="module")
def result(folder):
    return run(folder, ANALYSIS)


def test_each_method_has_its_own_parameters(result):
    models = {name: each.model.parameters for name, each in result.methods.items()}
    assert "scale" not in models["neural-mrec"].names
    assert not models["multiclass"].constrained[models["multiclass"].index("scale")]
    assert models["full-event"].constrained[models["full-event"].index("scale")]
    assert [name for name, each in models.items() if "wider" in each.names] == ["surface"]


@pytest.mark.parametrize("method", ["surface", "multiclass", "full-event"])
def test_the_w_peak_takes_the_scale_out_of_the_total(result, method):
    summary = json.loads((result.folder / method / "summary.json").read_text())
    # 180 signal events measure x to 0.85%, and w to 0.93%. The background costs about a tenth.
    statistical = 1.1 * 175 * np.hypot(20 / 175, 10 / 80) / np.sqrt(180)
    assert summary["total_error"]["value"] == pytest.approx(statistical, rel=0.2)
    assert abs(summary["systematics"]["scale"]["value"]) < 0.2 * SHIFT
    assert summary["closure"]["pull_width"]["value"] == pytest.approx(1, abs=0.08)
    more = summary["luminosities"]["10"]
    assert more["expected_error"]["value"] < 0.45 * statistical
    assert 0.9 * statistical / np.sqrt(10) < more["total_error"]["value"] < 0.65 * statistical


def test_an_external_shift_stays_however_many_the_events(result):
    summary = result.methods["neural-mrec"].ensemble.summary
    assert summary.total_error.value == pytest.approx(np.hypot(SHIFT, 1.7), rel=0.1)
    assert summary.luminosities["10"].total_error.value == pytest.approx(SHIFT, rel=0.1)


def test_the_report_leads_with_the_smallest_total_and_doubts_two_points(result):
    report = json.loads((result.folder / "report.json").read_text())
    totals = {name: m.ensemble.summary.total_error.value for name, m in result.methods.items()}
    assert min(totals, key=totals.get) in report["headlines"][0]["label"]
    (limits,) = (t for t in result.methods["surface"].tables if t.title == "What limits mass")
    assert "The data constrain wider strongly" in limits.note


@pytest.mark.parametrize("method", ["multiclass", "full-event"])
def test_a_saved_ratio_gives_the_same_fit(result, method):
    saved = topstat.load(result.folder / method / "model.json")
    found = topstat.fit(saved, topstat.read(result.folder / "data.parquet"))
    assert found.values == pytest.approx(result.methods[method].measurement.fit.values, abs=0.01)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{ surface = "profiled" }', '{ surfac = "profiled" }', "did you mean 'surface'"),
        ('{ surface = "profiled" }', '"fitted"', "treatment"),
        ('{ surface = "profiled" }', '{ surface = "free" }\nsymmetrise = true', "needs bins"),
        ('{ surface = "profiled" }', '{ template = "free" }\n[methods.template]', "it is binned"),
    ],
)
def test_bad_treatments_are_named(folder, old, new, message):
    with pytest.raises(topstat.InputError, match=message):
        run(folder, ANALYSIS.replace(old, new))

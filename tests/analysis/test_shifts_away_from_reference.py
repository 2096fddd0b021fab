"""x peaks at mass × scale, and w at 80 × scale. The data lie far from the reference."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from scipy import stats

import topstat

# Evenly spread events, whose noise is far below that of random ones.
EVEN = stats.norm.ppf(stats.qmc.Sobol(2, seed=0).random(2**15).clip(1e-9, 1 - 1e-9)).T
HEAD = """
parameter = { name = "mass", reference = 172.5 }
samples.top = { role = "signal", files = "top.parquet" }
observables = { x = { range = [100, 250] }, w = { range = [30, 130] } }
data.files = "data.parquet"
ensemble.toys = 200
"""
ALONE = "subsamples.all = { events = 4096, background_fraction = [0, 0] }\n"
SCALE = '[systematics.scale]\nup.files = "up.parquet"\ndown.files = "down.parquet"\n'


def events(mass, scale=1.0, size=None):
    z = EVEN[:, :size]
    return {"x": scale * (mass + 8 * z[0]), "w": scale * (80 + 6 * z[1])}


def measured(folder, text, data, masses=(155, 165, 172.5, 180, 190)):
    parts = [events(mass) for mass in masses]
    top = {name: np.concatenate([each[name] for each in parts]) for name in "xw"}
    at_reference = {"mass": np.full(EVEN.shape[1], 172.5)}
    tables = {
        "top": top | {"mass": np.repeat(masses, EVEN.shape[1]).astype(float)},
        "up": events(172.5, 1.01) | at_reference,
        "down": events(172.5, 0.99) | at_reference,
        "noise": {"x": 150 + 40 * EVEN[0], "w": 75 + 18 * EVEN[1]},
        "data": data,
    }
    for name, columns in tables.items():
        pyarrow.parquet.write_table(pa.table(columns), folder / f"{name}.parquet")
    (folder / "analysis.toml").write_text(HEAD + text)
    result = topstat.run(folder / "analysis.toml", workers=1, unblind=True, out=folder / "out")
    ((name, method),) = result.methods.items()
    path = folder / "out" / name / "uncertainties.json"
    return method, json.loads(path.read_text())["groups"] if path.exists() else {}


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


@pytest.mark.parametrize("mass", [162, 183])
def test_an_external_scale_of_its_own_files_is_never_too_small(tmp_path, mass):
    text = f'{ALONE}methods.template.histograms = ["x"]\n{SCALE}'
    method, _ = measured(tmp_path, text, events(mass, size=4096))
    assert method.measurement.systematic == pytest.approx(0.01 * max(mass, 172.5), rel=0.02)


@pytest.mark.parametrize("method", ['template.histograms = ["x", "w"]', "surface.networks = 1"])
def test_a_free_scale_of_its_own_files_has_its_growth_in_the_error(tmp_path, method):
    text = f'{ALONE}methods.{method}\n{SCALE}treatment = "free"'
    result, groups = measured(tmp_path, text, events(183, 0.98, 4096))
    found, miss = result.measurement, -0.02 * (183 - 172.5)
    assert found.value - 183 == pytest.approx(miss, abs=0.05 + 2 * (found.calibration or 0))
    # The scale's own error, 0.2 on the mass, grows by 6% too.
    expected = np.hypot(miss, 0.2 * np.sqrt(1.06**2 - 1))
    assert groups["growth_of_shifts"]["external"] == pytest.approx(expected, rel=0.15)
    assert found.systematic == pytest.approx(groups["growth_of_shifts"]["external"])


def test_a_side_that_the_fit_squeezes_is_not_taken_for_a_smaller_shift(tmp_path):
    text = """
samples.noise = { role = "background", files = "noise.parquet" }
subsamples.all = { events = 4096, background_fraction = [0.1, 0.02] }
methods.discriminant = { observables = ["x"], variables = ["w"] }
systematics.offset = { samples = "top", up.replace.x = "x + 3.6", down.replace.x = "x - 3.6" }
ensemble.asimov = true
"""
    noise = {"x": 150 + 40 * EVEN[0, :410], "w": 75 + 18 * EVEN[1, :410]}
    data = {name: np.append(each, noise[name]) for name, each in events(165, size=3686).items()}
    method = measured(tmp_path, text, data)[0]
    found = method.measurement
    # At 165 the fit answers with about +3.9 and −3.0, since its polynomial strays there.
    at_reference = method.ensemble.summary.systematics["offset"].value
    sides = found.systematic_sides or (found.systematic,) * 2
    assert sides == pytest.approx((at_reference, at_reference), rel=0.01)


def test_three_masses_put_the_simulation_into_an_unbinned_result(tmp_path):
    text = f'{ALONE}methods.neural-mrec = {{ observables = ["x"], networks = 1, nodes = 9 }}'
    method, _ = measured(tmp_path, text, events(173, size=4096), (165, 172.5, 180))
    summary = method.ensemble.summary
    assert method.measurement.systematic >= 0.9 * 8 / np.sqrt(EVEN.shape[1] / 2)
    whole = np.hypot(summary.expected_error.value, method.measurement.systematic)
    assert summary.total_error.value == pytest.approx(whole)

"""x peaks at mass × scale and w at 80 × scale, over a background that scales too."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import topstat
from topstat.methods.in_situ.precision import Precision

ANALYSIS = """
parameter = { name = "mass", reference = 175 }
samples.signal = { role = "signal", files = "signal.parquet" }
samples.noise = { role = "background", files = "noise.parquet" }
subsamples.all = { events = 300, background_fraction = [0.4, 0.05] }
observables = { x = { range = [60, 300] }, w = { range = [20, 140] } }
methods.surface = { networks = 1, bins = 18, nodes = 9 }
ensemble = { toys = 2000 }
data.pseudo = 175

[systematics.scale]
up.replace = { x = "1.03 * x", w = "1.03 * w" }
down.replace = { x = "0.97 * x", w = "0.97 * w" }

[systematics.offset]
up.replace = { x = "x + 1" }

[in_situ]
systematic = "scale"
"""
SHIFT = 0.03 * 175


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("in_situ"), np.random.default_rng(1)
    mass = np.repeat([155.0, 165, 175, 185, 195], 20_000)
    tables = {
        "signal": {"mass": mass, "x": rng.normal(mass, 20), "w": rng.normal(80, 10, len(mass))},
        "noise": {"x": rng.normal(150, 40, 40_000), "w": rng.normal(75, 18, 40_000)},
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


def test_an_injected_scale_is_recovered_and_no_longer_moves_the_mass(result):
    (table,) = (s.items[0] for s in result.methods["surface"].sections if "in situ" in s.title)
    scale, free, held = ([float(cell.split()[0]) for cell in row[1:]] for row in table.rows)
    # Test events and training leave an error of 2.5% of the injected shift on each side. The tilt
    # is right only to first order, which moves both sides alike by 5% and cancels in the slope.
    assert (scale[0] - scale[1]) / 2 == pytest.approx(1, abs=0.1)
    assert (free[0] - free[1]) / 2 == pytest.approx(0, abs=0.1 * SHIFT)
    assert scale == pytest.approx([1, -1], abs=0.15)
    assert free == pytest.approx([0, 0], abs=0.15 * SHIFT)
    assert min(np.abs(held)) > 0.7 * SHIFT


def test_the_scale_is_counted_once(result):
    method = result.methods["surface"]
    summary, precision = method.ensemble.summary, Precision.of(method.model, "scale")
    assert summary.systematic_total.value == pytest.approx(summary.systematics["offset"].value)
    assert summary.systematics["scale"].profiled
    assert abs(summary.closure.pull_width.value - 1) < 0.06
    assert summary.expected_error.value == pytest.approx(precision.in_situ(1), rel=0.08)
    assert precision.held < precision.in_situ(1) < 0.6 * precision.external(1)


def test_the_formula_for_any_prior_matches_the_likelihood(result):
    model = result.methods["surface"].model
    narrow = topstat.Mixture.of(
        list(model.subsamples), {"scale": model.priors["scale"]._replace(error=0.2)}
    )
    found = topstat.fit(narrow, narrow.asimov(narrow.parameters.start))["mass"].error
    assert Precision.of(model, "scale").in_situ(0.2) == pytest.approx(found, rel=0.01)


def test_the_model_is_saved_whole(result):
    saved = topstat.load(result.folder / "surface" / "model.json")
    found = topstat.fit(saved, topstat.read(result.folder / "data.parquet"))
    assert found.values == pytest.approx(result.methods["surface"].measurement.fit.values, abs=1e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('systematic = "scale"', 'systematic = "scales"', "did you mean 'scale'"),
        ('systematic = "scale"', 'systematic = "offset"', "needs an up and a down side"),
        ("[in_situ]", "[in_situ]\nprior = -1", "in_situ.prior"),
        ("[in_situ]", '[in_situ]\nmethods = "surfac"', "did you mean 'surface'"),
    ],
)
def test_bad_settings_are_named(folder, old, new, message):
    with pytest.raises(topstat.InputError, match=message):
        run(folder, ANALYSIS.replace(old, new))

"""One method fits the scale and another holds it, so both move when the true scale does."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import topstat

# x peaks at mass × scale, w at 80 × scale, and y at mass × scale.
ANALYSIS = """
parameter = { name = "mass", reference = 175 }
samples.signal = { role = "signal", files = "signal.parquet" }
subsamples.all = { events = 100, background_fraction = [0, 0] }
observables = { x = { range = [60, 300] }, w = { range = [0, 160] }, y = { range = [40, 320] } }
methods.surface = { observables = ["x", "w"], networks = 1, bins = 18, nodes = 11 }
methods.neural-mrec = { observables = ["y"], networks = 1, nodes = 11 }
ensemble = { toys = 3000, points = [165, 175, 185] }
systematics.scale.up.replace = { x = "1.01 * x", w = "1.01 * w", y = "1.01 * y" }
systematics.scale.down.replace = { x = "0.99 * x", w = "0.99 * w", y = "0.99 * y" }
in_situ.systematic = "scale"
"""


def test_the_total_holds_their_correlation(tmp_path):
    rng, mass = np.random.default_rng(1), np.repeat([155.0, 165, 175, 185, 195], 20_000)
    columns = {"mass": mass, "x": rng.normal(mass, 20), "y": rng.normal(mass, 25)}
    columns["w"] = rng.normal(80, 14, len(mass))
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "signal.parquet")
    (tmp_path / "analysis.toml").write_text(ANALYSIS)
    folder = topstat.run(tmp_path / "analysis.toml", workers=1).folder
    combined = json.loads((folder / "comparison.json").read_text())["combinations"]["all combined"]
    fitting, holding = (combined["weights"][name] for name in ("surface", "neural-mrec"))
    # The events measure the scale to 1.7%, from w's mean and width, and the prior to 1%.
    shift, measured = 0.01 * 175, 1 / np.sqrt(100 * (80**2 / 14**2 + 2))
    through_prior = shift * measured**2 / (measured**2 + 0.01**2)
    whole = fitting * through_prior + holding * shift
    expected = np.sqrt(whole**2 - (fitting * through_prior) ** 2)
    # The shifts and their slopes are known to 3%.
    assert combined["systematic_total"] == pytest.approx(expected, rel=0.1)
    assert expected > 1.3 * holding * shift

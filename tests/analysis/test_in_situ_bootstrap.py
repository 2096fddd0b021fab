"""With the scale fitted, the templates' noise reaches the mass through the scale too.

The signal's x peaks at mass × scale and w at 80 × scale. With a free scale, the fit is
mass = 80 x/w, and so is the effect of the templates' own means.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import topstat

REPLICAS, EVENTS, MASSES = 16, 4000, [165.0, 170, 175, 180, 185]
ANALYSIS = f"""
parameter = {{ name = "mass", reference = 175 }}
samples.signal = {{ role = "signal", files = "signal.parquet" }}
subsamples.all = {{ events = 3000, background_fraction = [0, 0] }}
observables = {{ x = {{ range = [130, 220] }}, w = {{ range = [20, 140] }} }}
methods.surface = {{ networks = 1, bins = 18, nodes = 21 }}
ensemble = {{ toys = 200, points = [170, 180], bootstrap = {REPLICAS} }}
systematics.scale.up.replace = {{ x = "1.02 * x", w = "1.02 * w" }}
systematics.scale.down.replace = {{ x = "0.98 * x", w = "0.98 * w" }}
in_situ = {{ systematic = "scale", prior = "free" }}
"""


def test_replicas_fit_the_scale_too(tmp_path):
    rng, mass = np.random.default_rng(1), np.repeat(MASSES, EVENTS)
    columns = {"mass": mass, "x": rng.normal(mass, 6), "w": rng.normal(80, 15, len(mass))}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "signal.parquet")
    (tmp_path / "analysis.toml").write_text(ANALYSIS)
    summary = topstat.run(tmp_path / "analysis.toml", workers=1).methods["surface"].ensemble.summary
    spread = summary.systematics["template_statistics"].value
    # Half the events train. The templates pool from all of the masses down to one of them.
    least = np.hypot(6, 175 * 15 / 80) / np.sqrt(len(mass) / 2)
    noise = 3 / np.sqrt(2 * (REPLICAS - 1))
    assert least * (1 - noise) < spread < least * np.sqrt(len(MASSES)) * (1 + noise)

"""Write stand-in events for analysis.toml: W decay angles, with a weight for each helicity."""

from pathlib import Path

import numpy as np

import topstat

rng, folder = np.random.default_rng(0), Path(__file__).parent
true = rng.uniform(-1, 1, 400_000)
shapes = {
    "longitudinal": 3 / 4 * (1 - true**2),
    "left": 3 / 8 * (1 - true) ** 2,
    "right": 3 / 8 * (1 + true) ** 2,
}
# The angle is smeared, and backward leptons are soft, so that more of them are lost.
columns = {f"w_{name}": 2 * shape for name, shape in shapes.items()}
columns |= {"cos_theta": np.clip(true + rng.normal(0, 0.25, len(true)), -0.999, 0.999)}
top = topstat.Events(columns | {"weight": np.full(len(true), 0.05)})
kept = rng.uniform(size=len(true)) < 0.7 + 0.2 * true
topstat.events.write_parquet(top.take(kept), folder / "ttbar.parquet")
wjets = {"cos_theta": rng.triangular(-1, -0.5, 1, 40_000), "weight": np.full(40_000, 0.05)}
topstat.events.write_parquet(topstat.Events(wjets), folder / "wjets.parquet")

"""Write stand-in events for analysis.toml. The data are softer than the simulation."""

from pathlib import Path

import numpy as np

import topstat

rng, folder = np.random.default_rng(0), Path(__file__).parent


def top_quarks(size, mean):
    """Every generated event, whether the detector selects it or not."""
    true, rapidity = rng.gamma(2.5, mean / 2.5, size), rng.normal(0, 1, size)
    return {
        "top_pt_true": true,
        "top_y_true": rapidity,
        "top_pt": true * rng.normal(1, 0.12, size),
        "selected": rng.uniform(size=size) < (0.3 + 0.4 * true / (true + 100)) * (rapidity**2 < 6),
    }


def write(name, columns):
    topstat.events.write_parquet(topstat.Events(columns), folder / f"{name}.parquet")


simulated = top_quarks(600_000, 125)
write("ttbar", simulated | {"scale_weight": 1.1 - 0.0004 * simulated["top_pt_true"]})
background = rng.exponential(80, 40_000)
write("wjets", {"top_pt": background, "selected": background > 0})
real = top_quarks(rng.poisson(40_000), 119)
seen = np.append(real["top_pt"][real["selected"]], rng.exponential(80, rng.poisson(2500)))
write("data", {"top_pt": seen, "selected": seen > 0})

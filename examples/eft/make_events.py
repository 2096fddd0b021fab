"""Write stand-in events for analysis.toml: tt̄ pairs with ten weights for three coefficients."""

from pathlib import Path

import numpy as np

import topstat

POINTS = [(0, 0, 0), *np.eye(3), *-np.eye(3), (1, 1, 0), (1, 0, 1), (0, 1, 1)]

rng, size = np.random.default_rng(0), 600_000
mass, angle = 340 + rng.exponential(200, size), rng.uniform(-1, 1, size)
growth = (mass / 1000) ** 2
# Each operator's amplitude over the Standard Model's: the part that interferes, and the rest.
interfering = np.array([0.08 + 0.03 * angle**2, 0.2 * growth * angle, 0.12 * growth])
apart = 0.02 * rng.normal(size=(3, size)) * [np.ones(size), growth, growth]
events = {"mtt": mass * rng.normal(1, 0.08, size), "cos_theta": angle, "weight": np.full(size, 0.1)}
for number, point in enumerate(POINTS):
    events[f"w{number}"] = (1 + np.dot(point, interfering)) ** 2 + np.dot(point, apart) ** 2
topstat.events.write_parquet(topstat.Events(events), Path(__file__).with_name("ttbar.parquet"))

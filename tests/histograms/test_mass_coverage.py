"""A small version of benchmarks/mass_fits.py."""

import numpy as np
import pytest
from regenerated_masses import Setting, experiment

EXPERIMENTS = 60


@pytest.mark.parametrize(
    "setting",
    [
        Setting("gaussian", 3, 0.1, 1),
        Setting("skewed", 3, 1.5, 0.25),
        Setting("end-point", 5, 0.3, 1),
    ],
)
def test_fresh_simulation_and_data_give_unit_pulls(setting):
    rows, passes = zip(*(experiment(setting, seed) for seed in range(EXPERIMENTS)), strict=True)
    misses, lower, upper = np.transpose(rows)
    pulls = misses / (upper - lower) * 2
    for own in pulls:
        assert abs(own.mean()) < 3.5 / np.sqrt(EXPERIMENTS)
    # The two truths share their simulation, so they count as one.
    assert pulls.std() == pytest.approx(1, abs=3 / np.sqrt(2 * EXPERIMENTS))
    assert np.mean(passes) > 0.85


def test_samples_that_cannot_tell_do_not_pass():
    assert not any(experiment(Setting("gaussian", 3, 0.05, 0.25), seed)[1] for seed in range(5))

import numpy as np
import pytest

from topstat import Events, rank_observables


def test_the_ranking_finds_known_resolutions():
    rng = np.random.default_rng(1)
    mass = rng.choice([160.0, 175.0, 190.0], 50_000)
    columns = {
        "blind": rng.normal(5, 1, len(mass)),
        "broad": rng.normal(-2 * mass, 120),
        "sharp": rng.normal(mass / 2, 10),
    }
    events = Events({**columns, "mass": mass, "weight": rng.uniform(0, 2, len(mass))})
    ranking = rank_observables(events, "mass", list(columns))
    assert list(ranking.observables) == ["sharp", "broad", "blind"]
    for name, known in {"sharp": 20, "broad": 60}.items():
        ratio = ranking.observables[name].ratio
        assert abs(ratio.value - known) < 4 * ratio.error
    # σ/(√N × the masses' spread), with N = 3/4 of the events for these weights.
    slope_error = 10 / np.sqrt(37_500 * 150)
    assert ranking.observables["sharp"].slope.error == pytest.approx(slope_error, rel=0.03)
    assert str(ranking).splitlines()[-2].endswith("–")

"""The simulation's statistics, in counting experiments whose errors have a closed form."""

import numpy as np
import pytest

import topstat


def count(events, weight):
    rows = round(events / weight)
    columns = {"x": np.full(rows, 0.5), "weight": np.full(rows, weight)}
    return {"all": topstat.Histogram.fill(columns, {"x": [0, 1]})}


def model_of(strength, weight, **options):
    samples = {"signal": topstat.Sample(count(500, 0.01), "mu"), "flat": count(2000, weight)}
    return topstat.build_model(samples, count(2000 + 500 * strength, 1.0), poi="mu", **options)


@pytest.mark.parametrize("strength", [0.3, 1, 4, 87])
def test_the_error_holds_at_any_strength(strength):
    variance = (2000 + 500 * strength) + 2000 * 2.0 + strength**2 * 500 * 0.01
    found = topstat.fit(model_of(strength, 2.0))["mu"]
    assert (found.value, found.error) == pytest.approx((strength, variance**0.5 / 500), rel=0.01)


@pytest.mark.parametrize(
    "known", [{"fixed": True}, {"measured": 1, "error": 0.02}, {"bounds": (0.9, 1.1)}]
)
def test_a_factor_that_stays_near_one_shares_the_channels(known):
    model = model_of(1, 2.0, parameters={"mu": topstat.Parameter(**known)})
    assert not any(":signal" in name for name in model.parameters.names)

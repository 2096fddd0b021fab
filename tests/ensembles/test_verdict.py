"""How often the verdict fails right and wrong models."""

import numpy as np
import pytest
from analytic import Peak, signal_events
from regenerated_pools import ONE_TRUTH, SEVERAL_TRUTHS, summaries

import topstat
from topstat import Component, Events, Histogram, Morph, Pool, Sample


def failures(*case, **size):
    return sum(summary.verdict == "fail" for summary in summaries(*case, **size))


@pytest.mark.parametrize("truths", [ONE_TRUTH, SEVERAL_TRUTHS])
@pytest.mark.parametrize("ratio", [0.1, 0.5])
def test_exact_models_seldom_fail(truths, ratio):
    # At a rate of 5%, over 5 of 40 would fail with a chance of 1.4%.
    assert failures(truths, ratio, 0.0, pools=40, toys=300) <= 5


def test_a_bias_of_half_an_error_fails():
    # Over nine in ten fail; at that rate, fewer than 14 of 20 would with a chance of 0.2%.
    assert failures(SEVERAL_TRUTHS, 0.02, 0.5, pools=20, toys=1000) >= 14


def test_errors_that_are_too_small_fail_with_a_small_pool():
    events = signal_events(np.random.default_rng(1), 1000)
    pool = Pool([Component("signal", events, 100)], {"mass": 175.0})
    summary = topstat.ensemble(topstat.Mixture(Peak(width=15.0), events=100), pool).summary
    assert {c.name: c.outcome for c in summary.checks}["68% coverage at 175"] == "fail"


def test_noisy_templates_seldom_fail_a_right_morphing():
    rng, edges, outcomes = np.random.default_rng(2), {"x": np.linspace(110, 235, 25)}, []
    for _ in range(40):
        histograms = {}
        for index, mass in enumerate((171.5, 172, 172.5, 173, 173.5)):
            columns = {"x": rng.normal(mass, 25, 5000), "event_id": 5000 * index + np.arange(5000)}
            histograms[mass] = {"all": Histogram.fill(Events(columns), edges)}
        samples = {"signal": Sample(Morph("mass", 172.5, histograms), "norm")}
        outcomes.append(topstat.leave_one_out(samples).holds)
    # At a rate of 2.5%, over 4 of 40 would fail with a chance of 0.3%.
    assert outcomes.count(False) <= 4
    assert None in outcomes


def test_a_morphed_workspace_passes_its_own_toys_only_once_it_is_tested():
    rng, edges = np.random.default_rng(3), {"x": np.linspace(110, 235, 11)}
    histograms = {
        mass: {"all": 0.01 * Histogram.fill(signal_events(rng, 200_000, mass), edges)}
        for mass in (169.0, 172.0, 175.0, 178.0, 181.0)
    }
    samples = {"signal": Sample(Morph("mass", 175.0, histograms), "norm")}
    untested = topstat.build_workspace(samples)
    tested = topstat.leave_one_out(samples).recorded_in(untested)
    found = [topstat.ensemble(each.model(), toys=4000).summary for each in (untested, tested)]
    assert [summary.verdict for summary in found] == ["inconclusive", "pass"]

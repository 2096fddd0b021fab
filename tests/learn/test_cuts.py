import numpy as np
import pytest
from gaussian_classes import INPUTS, gaussian
from scipy.optimize import differential_evolution, minimize_scalar
from scipy.stats import norm, poisson

from topstat import InputError, efficiency_map, frontier, optimise_cuts, split
from topstat.events.expressions import passes
from topstat.events.identity import in_test_part
from topstat.learn.cut_optimisation import asimov_significance
from topstat.learn.frontier import Frontier


def samples(size, seed=0):
    def with_sum(events):
        return events.with_columns({"sum": (events["x"] + events["y"]) / 2**0.5})

    signal = with_sum(gaussian([1, 1, 0], size, 2 * seed, total=20))
    return signal, {"b": with_sum(gaussian([0, 0, 0], size, 2 * seed + 1, total=200))}


SIGNAL, BACKGROUNDS = samples(20_000)


def test_the_asimov_significance_is_that_of_the_profiled_likelihood():
    s, b, variance = 7.0, 10.0, 5.0
    tau = b / variance

    def twice_nll(signal, background):
        return -2 * (
            poisson.logpmf(s + b, signal + background) + poisson.logpmf(tau * b, tau * background)
        )

    null = minimize_scalar(lambda each: twice_nll(0, each), bounds=(1, 50)).fun
    assert asimov_significance(s, b, variance) == pytest.approx((null - twice_nll(s, b)) ** 0.5)


@pytest.mark.parametrize("uncertainty", [0.0, 0.3])
def test_one_cut_comes_near_the_true_optimum(uncertainty):
    def truth(cut):
        s, b = 20 * norm.sf(cut - 2**0.5), 200 * norm.sf(cut)
        return asimov_significance(s, b, (uncertainty * b) ** 2 + 0.02 * b)

    found = optimise_cuts(SIGNAL, BACKGROUNDS, ["sum"], uncertainty=uncertainty)
    cut = found.cuts.ranges["sum"][0]
    assert truth(cut) > 0.97 * truth(np.linspace(0, 3, 300)).max()
    assert found.background.value == pytest.approx(
        200 * norm.sf(cut), abs=3 * found.background.error
    )
    assert np.array_equal(passes(str(found.cuts), SIGNAL), found.cuts.passes(SIGNAL))


def test_several_cuts_do_as_well_as_a_global_optimiser():
    signal, backgrounds = samples(4000)
    signal = signal.with_columns({"z": signal["z"] / 3 + 0.3 * signal["x"]})
    found = optimise_cuts(signal, backgrounds, INPUTS, two_sided=True, uncertainty=0.1)
    halves = [split(each)[0] for each in (signal, backgrounds["b"])]
    points = [np.column_stack([each[name] for name in INPUTS]) for each in halves]

    def merit(ends):
        s, b = (np.all((each >= ends[:3]) & (each <= ends[3:]), axis=1).sum() for each in points)
        variance = 0.01 * (b + 1) + (0.01 * b) ** 2
        return asimov_significance(0.01 * s, 0.1 * b, variance) if b**2 >= 10 * (b + 1) else 0

    bounds = [(-3, 2)] * 3 + [(0, 5)] * 3
    peer = differential_evolution(
        lambda ends: -merit(ends), bounds, rng=0, maxiter=60, polish=False
    )
    ends = np.transpose([found.cuts.ranges.get(name, (-9, 9)) for name in INPUTS]).ravel()
    assert merit(ends) > -0.99 * peer.fun


def test_the_events_that_report_do_not_choose():
    moved = SIGNAL.with_columns({"sum": SIGNAL["sum"] + in_test_part(SIGNAL)})
    one, other = (optimise_cuts(each, BACKGROUNDS, ["sum"]) for each in (SIGNAL, moved))
    assert one.cuts == other.cuts
    assert other.signal.value > 1.2 * one.signal.value


def test_cuts_leave_enough_simulation():
    options = {"figure": "s/sigma_b", "uncertainty": 1.0}
    for fewest in (10, 200):
        found = optimise_cuts(SIGNAL, BACKGROUNDS, ["sum"], fewest_events=fewest, **options)
        assert fewest <= found.cuts.passes(split(BACKGROUNDS["b"])[0]).sum() < 2.5 * fewest
    with pytest.raises(InputError, match="fewest_events is 20000"):
        optimise_cuts(SIGNAL, BACKGROUNDS, ["sum"], fewest_events=20_000)


def test_a_frontier_follows_the_true_curve_and_beats_a_box():
    best = frontier(SIGNAL, BACKGROUNDS, ["sum"])
    for signal, background in zip(best.signal, best.background, strict=True):
        ends = background.value + 3.5 * background.error * np.array([-1, 1])
        low, high = 20 * norm.sf(norm.isf(np.clip(ends / 200, 0, 1)) - 2**0.5)
        assert low - 3 * signal.error < signal.value < high + 3 * signal.error
    gains = best.gains_over(frontier(SIGNAL, BACKGROUNDS, ["x", "y"], two_sided=True))
    gain = min(gains, key=lambda each: abs(each.background.value - 20))
    cut = norm.isf((gain.background.value / 200) ** 0.5)
    truth = norm.sf(norm.isf(gain.background.value / 200) - 2**0.5) / norm.sf(cut - 1) ** 2
    assert gain.ratio.value == pytest.approx(truth, abs=3 * gain.ratio.error + 0.01)
    assert gain.ratio.value > 1.03


def test_a_frontier_gains_nothing_from_noise():
    signal, backgrounds = samples(1000)
    noise = {f"n{i}": np.random.default_rng(i).normal(size=2000) for i in range(6)}
    signal = signal.with_columns({name: each[:1000] for name, each in noise.items()})
    background = backgrounds["b"].with_columns({name: each[1000:] for name, each in noise.items()})
    found = frontier(signal, {"b": background}, list(noise), two_sided=True, points=5, kicks=3)
    for s, b in zip(found.signal, found.background, strict=True):
        assert abs(10 * s.value - b.value) < 3.5 * np.hypot(10 * s.error, b.error)


def test_the_error_of_a_gain_is_its_scatter():
    gains = []
    for seed in range(40):
        both = samples(1500, seed)
        curve = Frontier.of(*both, [f"sum > {cut}" for cut in (0.6, 0.9, 1.2, 1.5, 1.8)])
        gains += curve.gains_over(Frontier.of(*both, ["x > 1.2"]))
    values, errors = np.transpose([gain.ratio for gain in gains])
    assert errors.mean() == pytest.approx(values.std(ddof=1), rel=3 / np.sqrt(80))


def test_an_efficiency_map_is_that_of_each_pair_of_cuts():
    rng = np.random.default_rng(0)
    columns = {"a": rng.random(500).round(1), "b": rng.random(500), "weight": rng.normal(1, 1, 500)}
    events = gaussian([0, 0, 0], 500, 0).with_columns(columns)
    found = efficiency_map(events, ["a", "b"])
    for i, j in [(0, 0), (30, 0), (30, 77), (100, 5), (0, 100)]:
        passed = (events["a"] >= i / 100) & (events["b"] >= j / 100)
        assert found.efficiency[i, j] == pytest.approx(np.average(passed, weights=events.weights))
    plain = efficiency_map(events.keep_columns("ab"), ["a", "b"])
    variance = plain.efficiency * (1 - plain.efficiency) / 500
    assert plain.error**2 == pytest.approx(variance)

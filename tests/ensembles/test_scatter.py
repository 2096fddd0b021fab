"""Quoted errors against the real scatter between independent pools; signed against plain ones."""

import numpy as np
import pytest
from analytic import Falling, Peak, background_events, signal_events

import topstat
from topstat import Events, Histogram, Mixture, OtherModel, Sample, Systematic

MODEL = Mixture(Peak(), Falling(), background_fraction=(0.4, 0.1), events=76)
MASSES = (160.0, 175.0, 190.0)


def at_mass(events, mass, first_id=0):
    identifiers = first_id + np.arange(len(events))
    return events.with_columns({"mass": np.full(len(events), mass), "event_id": identifiers})


def figures_of_one_pool(rng, seed):
    signal = [at_mass(signal_events(rng, 1000, m), m, 10**4 * i) for i, m in enumerate(MASSES)]
    background, central = background_events(rng, 600), signal[1]

    def pool(events):
        return topstat.pools(MODEL, events, background)[0]

    def scaled(factor):
        return pool(central.with_columns({"x": np.clip(central["x"] * factor, 80, 380)}))

    systematics = [
        Systematic("scale", scaled(1.02), scaled(0.98)),
        Systematic("weight", pool(central.with_columns({"weight": np.exp(central["x"] / 200)}))),
        Systematic("sample", pool(at_mass(signal_events(rng, 700, 178.0), 175.0, 10**6))),
    ]
    sources = topstat.pools(MODEL, Events.concatenate(signal), background)
    summary = topstat.ensemble(
        MODEL, sources, toys=400, seed=seed, systematics=systematics, workers=1
    ).summary
    line, point = summary.calibration, summary.points[1]
    return {
        "bias": point.median,
        "pull mean": point.pull_mean,
        "pull width": point.pull_width,
        "slope": line.slope,
        "offset": line.offset,
        "background's pull mean": point.nuisances["background_fraction"].pull_mean,
        **{f"shift by {name}": shift for name, shift in summary.systematics.items()},
    }


def test_quoted_errors_match_the_scatter_between_independent_pools():
    rng = np.random.default_rng(4)
    found = [figures_of_one_pool(rng, seed) for seed in range(300)]
    ratios = {
        name: np.sqrt(np.mean([each[name].error ** 2 for each in found]))
        / np.std([each[name].value for each in found], ddof=1)
        for name in found[0]
    }

    # The scatter of 300 values is known to 4%.
    assert all(abs(ratio - 1) < 0.15 for ratio in ratios.values()), ratios


def signed(rng, mass, size=45_000):
    """A fifth of the events are negative, and cancel a surplus 25 GeV above the peak."""
    extra = [signal_events(rng, size // 3, mass + 25) for _ in range(2)]
    events = Events.concatenate([signal_events(rng, size, mass), *extra])
    weights = np.repeat([1.0, -1.0], [size + size // 3, size // 3])
    return at_mass(events, mass).with_columns({"weight": weights})


def test_a_fifth_of_negative_weights_give_the_answer_of_the_positive_equivalent():
    rng = np.random.default_rng(8)
    background = background_events(rng, 40_000)

    def figures(make):
        signal = Events.concatenate([make(mass) for mass in MASSES])
        signal = signal.with_columns({"event_id": np.arange(len(signal))})
        sources = topstat.pools(MODEL, signal, background)
        summary = topstat.ensemble(MODEL, sources, toys=8000, seed=len(signal)).summary
        point = summary.points[1]
        own = (point.median, point.width, point.pull_width, point.coverage)
        return [*own, summary.calibration.slope, summary.expected_error]

    with_negative = figures(lambda mass: signed(rng, mass))
    plain = figures(lambda mass: at_mass(signal_events(rng, 45_000, mass), mass))

    for one, other in zip(with_negative, plain, strict=True):
        assert abs(one.value - other.value) < 3 * np.hypot(one.error, other.error)
    # Dropping the negative events would move the median by 6 GeV.
    assert with_negative[0].error < 0.3


@pytest.mark.parametrize("binned", [False, True])
def test_toys_of_other_models_are_paired(binned):
    model = Mixture(Peak(), Falling(), yields={"signal": (400, None), "background": (400, 40)})
    model, toys = model.to_workspace().model() if binned else model, 400
    nominal, up = (OtherModel(model, {"mass": mass}) for mass in (175, 175.05))
    summary = topstat.ensemble(
        model, toys=toys, systematics=[Systematic("moved", up, nominal=nominal)]
    ).summary
    unpaired = summary.points[0].width.value * (np.pi / toys) ** 0.5
    assert summary.systematics["moved"].error < unpaired / 3


def test_a_strength_of_another_name_does_not_stand_for_the_fitted_one():
    def model(poi, events):
        counts = {"all": Histogram.fill(Events({"x": np.zeros(events)}), {"x": [0, 1]})}
        return topstat.build_model({"signal": Sample(counts, poi, statistics=False)}, poi=poi)

    fitted, other = model("mu", 100), model("strength", 300)
    with pytest.raises(topstat.InputError, match="no mu; state its true value"):
        topstat.ensemble(fitted, other, toys=10)
    point = topstat.ensemble(fitted, OtherModel(other, {"mu": 3}), toys=1000).summary.points[0]
    assert point.pull_mean.value == pytest.approx(0, abs=4 * point.pull_mean.error)


def test_another_models_mass_does_not_stand_for_a_yield():
    yields = {"signal": (200, None), "background": (300, None)}
    model = Mixture(Peak(), Falling(), yields=yields, poi="signal_yield")
    other = Mixture(Peak(), Falling(), background_fraction=0.6, events=500)
    with pytest.raises(topstat.InputError, match="no signal_yield; state its true value"):
        topstat.ensemble(model, other, toys=10)
    summary = topstat.ensemble(model, OtherModel(other, {"signal_yield": 200}), toys=400).summary
    median = summary.points[0].median
    assert median.value == pytest.approx(200, abs=4 * median.error)

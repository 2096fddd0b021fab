"""Ensembles from finite pools, held to closed forms and to their own scatter."""

import hist
import numpy as np
import pytest
from analytic import Falling, Peak, background_events, peak, signal_events

import topstat
from topstat import Component, Events, InputError, Mixture, Pool, Systematic

MODEL = Mixture(Peak(), Falling(), background_fraction=(0.4, 0.1), events=76)
SIGNAL_ONLY = Mixture(Peak(), events=100)
MASSES = (160.0, 175.0, 190.0)


def samples(rng, size, masses=MASSES):
    parts = [
        signal_events(rng, size, mass).with_columns({"mass": np.full(size, mass)})
        for mass in masses
    ]
    return Events.concatenate(parts)


def plain_pool(events, expected=100, **options):
    return Pool([Component("signal", events, expected)], {"mass": 175.0}, **options)


def test_an_exact_model_shows_closure():
    rng = np.random.default_rng(1)
    sources = topstat.pools(MODEL, samples(rng, 40_000), background_events(rng, 40_000))
    summary = topstat.ensemble(MODEL, sources, toys=4000).summary
    assert [point.truth for point in summary.points] == list(MASSES)
    assert summary.closure.holds
    assert summary.verdict == "pass"
    assert sum(point.failed for point in summary.points) == 0
    assert abs(summary.calibration.offset.value) < 3 * summary.calibration.offset.error


def test_a_wrong_model_fails_and_its_calibration_finds_the_fault():
    rng = np.random.default_rng(2)
    events = samples(rng, 20_000)
    stretched = events.with_columns({"x": events["x"] + 2 + 0.2 * (events["mass"] - 175)})
    summary = topstat.ensemble(SIGNAL_ONLY, stretched, toys=2000).summary
    line = summary.calibration
    assert summary.verdict == "fail"
    assert abs(line.slope.value - 1.2) < 3 * line.slope.error < 0.04
    assert abs(line.offset.value - 2) < 3 * line.offset.error < 0.4
    assert line.correct(175 + 2 + 1.2 * 10) == pytest.approx(185, abs=0.5)
    assert summary.expected_error.value == pytest.approx(2.5 / 1.2, rel=0.08)


def test_the_mean_pull_has_variance_one_over_toys_plus_events_over_pool():
    pool = plain_pool(signal_events(np.random.default_rng(3), 5000))
    (point,) = topstat.ensemble(SIGNAL_ONLY, pool, toys=2000).summary.points
    assert point.pull_mean.error == pytest.approx(np.sqrt(1 / 2000 + 100 / 5000), rel=0.05)


def test_constraints_are_redrawn_around_the_pools_own_fraction():
    rng = np.random.default_rng(5)
    parts = [
        Component("signal", signal_events(rng, 50_000), 56),
        Component("background", background_events(rng, 50_000), 20, process=1),
    ]
    result = topstat.ensemble(MODEL, Pool(parts, {"mass": 175.0}, "binomial"), toys=4000)
    pull = result.summary.points[0].nuisances["background_fraction"]
    assert np.median(result.column("value:background_fraction")) == pytest.approx(20 / 76, abs=0.01)
    assert pull.pull_width.value == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("counts", "signal_variance", "total_variance"),
    [("fixed", 0, 0), ("binomial", 76 * 0.6 * 0.4, 0), ("poisson", 45.6, 76)],
)
def test_counts(counts, signal_variance, total_variance):
    rng = np.random.default_rng(6)
    (pool,) = topstat.pools(
        MODEL, signal_events(rng, 200), background_events(rng, 200), counts=counts
    )
    draws = pool.supply(MODEL).draw(20_000, rng).draws
    signal = np.add.reduceat(draws.rows < 200, draws.offsets[:-1], dtype=int)
    assert signal.mean() == pytest.approx(45.6, abs=0.5)
    assert signal.var() == pytest.approx(signal_variance, rel=0.04)
    assert np.diff(draws.offsets).var() == pytest.approx(total_variance, rel=0.04)


def test_weights_shape_the_toys():
    events = signal_events(np.random.default_rng(7), 50_000, mass=170)
    weighted = events.with_columns(
        {"weight": peak(175).pdf(events["x"]) / peak(170).pdf(events["x"])}
    )
    median = topstat.ensemble(SIGNAL_ONLY, plain_pool(weighted)).summary.points[0].median
    assert abs(median.value - 175) < 3 * median.error < 0.6


def test_negative_weights_give_the_toys_of_the_shape_that_they_describe():
    rng = np.random.default_rng(8)
    extra = [signal_events(rng, 15_000, mass=200) for _ in range(2)]
    events = Events.concatenate([signal_events(rng, 45_000), *extra])
    signed = events.with_columns({"weight": np.repeat([1.0, -1.0], [60_000, 15_000])})
    (point,) = topstat.ensemble(SIGNAL_ONLY, plain_pool(signed), toys=4000).summary.points
    assert abs(point.median.value - 175) < 3 * point.median.error < 0.8
    assert abs(point.pull_width.value - 1) < 3 * point.pull_width.error < 0.07


def test_toys_depend_on_neither_workers_nor_their_number_nor_other_points():
    sources = topstat.pools(MODEL, samples(np.random.default_rng(9), 500))
    many = topstat.ensemble(MODEL, sources, toys=5000, seed=3, workers=2)
    few = topstat.ensemble(MODEL, sources[1], toys=2100, seed=3, workers=1)
    other = topstat.ensemble(MODEL, sources[1], toys=2100, seed=4)
    np.testing.assert_array_equal(few.column("value"), many.column("value", 1)[:2100])
    assert not np.any(few.column("value") == other.column("value"))


def test_a_pool_of_under_100_effective_events_is_refused():
    events = signal_events(np.random.default_rng(10), 1000)
    lopsided = events.with_columns({"weight": np.where(np.arange(1000) < 20, 100.0, 1.0)})
    with pytest.raises(InputError, match="44 effective events"):
        topstat.ensemble(SIGNAL_ONLY, plain_pool(lopsided))


def test_shifts():
    rng = np.random.default_rng(11)
    events = signal_events(rng, 5000)
    events = events.with_columns({"event_id": np.arange(5000)})

    def moved(step, rows=slice(None)):
        return plain_pool(events.with_columns({"x": events["x"] + step}).take(rows))

    other = signal_events(rng, 2500, mass=178).with_columns({"event_id": 5000 + np.arange(2500)})
    systematics = [
        Systematic("paired", moved(-1.0, slice(25, None)), moved(0.6, slice(None, -25))),
        Systematic("same way", moved(0.5), moved(1.5)),
        Systematic("independent", plain_pool(other)),
    ]
    summary = topstat.ensemble(SIGNAL_ONLY, moved(0), toys=4000, systematics=systematics).summary
    paired, same_way, independent = summary.systematics.values()
    assert abs(paired.value + 0.8) < 3 * paired.error < 0.1
    assert (paired.up.value, paired.down.value) == pytest.approx((-1.0, 0.6), abs=0.1)
    assert same_way.value == pytest.approx(1.5, abs=0.02)
    assert abs(independent.value - 3) < 3 * independent.error
    assert independent.pool_error == pytest.approx(2.5 * np.sqrt(100 / 5000 + 100 / 2500), rel=0.05)
    total = np.linalg.norm([paired.value, same_way.value, independent.value])
    assert summary.systematic_total.value == pytest.approx(total)


def test_a_saved_ensemble_loads_whole(tmp_path):
    result = topstat.ensemble(MODEL, samples(np.random.default_rng(12), 500), toys=50)
    result.save(tmp_path)
    loaded = topstat.Ensemble.load(tmp_path)
    assert loaded.summary == result.summary
    np.testing.assert_array_equal(loaded.column("pull"), result.column("pull"))
    assert "Verdict" in repr(loaded)
    assert "<table>" in loaded._repr_html_()


def test_a_constraint_is_not_told_of_a_change_in_rate():
    rng = np.random.default_rng(13)
    signal, background = signal_events(rng, 20_000), background_events(rng, 20_000)

    def shift(error):
        model = Mixture(Peak(), Falling(), background_fraction=(0.3, error))
        nominal, more = (
            Pool([Component("s", signal, 100 - b), Component("b", background, b, 1)], {"mass": 175})
            for b in (30, 60)
        )
        systematics = [Systematic("rate", more)]
        return topstat.ensemble(model, nominal, systematics=systematics).summary.systematics["rate"]

    fixed, tight = shift(0), shift(0.001)
    assert fixed.value < -10 * fixed.error
    assert tight.value == pytest.approx(fixed.value, abs=0.1)


def test_bounds_neither_narrow_the_mean_pull_nor_cut_a_shift_unremarked():
    rng = np.random.default_rng(14)
    sources = topstat.pools(SIGNAL_ONLY, samples(rng, 20_000, (120.0, 175.0, 200.0, 230.0)))
    systematics = [Systematic("huge", plain_pool(signal_events(rng, 1000, mass=250)))]
    summary = topstat.ensemble(SIGNAL_ONLY, sources, systematics=systematics).summary
    assert summary.points[0].pull_width.value < 0.7
    assert summary.pull_width.value == pytest.approx(1, abs=0.05)
    assert summary.calibration.degrees_of_freedom == 0
    assert summary.systematics["huge"].at_bound
    assert "cuts these short: huge" in repr(summary)


def test_a_mixture_cannot_be_stretched_beyond_its_grid():
    with pytest.raises(InputError, match="holds only for mass from 120 to 230"):
        MODEL.with_parameters(MODEL.parameters.with_bounds({"mass": (100, 250)}))


def test_events_where_the_model_expects_none_are_named():
    counts, edges = np.array([50.0, 50.0, 0.0]), np.arange(4.0)
    histogram = hist.Hist(hist.axis.Variable(edges, name="x"), data=counts)
    samples = {"signal": topstat.Sample({"all": histogram}, ["mu"])}
    model = topstat.build_workspace(samples, poi="mu").model()
    x = np.append(np.random.default_rng(1).uniform(0, 2, 999), 2.5)
    with pytest.raises(InputError, match="where the model expects none"):
        topstat.ensemble(model, Events({"x": x, "weight": np.full(1000, 0.1)}), toys=10)


def test_plain_tables_serve_as_pools():
    rng = np.random.default_rng(1)
    signal, background = samples(rng, 500, [175.0]), background_events(rng, 500)
    plain = [{name: each[name] for name in each.columns} for each in (signal, background)]
    wanted = topstat.ensemble(MODEL, topstat.pools(MODEL, signal, background), toys=20).toys
    for given in (plain[1], {"background": plain[1]}):
        sources = topstat.pools(MODEL, plain[0], given)
        assert topstat.ensemble(MODEL, sources, toys=20).toys["value"].equals(wanted["value"])
    alone = [topstat.ensemble(SIGNAL_ONLY, each, toys=20).toys for each in (signal, plain[0])]
    assert alone[0]["value"].equals(alone[1]["value"])

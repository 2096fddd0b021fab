"""Weighted data get the errors that their fits scatter by."""

import json

import numpy as np
import pytest
from analytic import HIGH, LOW, Falling, Peak, falling, mixed_events, peak
from flat_analysis import TEXT, write_analysis
from iminuit import Minuit
from scipy import stats

import topstat
from topstat import Events, Histogram, InputError, Mixture, Sample, Uncertainty
from topstat.model.binned.binning import ChannelBinning

EDGES = np.linspace(LOW, HIGH, 7)


def spectrum(values, variances=None):
    return {"all": Histogram(ChannelBinning({"x": EDGES}), values, variances)}


def workspace(scale, data=None):
    signal, background = (scale * 150 * np.diff(each.cdf(EDGES)) for each in (peak(175), falling()))
    samples = {
        "signal": Sample(spectrum(signal), "mu", statistics=False),
        "background": Sample(spectrum(background), statistics=False),
    }
    rate = Uncertainty("rate", {"background": 1.1}, {"background": 0.9})
    return topstat.build_workspace(samples, data, [rate], poi="mu")


def binned(scale):
    return workspace(scale).model()


def unbinned(scale):
    yields = {"signal": (150 * scale, None), "background": (150 * scale, 15 * scale)}
    return Mixture(Peak(), Falling(), yields=yields)


def weighted(events, weights):
    return events.with_columns({"weight": np.broadcast_to(weights, len(events)).astype(float)})


@pytest.mark.parametrize("weight", [10, 0.05])
@pytest.mark.parametrize("make", [binned, unbinned])
def test_equal_weights_change_nothing(make, weight):
    plain = mixed_events(np.random.default_rng(1), 160, 140)
    pairs = (make(1), plain), (make(weight), weighted(plain, weight))
    poi, close = pairs[0][0].parameters.poi, {"rel": 3e-3}
    one, other = (topstat.fit(*pair) for pair in pairs)
    assert other.effective_events == pytest.approx(300)
    assert [other[poi].value, other[poi].error] == pytest.approx(
        [one[poi].value, one[poi].error], **close
    )
    assert np.diff(other.interval) == pytest.approx(np.diff(one.interval), **close)
    figures = [
        lambda *pair: np.diff(topstat.interval(*pair, cl=0.95)[poi].pieces),
        lambda *pair: topstat.scan(*pair, values=one.interval).rises,
        lambda *pair: topstat.pulls(*pair)[poi].error,
        lambda *pair: topstat.correlations(*pair).matrix[0, 0],
        lambda *pair: topstat.breakdown(*pair).systematic.additive,
        lambda *pair: topstat.breakdown(*pair).statistical.up,
    ]
    if make is binned:
        figures += [
            lambda *pair: topstat.significance(*pair).observed.sigmas,
            lambda *pair: topstat.upper_limit(*pair).expected,
            lambda *pair: topstat.goodness_of_fit(*pair).deviance,
        ]
    for figure in figures:
        assert figure(*pairs[1]) == pytest.approx(figure(*pairs[0]), rel=0.01)
    model, data = pairs[1]
    minuit = Minuit(model.cost(data), *other.values).migrad().hesse()
    assert minuit.errors[poi] == pytest.approx(one[poi].error, rel=0.02)


@pytest.mark.parametrize("make", [binned, unbinned])
def test_unequal_weights_give_the_scatter_of_the_fits(make):
    """A prescale keeps one event in five above 190, and gives it a weight of five."""
    rng, model, experiments = np.random.default_rng(2), make(10), 300
    poi, name = model.parameters.poi, model.parameters.names[model.parameters.constrained.argmax()]
    model = model.with_parameters(model.parameters.with_fixed({name: model.start[name]}))
    pulls, deviances = [], []
    for _ in range(experiments):
        events = mixed_events(rng, *rng.poisson(1500, 2))
        weights = np.where(events["x"] > 190, 5, 1)
        data = weighted(events, weights).take(rng.random(len(events)) < 1 / weights)
        fit = topstat.fit(model, data)
        error = np.array([fit[poi].error, np.ptp(fit.interval) / 2])
        pulls.append((fit[poi].value - model.start[poi]) / error)
        deviances += [topstat.goodness_of_fit(model, data).deviance] if make is binned else []
    assert np.std(pulls, axis=0) == pytest.approx([1, 1], abs=4 / (2 * experiments) ** 0.5)
    assert not deviances or stats.kstest(deviances, stats.chi2(5).cdf).pvalue > 1e-3


def test_an_empty_prescaled_bin_is_no_poor_fit():
    model = binned(1)
    counts = np.round(model.expected(model.parameters.start)[:6])
    weights = np.array([1, 1, 1, 10, 10, 10])
    seen = np.round(counts / weights).astype(int) * [1, 1, 1, 0, 1, 1]
    data = weighted(Events({"x": np.repeat(EDGES[:-1] + 1, seen)}), np.repeat(weights, seen))
    assert topstat.goodness_of_fit(model, data).p_value > 0.05


def test_a_saved_workspace_keeps_its_datas_weights(tmp_path):
    events = weighted(mixed_events(np.random.default_rng(1), 160, 140), 10)
    counts = np.histogram(events["x"], EDGES)[0]
    workspace(10, spectrum(10.0 * counts, 100.0 * counts)).save(tmp_path / "binned.json")
    found = topstat.fit(topstat.load(tmp_path / "binned.json"))
    assert found["mu"].error == pytest.approx(topstat.fit(binned(10), events)["mu"].error)
    unbinned(10).to_workspace(events).save(tmp_path / "exported.json")
    found = topstat.fit(topstat.load(tmp_path / "exported.json"))
    assert found["mass"].error == pytest.approx(
        topstat.fit(unbinned(10), events)["mass"].error, 0.1
    )


def test_toys_are_refused():
    data = weighted(Events({"x": np.array([170.0, 180.0, 100.0])}), 10)
    for call in (topstat.feldman_cousins, topstat.significance):
        with pytest.raises(InputError, match="toys cannot stand for weighted data"):
            call(binned(0.1), data)


@pytest.mark.parametrize("method", ["gauss-gamma", "template"])
def test_a_run_gives_equal_weights_the_errors_of_their_events(method, tmp_path):
    text = TEXT[: TEXT.index("[methods")] + f'[methods.{method}]\n[data]\nfiles = "data.csv"\n'
    path, errors = write_analysis(tmp_path, text), []
    header, *lines = (tmp_path / "data.csv").read_text().splitlines()
    for weight in (1, 4):
        rows = [f"{header},weight", *(f"{line},{weight}" for line in lines)]
        (tmp_path / "data.csv").write_text("\n".join(rows))
        path.write_text(text.replace("events = 100", f"events = {100 * weight}"))
        topstat.run(path, out=tmp_path / str(weight), toys=50, unblind=True)
        found = json.loads((tmp_path / str(weight) / method / "result.json").read_text())
        errors.append(np.ptp(found["fit"]["interval"]))
    assert errors[1] == pytest.approx(errors[0], rel=0.1)


def test_weights_in_another_channel_leave_a_constraint_alone():
    (signal,), (background,), (seen,) = (
        spectrum(np.full(6, n), np.full(6, n)).values() for n in (20.0, 100.0, 130.0)
    )
    samples = {
        "signal": Sample({"a": signal}, "mu", statistics=False),
        "background": Sample({"a": background}),
    }
    rate = [Uncertainty("rate", {"background": 1.1})]
    alone = topstat.fit(topstat.build_model(samples, {"a": seen}, rate, poi="mu"))["mu"]
    samples["other"] = Sample({"b": background * 50}, "nu", statistics=False)
    both = topstat.build_model(samples, {"a": seen, "b": seen * 50}, rate, poi="mu")
    found = topstat.fit(both)["mu"]
    assert (found.value, found.error) == pytest.approx((alone.value, alone.error), rel=3e-3)


def test_weights_in_another_subsample_leave_a_constraint_alone():
    rng = np.random.default_rng(1)
    own, other = (mixed_events(rng, 160, 200) for _ in range(2))
    parts = [
        Mixture(
            Peak(), Falling(), yields=yields, priors={Peak().axes[0].name: 175}, name=n, cut=cut
        )
        for n, cut, yields in [
            ("a", "k == 0", {"signal": (150, None), "background": (150, 15)}),
            ("b", "k == 1", {"signal": (8000, None), "background": (8000, None)}),
        ]
    ]
    data = Events.concatenate(
        [
            weighted(each, weight).with_columns({"k": np.full(len(each), k)})
            for k, (each, weight) in enumerate([(own, 1), (other, 50)])
        ]
    )
    alone, both = (topstat.fit(model, data) for model in (parts[0], Mixture.combine(parts)))
    for name in parts[0].parameters.names[1:]:
        assert both[name].value == pytest.approx(alone[name].value, abs=0.01 * alone[name].error)
        assert both[name].error == pytest.approx(alone[name].error, rel=0.01)

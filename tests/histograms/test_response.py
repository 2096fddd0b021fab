import hist
import numpy as np
import pyhf
import pytest
from unfolded_events import (
    BINS,
    RECONSTRUCTED,
    TRUTH,
    by_truth_bin,
    generated,
    response,
    selected,
    top_quarks,
)

import topstat
from topstat import InputError, Response, Sample, Uncertainty

STRENGTHS = np.array([1.4, 1.1, 1.0, 0.7, 0.5])
AT = {f"mu_{i + 1}": x for i, x in enumerate(STRENGTHS)}


@pytest.fixture(scope="module")
def events():
    return top_quarks(100_000, weight=0.2)


def expected(model, **values):
    return model.expected(model.parameters.values(AT | values))[: model.bins]


def test_each_strength_scales_its_own_truth_bins_events(events):
    model = topstat.build_model({"top": response(events, outside="fixed")})
    direct = selected(events, by_truth_bin(events, STRENGTHS))["all"].values
    assert expected(model) == pytest.approx(direct, rel=1e-9)


def test_signal_from_outside_the_fiducial_region_follows_the_rest(events):
    model = topstat.build_model({"top": response(events, fiducial="abs(y_true) < 1")})
    doubled = model.expected(dict.fromkeys(AT, 2.0))[: model.bins]
    assert doubled == pytest.approx(2 * selected(events)["all"].values)
    weights = np.append(STRENGTHS, 0.5)[np.searchsorted(TRUTH, events["pt_true"]) - 1]
    # Rapidity and momentum are independent, so only the simulation's noise differs.
    assert expected(model) == pytest.approx(selected(events, weights)["all"].values, rel=0.01)


@pytest.mark.parametrize("family", [False, True])
def test_a_systematic_changes_each_truth_bins_migrations(events, family):
    sides = [events.with_columns({"pt": k * events["pt"]}) for k in (1.05, 0.95)]
    varied = [{"top": response(each, outside="fixed")} for each in sides]
    jes = (
        Uncertainty("jes", members=varied, combine="hessian")
        if family
        else Uncertainty("jes", *varied)
    )
    model = topstat.build_model({"top": response(events, outside="fixed")}, None, [jes])
    for side, sign in zip(sides, (1, -1), strict=True):
        direct = selected(side, by_truth_bin(side, STRENGTHS))["all"].values
        assert expected(model, **{"jes" + "_1" * family: sign}) == pytest.approx(direct, rel=1e-6)


def test_a_variation_of_the_truth_alone_changes_nothing_but_a_scale_factor_does(events):
    weights = np.append(STRENGTHS, 1)[np.searchsorted(TRUTH, events["pt_true"]) - 1]
    inside = events.take(events["pt_true"] < TRUTH[-1])
    other = inside.with_columns({"weight": 0.2 * weights[events["pt_true"] < TRUTH[-1]]})
    theory = Uncertainty("theory", {"top": response(other)})
    factor = Uncertainty("factor", {"top": response(inside, scale_factor="1.03")})
    model = topstat.build_model({"top": response(inside)}, None, [theory, factor])
    assert "theory" not in model.parameters.names
    assert expected(model, factor=1) == pytest.approx(1.03 * expected(model))


def test_the_simulations_error_is_that_of_the_whole_sample(events):
    model = topstat.build_model({"top": response(events)})
    whole = topstat.Histogram.fill(events.take(events["selected"]), BINS["all"])
    widths = model.prefit()[1][model.parameters.matching("staterror_all")]
    assert widths == pytest.approx(np.sqrt(whole.variances) / whole.values)


def test_purity_stability_and_efficiency(events):
    found, kept = response(events), events.take(events["selected"])
    counts = np.histogram2d(kept["pt_true"], kept["pt"], [TRUTH, TRUTH])[0]
    assert found.purity == pytest.approx(np.diag(counts) / counts.sum(axis=0))
    assert found.stability == pytest.approx(np.diag(counts) / counts.sum(axis=1))
    assert found.efficiency == pytest.approx(0.2 * counts.sum(axis=1) / generated(events))


def histogram(events, **edges):
    axes = [hist.axis.Variable(each) for each in edges.values()]
    filled = hist.Hist(*axes, storage=hist.storage.Weight())
    return filled.fill(*(events[name] for name in edges), weight=events.weights)


@pytest.mark.parametrize("order", [1, -1])
def test_ready_made_histograms_give_the_same_model_in_either_order(events, order):
    kept, axes = events.take(events["selected"]), [("pt_true", TRUTH), ("pt", RECONSTRUCTED)]
    given = histogram(events, pt_true=TRUTH), {"all": histogram(kept, pt=RECONSTRUCTED)}
    ready = Response.of(*given, {"all": histogram(kept, **dict(axes[::order]))})
    models = [topstat.build_model({"top": each}) for each in (ready, response(events))]
    assert expected(models[0]) == pytest.approx(expected(models[1]))


def test_a_square_matrix_needs_its_truth_axis_and_must_fit_the_histogram(events):
    kept = events.take(events["selected"])
    given = histogram(events, pt_true=TRUTH), {"all": histogram(kept, pt=TRUTH)}
    square = histogram(kept, pt=TRUTH, pt_true=TRUTH)
    with pytest.raises(InputError, match="truth_axes"):
        Response.of(*given, {"all": square})
    found = Response.of(*given, {"all": square}, truth_axes="last")
    assert found.stability == pytest.approx(response(events).stability)
    with pytest.raises(InputError, match="more events than"):
        Response.of(*given, {"all": 2 * square}, truth_axes="last")


def test_stock_pyhf_fits_the_same_strengths(events):
    data = selected(events, by_truth_bin(events, STRENGTHS))
    rate = Uncertainty("rate", {"top": 1.02}, {"top": 0.98})
    model = topstat.build_model({"top": response(events)}, data, [rate])
    workspace = pyhf.Workspace(model.to_workspace().spec)
    theirs, ours = workspace.model(), topstat.fit(model)
    best = pyhf.infer.mle.fit(workspace.data(theirs), theirs)
    for name in AT:
        value = best[theirs.config.par_slice(name)][0]
        assert value == pytest.approx(ours[name].value, abs=0.05 * ours[name].error)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truth": {"pt_true": [0, 100, 1e5, 2e5]}}, "has 0 generated events"),
        ({"cuts": {"all": "pt_true > 60"}}, "no event of the truth bin pt_true 0 to 60"),
        ({"outside": "free"}, "choice of outside"),
        ({"regularisation": -1}, "above zero"),
        ({"truth": {"pt_true": np.linspace(0, 300, 200)}}, "100 is the most"),
    ],
)
def test_what_cannot_be_unfolded_is_refused(events, change, message):
    given = {"truth": {"pt_true": TRUTH}, "bins": BINS} | change
    with pytest.raises(InputError, match=message):
        topstat.build_model({"top": Sample(Response.fill(events, **given))})

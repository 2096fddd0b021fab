"""What is drawn of a channel that has several observables."""

import numpy as np
import pytest
from iminuit import Minuit
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

import topstat
from topstat import Histogram, InputError, Sample, Uncertainty
from topstat.events.reading import as_events
from topstat.model.binned.binning import ChannelBinning
from topstat.model.evaluator import Evaluator
from topstat.plotting.comparison import captioned, plot_comparison

EDGES = {"x": np.array([0, 0.2, 0.5, 1]), "y": np.array([0, 0.5, 1])}
BINNINGS = {
    "boxes": ChannelBinning(EDGES, cells=[0, 1, 0, 2, 3, 2]),
    "grid": ChannelBinning(EDGES),
    "line": ChannelBinning({"x": EDGES["x"]}),
}
# The boxes' fractions in each interval of x, by size.
ALONG_X = np.array([[0.4, 1, 0, 0], [0.6, 0, 0.375, 0], [0, 0, 0.625, 1]])


def events(seed, size, power=1.0, weight=1.0):
    x, y = np.random.default_rng(seed).random((2, size)) ** power
    return as_events({"x": x, "y": y, "weight": np.full(size, weight)})


def filled(table):
    return {name: Histogram.fill(table, binning) for name, binning in BINNINGS.items()}


DATA = events(0, 600, 1.4)


@pytest.fixture(scope="module")
def model():
    samples = {
        "signal": Sample(filled(events(1, 600, 2, 0.5)), "mu"),
        "background": Sample(filled(events(2, 600, 1, 0.5))),
    }
    rate = Uncertainty("rate", {"background": 1.2}, {"background": 0.8})
    return topstat.build_workspace(samples, filled(DATA), [rate], poi="mu").model()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def panels(model, data=None):
    found = model.compare(model.observed(data), model.parameters.start)
    return {(each.channel, each.observable): each for each in found}


def drawn_data(comparison):
    ax = Figure().add_subplot()
    plot_comparison(comparison, ax=ax)
    points, _, (bars,) = ax.containers[0]
    return ax, np.asarray(points.get_ydata(), float), np.array(bars.get_segments())[:, :, 1]


@pytest.mark.parametrize("name", EDGES)
def test_a_grid_shows_the_events_histograms(model, name):
    found, signal = panels(model)["grid", name], events(1, 600, 2)
    assert found.data == pytest.approx(np.histogram(DATA[name], EDGES[name])[0])
    assert found.expected["signal"] == pytest.approx(np.histogram(signal[name], EDGES[name])[0] / 2)
    assert captioned("Fit.", [found]) == "Fit."


def test_weighted_data_have_their_squared_weights_as_variances(model):
    weights = np.random.default_rng(3).uniform(0.5, 2, len(DATA))
    found = panels(model, DATA.with_columns({"weight": weights}))["grid", "x"]
    squares = np.histogram(DATA["x"], EDGES["x"], weights=weights**2)[0]
    assert found.data_variances == pytest.approx(squares)


def test_unequal_intervals_are_drawn_as_densities_with_poisson_bars(model):
    counts, widths = np.histogram(DATA["x"], EDGES["x"])[0], np.diff(EDGES["x"])
    ax, heights, bars = drawn_data(panels(model)["grid", "x"])
    assert heights == pytest.approx(counts / widths)
    assert bars[:, 0] == pytest.approx(stats.gamma.ppf(stats.norm.cdf(-1), counts) / widths)
    assert ax.patches[0].get_data().values @ widths == pytest.approx(600)
    assert drawn_data(panels(model)["line", "x"])[1] == pytest.approx(counts / widths)


def test_the_bars_of_shared_out_data_are_their_scatter(model):
    found = panels(model)["boxes", "x"]
    counts = filled(DATA)["boxes"].values
    toys = np.random.default_rng(4).poisson(counts, (20_000, 4)) @ ALONG_X.T / np.diff(EDGES["x"])
    _, heights, bars = drawn_data(found)
    assert heights == pytest.approx(toys.mean(axis=0), rel=0.01)
    assert np.diff(bars)[:, 0] / 2 == pytest.approx(toys.std(axis=0), rel=0.06)
    assert "shared out" in captioned("Fit.", [found])


def test_the_band_follows_from_the_whole_covariance(model):
    start, parameters = model.parameters.start, len(model.parameters)
    data = model.asimov(start)
    covariance = 2 * np.linalg.inv(Evaluator(model, data).hessian(start))
    steps = 1e-6 * np.eye(parameters)
    slopes = np.array([model.expected(start + s) - model.expected(start - s) for s in steps]) / 2e-6
    found = topstat.yields(model, data)
    grid = slopes[:, model.channels["grid"]].reshape(parameters, 3, 2)
    for panel, own in (
        (found["boxes"].projections[0], slopes[:, model.channels["boxes"]] @ ALONG_X.T),
        (found["grid"].projections[0], grid.sum(axis=2)),
        (found["grid"].projections[1], grid.sum(axis=1)),
        (found["line"].panels()[0], slopes[:, model.channels["line"]]),
    ):
        assert panel.error == pytest.approx(np.sqrt(np.diag(own.T @ covariance @ own)), rel=1e-3)


def test_yields_keep_the_likelihoods_bins(model):
    found = topstat.yields(model)
    counts = np.histogram2d(DATA["x"], DATA["y"], list(EDGES.values()))[0].ravel().tolist()
    assert found["grid"].data.tolist() == counts
    stored = found.to_dict()["channels"][1]
    assert list(stored) == ["channel", "observable", "edges", "data", "samples", "total", "masked"]
    assert stored["data"] == counts


def labels(figure):
    def within(ax):
        return [ax.get_xlabel(), *(label for child in ax.child_axes for label in within(child))]

    return "".join(label for ax in figure.get_axes() for label in within(ax))


def test_plots_have_a_panel_for_each_observable(model):
    found = topstat.yields(model)
    found.plot(figure=(figure := Figure()))
    assert labels(figure) == "xyxyx"
    for observable, expected in ((None, "xy"), ("y", "y")):
        found["grid"].plot(ax=(figure := Figure()).add_subplot(), observable=observable, log=True)
        assert labels(figure) == expected
    with pytest.raises(InputError, match="observable 'z'"):
        found["grid"].plot(observable="z")


def test_visualize_makes_room_for_the_projections(model):
    figure = pyplot.figure()
    Minuit(model.cost(), **model.start).visualize()
    assert labels(figure) == "xyxyx"
    figure.draw_without_rendering()
    boxes = [ax.get_tightbbox() for ax in figure.get_axes()]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 5

from pathlib import Path

import numpy as np
import pyhf
import pytest
from scipy import stats

import topstat
from topstat import Axis, Density, InputError, Mixture

STORED = Path(__file__).parents[2] / "stored" / "format-1"


class Product(Density):
    """x measures only m × k."""

    axes = (Axis("m", 160, 190, 16, 175), Axis("k", 0.9, 1.1, 11, 1.0))

    @property
    def ranges(self):
        return {"x": (90.0, 260.0)}

    def log_density(self, events):
        means = np.outer(self.axes[0].nodes, self.axes[1].nodes)
        return stats.norm.logpdf(events["x"][:, None, None], means, 15)


class WithW(Product):
    @property
    def ranges(self):
        return {"x": (90.0, 260.0), "w": (20.0, 140.0)}

    def log_density(self, events):
        w = stats.norm.logpdf(events["w"][:, None, None], 80 * self.axes[1].nodes, 12)
        return super().log_density(events) + w


def evenly(size, mean):
    return {"x": stats.norm.ppf((np.arange(size) + 0.5) / size, mean, 15)}


def exact_rise(m, mean, size, prior=0.03):
    """−2 ln λ of the product, with k profiled."""
    return (m - mean) ** 2 / (15**2 / size + (m * prior) ** 2)


def stock_minimum(workspace, m=None):
    stock, poi = pyhf.Workspace(workspace.spec), workspace.binning.poi
    pdf = stock.model()
    if m is None:
        return pyhf.infer.mle.fit(stock.data(pdf), pdf, return_fitted_val=True)[1]
    alpha = (m - poi.reference) / poi.unit
    return pyhf.infer.mle.fixed_poi_fit(alpha, stock.data(pdf), pdf, return_fitted_val=True)[1]


@pytest.mark.parametrize(("size", "mean"), [(100, 175), (1000, 175), (1000, 178)])
def test_stock_pyhf_follows_the_valley(size, mean):
    workspace = Mixture(Product(), priors={"k": (1, 0.03)}).to_workspace(evenly(size, mean))
    for m in mean + np.array([-10, -5, 5, 10]):
        rise = stock_minimum(workspace, m) - stock_minimum(workspace)
        assert rise**0.5 == pytest.approx(exact_rise(m, mean, size) ** 0.5, rel=0.02)


def test_the_expected_events_hold_within_all_the_bounds():
    workspace = Mixture(Product(), priors={"k": (1, 0.03)}, events=1000).to_workspace()
    pdf, edges = pyhf.Workspace(workspace.spec).model(), workspace.binning.channels["events"].edges
    poi, ranges = workspace.binning.poi, workspace.binning.provenance["valid_range"]
    for m, k in np.random.default_rng(1).uniform(*np.transpose([*ranges.values()]), (30, 2)):
        at = {poi.parameter: (m - 175) / poi.unit, "k": (k - 1) / 0.03, "events_total": 1}
        found = pdf.expected_actualdata([at[name] for name in pdf.config.par_names])
        exact = 1000 * np.diff(stats.norm.cdf(edges["x"], m * k, 15))
        assert np.sum((found - exact) ** 2 / exact) < 0.15**2
    model = workspace.model()
    with pytest.raises(InputError, match="holds only for k"):
        model.with_parameters(model.parameters.with_bounds({"k": (-9, 9)}))


def test_one_workspace_per_value_follows_the_valley_too():
    mixture = Mixture(Product(), priors={"k": (1, 0.03)})
    scan = mixture.to_workspaces(evenly(1000, 178), values=[168, 178, 184])
    for m in (168, 184):
        rise = stock_minimum(scan[m]) - stock_minimum(scan[178])
        assert rise == pytest.approx(exact_rise(m, 178, 1000), rel=0.04)


@pytest.mark.parametrize("prior", [0.03, None])
def test_data_far_from_the_start_in_both_parameters(prior):
    size, m, k = 20_000, 178, 0.97
    x, w = stats.norm.ppf(stats.qmc.Halton(2, rng=1).random(size), [m * k, 80 * k], [15, 12]).T
    model = Mixture(WithW(), priors={"k": (1, prior)}).to_workspace({"x": x, "w": w}).model()
    bins = model.workspace.binning.channels["events"]

    def counts(m, k):
        along_x = np.diff(stats.norm.cdf(bins.edges["x"], m * k, 15))
        along_w = np.diff(stats.norm.cdf(bins.edges["w"], 80 * k, 12))
        return size * np.bincount(bins.cells, np.outer(along_x, along_w).ravel())

    slopes = (np.array([counts(m + 1e-6, k), counts(m, k + 1e-6)]) - counts(m, k)) / 1e-6
    information = slopes / counts(m, k) @ slopes.T + np.diag([0, (prior or np.inf) ** -2])
    error = np.linalg.inv(information)[0, 0] ** 0.5
    result = topstat.fit(model)
    assert result["m"].value == pytest.approx(m, abs=0.25 * error)
    assert result["m"].error == pytest.approx(error, rel=0.02)
    assert model.parameters.constrained.sum() == (prior is not None)


def test_a_stored_model_and_its_workspace_agree():
    model, data = topstat.load(STORED / "in-situ.json.gz"), topstat.read(STORED / "data.parquet")
    unbinned, binned = topstat.fit(model, data), topstat.fit(model.to_workspace(data).model())
    assert binned.interval == pytest.approx(unbinned.interval, abs=0.2 * unbinned["mw"].error)


@pytest.mark.parametrize(
    ("file", "name"), [("in-situ", "scale"), ("discriminant", "all_background_fraction")]
)
def test_what_is_fixed_or_bounded_on_loading_is_kept(file, name):
    path, data = STORED / f"{file}.json.gz", topstat.read(STORED / "data.parquet")
    model = topstat.load(path, fix={name: 0.9}, bounds={"mw": (78, 85)})
    own, exported = topstat.fit(model, data), model.to_workspace(data).model()
    assert topstat.fit(exported)["mw"].value == pytest.approx(own["mw"].value, abs=0.5)
    parameters = exported.parameters
    assert name not in parameters.names or parameters.fixed[parameters.index(name)]
    poi = parameters.poi_index
    assert (parameters.lower[poi], parameters.upper[poi]) == pytest.approx((78, 85))


def test_a_valley_that_cannot_be_followed_is_refused():
    with pytest.raises(InputError, match=r"cannot follow the signal in m and k .* fix k"):
        Mixture(Product(), priors={"k": (1, 0.03)}, events=1e9).to_workspace()

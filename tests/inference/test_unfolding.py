import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import chi2
from unfolded_events import TRUTH, by_truth_bin, generated, response, selected, top_quarks

import topstat
from topstat import InputError, Response, Sample, Uncertainty

WIDTHS = np.diff(TRUTH)


@pytest.fixture(scope="module")
def events():
    return top_quarks(200_000, weight=0.1)


def test_a_square_response_gives_its_inverse_with_that_covariance(events):
    bins, cuts = {"all": {"pt": TRUTH}}, {"all": "selected and pt_true < 450"}
    square = Response.fill(events, {"pt_true": TRUTH}, bins, cuts=cuts, luminosity=4)
    counts = np.array([2500.0, 3600, 2300, 1400, 380])
    data = {"all": topstat.Histogram(square["all"].binning, counts)}
    lumi = Uncertainty("lumi", {"top": 1.05}, {"top": 1 / 1.05})
    found = topstat.unfold(
        topstat.build_model({"top": Sample(square, statistics=False)}, data, [lumi])
    )

    kept = events.take(events["selected"])
    matrix = (
        0.1 * np.histogram2d(kept["pt"], kept["pt_true"], [TRUTH, TRUTH])[0] / generated(events)
    )
    inverse = np.linalg.inv(matrix) / 4
    sizes, statistical = inverse @ counts, inverse * counts @ inverse.T
    areas = np.outer(WIDTHS, WIDTHS)
    assert found.absolute.values == pytest.approx(sizes / WIDTHS, rel=1e-4)
    assert found.absolute.parts["statistical"] == pytest.approx(statistical / areas, rel=1e-3)
    whole = statistical + np.log(1.05) ** 2 * np.outer(sizes, sizes)
    assert found.absolute.covariance == pytest.approx(whole / areas, rel=1e-3)
    assert found.total[0] == pytest.approx(sizes.sum(), rel=1e-4)

    slopes = (np.eye(5) - sizes[:, None] / sizes.sum()) / sizes.sum()
    normalised = found.normalised
    assert normalised.values @ WIDTHS == pytest.approx(1)
    assert normalised.covariance == pytest.approx(slopes @ statistical @ slopes.T / areas, rel=2e-3)
    assert (normalised.upper - normalised.lower) / 2 == pytest.approx(normalised.errors, rel=0.01)
    miss = sizes - generated(events) / 4
    assert found.absolute.chi2().chi2 == pytest.approx(
        miss @ np.linalg.solve(whole, miss), rel=2e-3
    )
    assert normalised.chi2(7 * normalised.values)[:2] == pytest.approx((0, 4), abs=1e-9)


def test_fresh_simulation_and_data_cover_and_give_a_chi_square():
    """The data are softer than the simulation, within each bin too."""
    whole = top_quarks(2_000_000, 1000)
    truth = generated(whole, np.exp(-whole["pt_true"] / 600)) * 6000 / len(whole) / WIDTHS
    pulls, tests, runs = [], [], 60
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        real = top_quarks(rng.poisson(6000), 2000 + seed)
        real = real.take(rng.uniform(size=len(real)) < np.exp(-real["pt_true"] / 600))
        model = topstat.build_model(
            {"top": response(top_quarks(30_000, seed, 0.2))}, selected(real)
        )
        found = topstat.unfold(model)
        pulls.append((found.absolute.values - truth) / found.absolute.errors)
        tests.append([each.chi2(truth).chi2 for each in found.spectra])
    assert np.abs(np.mean(pulls, axis=0)).max() < 0.1 + 3.5 / runs**0.5
    assert np.std(pulls) == pytest.approx(1, abs=3.5 / (2 * np.size(pulls)) ** 0.5)
    for mean, freedom in zip(np.mean(tests, axis=0), (5, 4), strict=True):
        assert mean == pytest.approx(freedom, abs=3.5 * chi2(freedom).std() / runs**0.5)


def test_regularisation_keeps_a_tilt_narrows_the_errors_and_leaves_the_chi_square(events):
    centres = (TRUTH[1:] + TRUTH[:-1]) / 2
    inside = events.take(events["pt_true"] < TRUTH[-1])

    def both(strengths):
        data = selected(inside, by_truth_bin(inside, strengths))
        samples = ({"top": response(inside, regularisation=size)} for size in (None, 0.02))
        return [topstat.unfold(topstat.build_model(each, data)).absolute for each in samples]

    plain, smooth = both(1.3 - centres / 600)
    assert smooth.values == pytest.approx(plain.values, rel=1e-3)
    assert (smooth.errors < 0.8 * plain.errors)[1:].all()
    plain, smooth = both(np.array([1, 1, 1.2, 1, 1]))
    assert smooth.values[2] < plain.values[2] - 3 * plain.errors[2]
    assert smooth.chi2().chi2 == pytest.approx(plain.chi2().chi2, rel=1e-3)


def test_two_variables_external_shifts_and_a_saved_model(events, tmp_path):
    truth = {"y_true": [-2, 0, 2], "pt_true": [0, 100, 200, 450]}
    bins = {"all": {"y": [-2, -1, 0, 1, 2], "pt": [0, 50, 100, 150, 200, 450]}}
    found = Response.fill(events, truth, bins, cuts={"all": "selected"})
    topstat.build_model({"top": found}, poi="mu_1").save(tmp_path / "model.json")
    model = topstat.load(tmp_path / "model.json")
    plain = topstat.unfold(model)
    counts = np.histogram2d(events["y_true"], events["pt_true"], [*truth.values()])[0]
    areas = np.outer([2, 2], [100, 100, 250])
    assert plain.absolute.values == pytest.approx((0.1 * counts / areas).ravel(), rel=1e-4)
    shifted = topstat.unfold(model, shifts={"lumi": {f"mu_{i + 1}": 0.1 for i in range(6)}})
    errors = np.hypot(plain.absolute.errors, 0.1 * plain.absolute.values)
    assert shifted.absolute.errors == pytest.approx(errors, rel=1e-3)
    assert shifted.absolute.upper - shifted.absolute.values == pytest.approx(errors, rel=0.01)
    assert shifted.normalised.errors == pytest.approx(plain.normalised.errors, rel=1e-3)
    for plot in (plain.plot, found.plot, found.plot_purity):
        assert plot(ax=Figure().add_subplot())


def test_too_few_reconstructed_bins_and_a_plain_model_are_refused(events):
    coarse = Response.fill(events, {"pt_true": TRUTH}, {"all": {"pt": [0, 100, 450]}})
    with pytest.raises(topstat.FitError, match="determine"):
        topstat.unfold(topstat.build_model({"top": coarse}))
    with pytest.raises(InputError, match="no truth bins"):
        topstat.unfold(topstat.build_model({"top": Sample(dict(coarse), "mu")}, poi="mu"))

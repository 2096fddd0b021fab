"""By default, few events give the exact Poisson results, and many give the formulae's."""

import json

import numpy as np
import pytest
from analytic import Falling, Peak, mixed_events, peak
from scipy import optimize, stats
from workspace_examples import counting_spec, normfactor, sample, workspace_spec

import topstat
from topstat import InputError, Mixture, Workspace


class SamePeak(Falling):
    def log_density(self, events):
        return peak(175).logpdf(events["x"])


def count(observed, signal, background):
    return Workspace(counting_spec([observed], [signal], [background])).model()


@pytest.mark.parametrize("background", [0.2, 3, 12, 40, 70, 150, 2000])
def test_a_counts_default_results_are_the_exact_ones(background):
    observed = int(background)
    tail = stats.poisson.cdf(observed, background)
    exact = optimize.brentq(
        lambda s: stats.poisson.cdf(observed, background + s) / tail - 0.05, 0, 500
    )
    limit = topstat.upper_limit(count(observed, 1, background))
    assert limit.method == ("toys" if background < 50 else "asymptotic")
    error = 4 * limit.observed_error if limit.toys else 0.035 * exact
    assert limit.observed == pytest.approx(exact, abs=error)
    observed = int(background + 3 * background**0.5 + 2)
    found = topstat.significance(count(observed, 2.4, background))
    sigmas = stats.norm.isf(stats.poisson.sf(observed - 1, background))
    error = 4 * found.observed.sigmas_error if found.toys else 0.06
    assert found.observed.sigmas == pytest.approx(sigmas, abs=error)


@pytest.mark.parametrize(("background", "observed"), [(10, 0), (20, 4), (30, 13)])
def test_a_deficit_has_its_exact_cls(background, observed):
    exact = np.divide(*stats.poisson.cdf(observed, [background + 3, background]))
    found = topstat.cls(count(observed, 3, background))
    assert found.observed == pytest.approx(exact, abs=4 * found.observed_error)
    assert found.observed_error < 0.01 * exact


def test_an_unbinned_deficit_has_its_exact_cls():
    """Signal and background have one shape, so only their count matters."""
    yields = {"signal": (3, None), "background": 20}
    model = Mixture(Peak(), SamePeak(), yields=yields, priors={"mass": 175}, poi="signal_yield")
    found = topstat.cls(model, mixed_events(np.random.default_rng(1), 4, 0), toys=2000)
    exact = np.divide(*stats.poisson.cdf(4, [23, 20]))
    assert found.observed == pytest.approx(exact, abs=4 * found.observed_error)


def test_feldman_cousins_reaches_a_zero_rate():
    model = count(0, 1, 3)
    model = model.with_parameters(model.parameters.with_bounds({"mu": (-5, 10)}))
    found = topstat.feldman_cousins(model, toys=2000)
    # Feldman and Cousins's table for no events and no background, moved down by 3.
    assert (found.lower, found.upper) == pytest.approx((-3, 1.29 - 3), abs=0.05)


def test_the_toys_errors_are_their_scatter_over_seeds():
    model, seeds = Workspace(counting_spec([4, 3], [2, 1.3], [0.6, 1.5])).model(), range(60)
    tests = [topstat.significance(model, toys=400, seed=seed).observed for seed in seeds]
    ratios = [topstat.cls(model, signal=3, toys=400, seed=seed) for seed in seeds]
    for pairs in (
        [(each.sigmas, each.sigmas_error) for each in tests],
        [(each.observed, each.observed_error) for each in ratios],
    ):
        values, errors = np.transpose(pairs)
        assert values.std(ddof=1) / errors.mean() == pytest.approx(1, abs=4 / (2 * 59) ** 0.5)


def test_a_sparse_control_region_calls_for_toys():
    channels = {
        "signal": ([900], sample("s", [500], normfactor()), sample("b", [200], normfactor("k"))),
        "control": ([2], sample("b", [1], normfactor("k"))),
    }
    assert topstat.significance(Workspace(workspace_spec(channels)).model()).method == "toys"


@pytest.mark.parametrize(("background", "method"), [(2, "toys"), (2000, "asymptotic")])
def test_an_unbinned_search_chooses_too(background, method):
    yields = {"signal": (5, None), "background": background}
    model = Mixture(Peak(), Falling(), yields=yields, priors={"mass": 175}, poi="signal_yield")
    data = mixed_events(np.random.default_rng(1), 4, background)
    assert topstat.significance(model, data).method == method


@pytest.mark.parametrize("command", ["limit", "cls", "significance", "gof"])
def test_commands_say_which_was_used(command, topstat_command, tmp_path):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(counting_spec([2, 0], [1, 2], [0.2, 0.3])))
    for options, method in (([], "toys"), (["--asymptotic"], "asymptotic")):
        assert (
            json.loads(topstat_command(command, path, "--json", *options).out)["method"] == method
        )
        assert method in topstat_command(command, path, *options).out
    assert topstat_command(command, path, "--asymptotic", "--toys", 100).status == 2


def test_toys_and_the_formulae_exclude_each_other():
    with pytest.raises(InputError, match="not both"):
        topstat.cls(count(1, 1, 1), toys=100, asymptotic=True)

import math

import numpy as np
import pytest
from analytic import Falling, Peak
from scipy import stats
from workspace_examples import counting_spec, histosys, modifier, normfactor, sample, workspace_spec

import topstat
from topstat import InputError, Mixture, Workspace

FIXED_MU = {"name": "mu", "fixed": True}


def test_a_fixed_factor_takes_no_degree_of_freedom():
    settings = [{"name": "k", "fixed": True}]
    spec = counting_spec(
        [55, 70, 70], [5, 10, 15], [50, 60, 70], normfactor("k"), settings=settings
    )
    model = Workspace(spec).model()
    model = model.with_parameters(model.parameters.with_bounds({"mu": (-5, 5)}))
    found = topstat.goodness_of_fit(model, toys=4000)
    data = np.array([55, 70, 70])
    rates = np.linspace(-2, 2, 40001)[:, None] * [5, 10, 15] + [50, 60, 70]
    deviance = (
        2 * (stats.poisson.logpmf(data, data) - stats.poisson.logpmf(data, rates)).sum(axis=1).min()
    )
    assert (found.degrees_of_freedom, found.deviance) == (2, pytest.approx(deviance, abs=1e-4))
    assert found.asymptotic_p_value == pytest.approx(math.exp(-deviance / 2), abs=1e-4)
    assert found.p_value == pytest.approx(found.asymptotic_p_value, abs=4 * found.p_value_error)


def test_toys_give_the_exact_p_value_of_sparse_bins():
    model = Workspace(counting_spec([3, 0], [0, 0], [0.7, 1.5], settings=[FIXED_MU])).model()
    counts = np.indices((25, 25)).reshape(2, -1).T
    chances = stats.poisson.pmf(counts, [0.7, 1.5]).prod(axis=1)
    ratios = chances / stats.poisson.pmf(counts, counts).prod(axis=1)
    exact = chances[ratios <= ratios[3 * 25]].sum()
    found = topstat.goodness_of_fit(model, toys=20_000)
    assert found.p_value == pytest.approx(exact, abs=4 * found.p_value_error)
    assert found.p_value_error == pytest.approx(math.sqrt(exact * (1 - exact) / 20_000), rel=0.1)
    by_default = topstat.goodness_of_fit(model)
    assert by_default.method == "toys"
    assert by_default.p_value == pytest.approx(exact, abs=4 * by_default.p_value_error)
    assert abs(topstat.goodness_of_fit(model, asymptotic=True).p_value / exact - 1) > 0.2


def test_a_toy_is_judged_with_its_own_auxiliary_data():
    shape = histosys("shape", [900, 1000], [1100, 1000])
    model = Workspace(counting_spec([1000, 1100], [0, 100], [1000, 1000], shape)).model()
    shifted = model.asimov(model.parameters.values({"shape": 2.0}))
    assert topstat.goodness_of_fit(model, shifted).deviance == pytest.approx(0, abs=1e-4)


def test_empty_bins_and_their_fixed_parameters_change_nothing():
    def tested(padding):
        stat = modifier("staterror", "stat", [20, 20, 20, *padding])
        bins = [560, 480, 640], [50, 100, 150], [500, 450, 400]
        spec = counting_spec(*([*counts, *padding] for counts in bins), stat)
        return topstat.goodness_of_fit(Workspace(spec).model(), toys=4000)

    plain, padded = tested([]), tested([0, 0, 0])
    assert padded.degrees_of_freedom == plain.degrees_of_freedom == 2
    assert padded.deviance == pytest.approx(plain.deviance, abs=1e-4)
    assert padded.p_value == pytest.approx(plain.asymptotic_p_value, abs=4 * padded.p_value_error)


def test_degenerate_parameters_count_once_in_a_model_without_a_poi():
    twins = [sample(name, [20, 50, 30], normfactor(name)) for name in ("a", "b")]
    model = Workspace(workspace_spec({"region": ([45, 100, 50], *twins)})).model()
    found = topstat.goodness_of_fit(model, toys=2000)
    assert (found.degrees_of_freedom, found.toys.failed) == (2, 0)
    assert found.p_value == pytest.approx(found.asymptotic_p_value, abs=4 * found.p_value_error)


def test_without_a_degree_of_freedom_there_is_no_p_value():
    found = topstat.goodness_of_fit(Workspace(counting_spec([20], [10], [5])).model())
    assert found.to_dict()["p_value"] is None


def test_an_unbinned_model_is_refused():
    with pytest.raises(InputError, match="needs bins"):
        topstat.goodness_of_fit(Mixture(Peak(), Falling(), background_fraction=0.4))

"""A stretched parameter's constraint counts in −2 ln L, and nowhere else."""

import numpy as np
import pyhf
import pytest
from workspace_examples import histosys, normfactor, normsys, sample

import topstat

NAME, BINS = "m_minus_175_over_1000", 6


@pytest.fixture(scope="module")
def workspace():
    nominal, slope = np.full(BINS, 1000.0), 1000 * np.linspace(-10, 10, BINS)
    modifiers = histosys(NAME, nominal - slope, nominal + slope), normfactor("norm")
    signal = sample("signal", nominal, *modifiers, normsys("rate", 0.9, 1.1))
    config = {"poi": NAME, "parameters": [{"name": NAME, "inits": [0], "bounds": [[-0.05, 0.05]]}]}
    spec = {
        "version": "1.0.0",
        "channels": [{"name": "c", "samples": [signal]}],
        "observations": [{"name": "c", "data": [960, 1030, 950, 1040, 990, 1060]}],
        "measurements": [{"name": "fit", "config": config}],
    }
    return topstat.Workspace(spec)


def test_the_likelihood_keeps_pyhfs_value(workspace):
    stock = pyhf.Workspace(workspace.spec)
    result, pdf = topstat.fit(workspace.model()), stock.model()
    assert result.twice_nll == pytest.approx(-2 * pdf.logpdf(result.values, stock.data(pdf))[0])


def test_it_costs_a_degree_of_freedom_in_toys_too(workspace):
    result = topstat.goodness_of_fit(workspace.model(), toys=2000, seed=1, workers=1)
    assert result.degrees_of_freedom == BINS - 2
    assert result.p_value == pytest.approx(result.asymptotic_p_value, abs=3 * result.p_value_error)


def test_it_adds_nothing_to_the_errors_before_the_fit(workspace):
    before = topstat.yields(workspace.model(), prefit=True)
    assert before["c"].total.bin_errors == pytest.approx(np.full(BINS, 100))


def test_it_has_no_pull_and_is_no_systematic(workspace):
    model = workspace.model(poi="norm")
    assert np.isnan(model.centres(model.observed())[model.parameters.index(NAME)])
    assert np.isnan(model.prefit()[1][model.parameters.index(NAME)])
    assert topstat.breakdown(model).systematic.parameters == ("rate",)

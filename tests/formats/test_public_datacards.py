"""Public datacards against Combine's own results."""

import json

import numpy as np
import pytest

import topstat
from topstat.fitting.batch import fit_batch
from topstat.model.evaluator import Evaluator

NEGATIVE_BIN = "cat23001/datacard-2-template-analysis.txt"
TWO_BASINS = "made_here/lnU_param_threshold.txt"
NO_INTERVAL = "htt_mssm/200/combined.txt"
CARDS = [
    "cat23001/datacard-1-counting-experiment.txt",
    NEGATIVE_BIN,
    "cat23001/datacard-4-abcd.txt",
    "cat23001/datacard-5-multi-signal.txt",
    "cms_ttgamma/cms-ttg-1l.txt",
    "counting/myanalysis.dc.txt",
    "counting/realistic-multi-channel.txt",
    "counting/test-edit.txt",
    NO_INTERVAL,
    "htt_mssm/common/template-analysis_shapeInterp.txt",
    "htt_mssm/common/template-analysis_shapeNInterp.txt",
    "longexercise/datacard_part3.txt",
    TWO_BASINS,
    "ttbar_opendata/templ_datacard_largeYields.txt",
    "unfolding/combined_ratesOnly.txt",
]


def opened(public_data, name, **options):
    folder = public_data / "datacards"
    points, reference = (
        json.loads((folder / file).read_text())[name] for file in ("points.json", "reference.json")
    )
    options = options or {"bounds": {"r": points["r_range"]}}
    return topstat.load(folder / name, mass=points["mass"], **options), points, reference


@pytest.mark.parametrize("name", CARDS)
def test_yields_and_likelihood(public_data, name):
    model, points, _ = opened(public_data, name)
    parameters, at = model.parameters, Evaluator(model, model.observed())
    assert np.count_nonzero(~parameters.fixed) == points["parameters"]["free"]
    for point in [points["start"], *points["points"]]:
        x = parameters.values(point.get("values", {}))
        yields = {c: model.expected(x)[bins].sum() for c, bins in model.channels.items()}
        assert yields == pytest.approx(point["yields"], rel=1e-5)
        rise = at.value(x) - at.value(parameters.start)
        assert rise == pytest.approx(point.get("twice_delta_nll", 0), abs=0.05)


@pytest.mark.parametrize("name", CARDS)
def test_best_fit_and_interval(public_data, name):
    model, points, reference = opened(public_data, name)
    fits, theirs = fit_batch(model, model.observed(), thorough=True), reference["fit"]["r"]
    best = fits.values[0, model.parameters.poi_index]
    error = max(best - fits.lower[0], fits.upper[0] - best)
    ends = theirs["best"] + np.array([theirs["minus"], 0, theirs["plus"]])
    misses = np.abs([fits.lower[0], best, fits.upper[0]] - ends) / error
    fall = fits.twice_nll[0] - Evaluator(model, model.observed()).value(model.parameters.start)
    their_fall = points["profile"]["best_fit"]["twice_nll_minus_start"]
    if name == NEGATIVE_BIN:
        # Combine gets lower by expecting fewer than no events in an empty bin.
        assert model.expected({"r": theirs["best"]})[: model.bins].min() < 0 < fall - their_fall
        assert model.expected(fits.values[0])[: model.bins].min() > -1e-6
        return
    assert fall == pytest.approx(their_fall, abs=2e-3)
    if name == TWO_BASINS:
        # At Combine's lower end the profile has risen by less than 1, in its own best scan too.
        assert points["profile"]["scan"][1]["twice_delta_nll"] < 0.95
        assert fits.lower[0] < ends[0]
        misses = misses[1:]
    # Combine's search for the ends failed on one card.
    assert (misses[1] if name == NO_INTERVAL else misses.max()) < 0.02


@pytest.mark.parametrize("name", CARDS)
def test_limits_and_significance(public_data, name):
    model, _, reference = opened(public_data, name, poi="r")
    limit, theirs = topstat.upper_limit(model, asymptotic=True), reference["limit"]
    assert limit.observed == pytest.approx(theirs["Observed Limit"], rel=0.02)
    if name == TWO_BASINS:
        # Combine's fits to the Asimov data stay in one basin, and the other is lower.
        one_basin, _, _ = opened(public_data, name, bounds={"sf_z": (0.5, 1)})
        both, limit = limit, topstat.upper_limit(one_basin, asymptotic=True)
        assert both.expected[-1] > 1.05 * limit.expected[-1]
    # Combine's bands are at round percentages, and topstat's at whole σ.
    shifts = [-1.959964, -0.994458, 0, 0.994458, 1.959964]
    expected = np.polyval(np.polyfit(range(-2, 3), limit.expected, 4), shifts)
    wanted = [theirs[f"Expected {share:.1f}%"] for share in (2.5, 16, 50, 84, 97.5)]
    assert expected == pytest.approx(wanted, rel=0.02)
    sigmas = topstat.significance(model, asymptotic=True).observed.sigmas
    assert sigmas == pytest.approx(reference["significance"]["observed"], rel=0.02, abs=1e-3)


def test_two_signals(public_data):
    signals = {"ggH*": "r_ggH", "qqH*": "r_qqH"}
    model, _, reference = opened(public_data, CARDS[3], signals=signals)
    fitted = topstat.fit(model).to_dict()
    for name in signals.values():
        theirs = reference["multi_signal"][name]
        ends = theirs["best"] + np.array([theirs["minus"], theirs["plus"]])
        assert fitted["intervals"][name] == pytest.approx(ends, abs=0.02 * theirs["plus"])


def test_a_parametric_card_is_refused(public_data):
    with pytest.raises(topstat.InputError, match=r"line 5: 'w:data_obs' is in a RooWorkspace"):
        topstat.load(public_data / "datacards/cat23001/datacard-3-parametric-analysis.txt")

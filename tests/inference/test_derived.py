"""Formulas as parameters of interest, against scipy's constrained minima of a plain likelihood."""

import json
from functools import cache

import numpy as np
import pyhf
import pytest
import three_strengths as three
from iminuit import Minuit
from three_strengths import FORMULAS, FUNCTIONS, NAMES, build, chi2, ends, minimum, rise

import topstat
from topstat import InputError, Parameter
from topstat.blinding import hidden_offsets

ALL = ["a", "b", "c", *FORMULAS]


@cache
def whole():
    return build(ALL, formulas=FORMULAS)


def alone(name, **arguments):
    return build(name, formulas={name: FORMULAS[name]}, **arguments)


def best_of(result):
    return [result[name].value for name in NAMES]


@pytest.mark.parametrize("name", FORMULAS)
def test_the_interval_is_that_of_a_constrained_minimisation(name):
    result = topstat.fit(whole())
    error = result[name].error
    found = result[name].value, *result.intervals[name]
    assert found == pytest.approx(ends(FUNCTIONS[name], error), abs=1e-3 * error)
    own = topstat.interval(alone(name))[name]
    assert (own.value, own.lower, own.upper) == pytest.approx(found, abs=1e-3 * error)


def test_nothing_else_changes():
    plain, derived = build(), whole()
    assert best_of(topstat.fit(derived)) == pytest.approx(best_of(topstat.fit(plain)), abs=1e-9)
    assert topstat.goodness_of_fit(derived).to_dict() == topstat.goodness_of_fit(plain).to_dict()
    assert str(topstat.yields(derived)) == str(topstat.yields(plain))
    assert derived.without_derived().parameters.names == plain.parameters.names
    again = plain.with_derived(FORMULAS)
    assert topstat.fit(again).to_dict() == topstat.fit(derived).to_dict()


def test_a_fraction_that_a_sample_uses_is_that_of_the_other_parametrisation():
    own = {"parameters": {"a": Parameter(1, (0, 3)), "b": Parameter(1, (0, 3))}}
    derived = topstat.fit(build(["a", "b", "c"], formulas={"c": "3 - a - b"}, **own))
    own = {"parameters": {"c": Parameter(1, (0, 3)), "b": Parameter(1, (0, 3))}}
    direct = topstat.fit(build(["c"], formulas={"a": "3 - c - b"}, **own))
    error = direct["c"].error
    assert derived["c"].error == pytest.approx(error, rel=1e-3)
    assert derived.intervals["c"] == pytest.approx(direct.interval, abs=1e-3 * error)


def test_only_a_factor_that_bends_the_yields_is_searched():
    own = {"parameters": {"a": Parameter(0.5, (0, 3)), "b": Parameter(1, (0, 3))}}
    assert not whole().search_ceilings().any()
    assert not build(formulas={"c": "3 - a - b"}, **own).search_ceilings().any()
    assert build(formulas={"c": "3 - a * a - b"}, **own).search_ceilings().any()
    squared = build(factors=["a", "b", ("a", "c")], formulas={"c": "3 - a"}, **own)
    assert squared.search_ceilings()[squared.parameters.index("a")]


def test_the_command_line_derives_and_chooses(topstat_command, tmp_path):
    build().save(tmp_path / "model.json")
    outcome = topstat_command("fit", "model.json", "--derive", "r = a / b", "--poi", "r", "--json")
    found = json.loads(outcome.out)["intervals"]
    assert found == {"r": pytest.approx(topstat.fit(alone("ratio")).interval)}


def test_scans_follow_the_constrained_minima():
    values = [0.7, 1.2, 1.6, 3.0]
    found = topstat.scan(whole(), parameter="ratio", values=values)
    assert found.rises == pytest.approx([rise(FUNCTIONS["ratio"], v) for v in values], abs=1e-3)
    grid = topstat.scan_2d(whole(), x="ratio", y="share", points=3)
    held = [lambda x: x[0] / x[1] - grid.x[0], lambda x: x[2] / sum(x[:3]) - grid.y[0]]
    assert grid.rises[0, 0] == pytest.approx(minimum(chi2, *held)[1] - minimum()[1], abs=2e-3)


def test_normalised_bins_have_the_singular_covariance_that_their_strengths_give():
    formulas = {"total": "a + b + c"} | {f"n_{n}": f"{n} / total" for n in "abc"}
    model = build(["n_a", "n_b", "n_c"], formulas=formulas)
    found, result = topstat.correlations(model), topstat.fit(model)
    strengths, bins = (
        found.covariance[np.ix_(*[[found.names.index(form.format(n)) for n in "abc"]] * 2)]
        for form in ("{}", "n_{}")
    )
    x = np.array(best_of(result)[:3])
    slopes = np.eye(3) / x.sum() - x[:, None] / x.sum() ** 2
    assert bins == pytest.approx(slopes @ strengths @ slopes.T, rel=1e-4)
    assert np.abs(bins.sum(axis=0)).max() < 1e-12 * bins.max()
    assert result["n_a"].error == pytest.approx(bins[0, 0] ** 0.5, rel=1e-3)


def test_impacts_and_breakdown_are_those_of_the_other_parametrisation():
    own = {"formulas": {"a": "ratio * b"}, "parameters": {"ratio": Parameter(1, (0, 9))}}
    models = alone("ratio"), build("ratio", **own)
    first, second = (topstat.ranking(each)["rate"].shifts for each in models)
    assert first == pytest.approx(second, abs=2e-4)
    first, second = (topstat.breakdown(each) for each in models)
    for part in ("systematic", "statistical", "total"):
        sizes = [[*vars(getattr(each, part)).values()][:3] for each in (first, second)]
        assert sizes[0] == pytest.approx(sizes[1], abs=3e-3)
    assert "share" not in topstat.ranking(whole()).impacts


@pytest.mark.parametrize("given", [Parameter(0.9, fixed=True), Parameter(bounds=(0.2, 0.9))])
def test_a_fixed_or_bounded_quantity_restricts_the_fit(given):
    model = build(formulas={"ratio": "a / b"}, parameters={"ratio": given})
    result, tied = topstat.fit(model), topstat.fit(build(["b", "c"], formulas={"a": "0.9 * b"}))
    assert result.valid
    assert result["ratio"].value == 0.9
    assert result.twice_nll == pytest.approx(tied.twice_nll, abs=1e-4)
    assert result.intervals["b"] == pytest.approx(tied.intervals["b"], abs=2e-4)
    assert result["b"].error == pytest.approx(tied["b"].error, rel=3e-3)
    found = topstat.correlations(model)
    assert found.errors[found.names.index("b")] == pytest.approx(tied["b"].error, rel=3e-3)
    assert found["a", "b"] == pytest.approx(1, abs=1e-6)
    assert topstat.goodness_of_fit(model, asymptotic=True).degrees_of_freedom == 2 + bool(
        given.fixed
    )


def test_an_interval_ends_where_the_formula_can_go_no_further():
    counts = three.SIGNALS[:2].sum(axis=0) + 0.03 * three.SIGNALS[2] + three.BACKGROUND
    result = topstat.fit(alone("share", counts=counts))
    assert result.valid
    assert result.interval_at_bound
    assert result.interval[0] == pytest.approx(0, abs=1e-3 * result["share"].error)


def test_a_quantity_whose_slopes_vanish_has_its_interval():
    counts = np.array([1, -0.03, 1]) @ three.SIGNALS + three.BACKGROUND
    own = {"formulas": {"a": "product / b**2"}, "parameters": {"product": Parameter(1, (0, 9))}}
    result, direct = topstat.fit(alone("product", counts=counts)), build("product", counts, **own)
    assert result["b"].at_bound
    assert result["product"].at_bound
    end = direct.with_parameters(direct.parameters.with_fixed({"product": result.interval[1]}))
    assert topstat.fit(end).twice_nll - result.twice_nll == pytest.approx(1, abs=0.02)


def test_a_ratio_whose_denominator_may_vanish_has_no_upper_end():
    counts = np.array([1, 0.05, 1]) @ three.SIGNALS + three.BACKGROUND
    result = topstat.fit(alone("ratio", counts=counts))
    assert result.interval_at_bound
    assert result.interval[1] >= 1e12


def test_a_ratio_to_nothing_fails_by_name():
    result = topstat.fit(alone("ratio", counts=np.array([200.0, 90, 40, 90, 130])))
    assert not result.valid
    assert "ratio" in result.reason


def test_weighted_data_widen_its_error_as_they_do_any_other():
    plain, weighted = (
        alone("ratio"),
        alone("ratio", counts=4 * three.COUNTS, variances=16 * three.COUNTS),
    )
    own = {"formulas": {"a": "ratio * b"}, "parameters": {"ratio": Parameter(1, (0, 9))}}
    direct = topstat.fit(build("ratio", 4 * three.COUNTS, variances=16 * three.COUNTS, **own))
    result = topstat.fit(weighted)
    assert result.interval == pytest.approx(direct.interval, abs=2e-3 * direct["ratio"].error)
    assert result["ratio"].error == pytest.approx(direct["ratio"].error, rel=2e-3)
    for model in (plain, weighted):
        minuit = Minuit(model.cost(), **model.start).migrad().minos("ratio")
        result, found = topstat.fit(model), minuit.merrors["ratio"]
        errors = np.subtract(result.interval, result["ratio"].value)
        assert [found.lower, found.upper] == pytest.approx(errors, rel=0.02)
        assert minuit.ndof == 2


def test_a_limit_is_that_of_the_other_parametrisation():
    own = {"formulas": {"a": "ratio * b"}, "parameters": {"ratio": Parameter(1, (0, 20))}}
    models = alone("ratio"), build("ratio", **own)
    first, second = (topstat.upper_limit(each, asymptotic=True).observed for each in models)
    assert first == pytest.approx(second, rel=2e-3)


def test_its_truth_follows_from_the_others():
    sources = [topstat.OwnModel({"a": a}) for a in (0.8, 1.0, 1.3)]
    summary = topstat.ensemble(alone("ratio"), sources, toys=1500, workers=1).summary
    assert [point.truth for point in summary.points] == [0.8, 1.0, 1.3]
    slope = summary.calibration.slope
    assert abs(slope.value - 1) < 4 * slope.error
    assert all(abs(p.coverage.value - 0.683) < 4 * p.coverage.error for p in summary.points)
    other = topstat.OtherModel(build(), {"b": 2.0})
    assert topstat.ensemble(alone("ratio"), other, toys=4).summary.points[0].truth == 0.5
    with pytest.raises(InputError, match="ratio is derived from a, b"):
        topstat.ensemble(alone("ratio"), topstat.OwnModel({"ratio": 2.0}))


def test_it_is_saved_and_chosen_when_loading(tmp_path):
    whole().save(path := tmp_path / "model.json")
    assert topstat.fit(topstat.load(path)).to_dict() == topstat.fit(whole()).to_dict()
    assert topstat.load(path, poi="a").parameters.names == build().parameters.names
    model = topstat.load(path, poi="difference", derive={"difference": "a - b"}, fix={"sum": 3})
    model.save(path)
    result = topstat.fit(topstat.load(path))
    best = minimum(chi2, lambda x: sum(x[:3]) - 3)[0]
    assert result["difference"].value == pytest.approx(best[0] - best[1], abs=1e-4)
    with pytest.raises(InputError, match="has a b already"):
        topstat.load(path, derive={"b": "a"})
    with pytest.raises(InputError, match="not declared"):
        topstat.load(path, derive={"x": "a / d"})


@pytest.mark.parametrize("to", ["pyhf", "hs3", "datacard"])
def test_other_tools_get_the_model_without_it(tmp_path, to):
    out = tmp_path / ("card.txt" if to == "datacard" else "model.json")
    done = topstat.convert(alone("ratio"), to, out)
    assert done.left_out == ["ratio"]
    assert "ratio" not in out.read_text()
    if to == "pyhf":
        assert pyhf.Workspace(json.loads(out.read_text())).model().config.poi_name == "a"
    bounded = alone("ratio", parameters={"ratio": Parameter(bounds=(0, 2))})
    with pytest.raises(InputError, match="cannot hold"):
        topstat.convert(bounded, to, tmp_path / f"other{out.suffix}")


def test_a_quantity_and_its_inputs_are_blind_together():
    with pytest.raises(InputError, match="true a, b would give the blind ratio away"):
        topstat.fit(alone("ratio"), blind=True)
    with pytest.raises(InputError, match="true twice would give the blind a away"):
        topstat.fit(build().with_derived({"twice": "2 * a"}, poi=False), blind=True)
    offsets = [hidden_offsets(build().with_derived({"x": f"{n} * a"})) for n in (200, 300)]
    assert offsets[0]["a"] == hidden_offsets(build())["a"]
    assert offsets[0]["x"] != offsets[1]["x"]
    assert abs(offsets[0]["x"]) > 2000
    blind, plain = topstat.fit(whole(), blind=True), topstat.fit(whole())
    assert all(abs(blind[name].value - plain[name].value) > 1 for name in ALL)

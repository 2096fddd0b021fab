"""Combinations, against the unsplit analysis, stock pyhf, Combine and closed forms."""

import json
from dataclasses import replace
from pathlib import Path

import analytic
import numpy as np
import pyhf
import pytest
import same_event_models
from combined_inputs import (
    assert_same,
    channel,
    counting,
    cross_section,
    mass_model,
    result,
    stock_fit,
)
from iminuit import Minuit
from random_cards import random_card
from scipy.stats import chi2
from workspace_examples import LUMI, modifier, normfactor, normsys, sample

import topstat
from topstat.formats.pyhf.shifted import SHIFTED
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.histograms.shifting import with_exact_shifts
from topstat.model.binned.specification import Declaration
from topstat.model.evaluator import Evaluator

CARD = """imax 1
jmax 1
kmax 2
bin counted
observation 1260
bin counted counted
process top other
process 0 1
rate 700 500
rate_of_card lnN - 0.7/1.1
jes lnN 0.93/1.02 -
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def joined(*models, **options):
    return topstat.combine(dict(zip("abc", models, strict=False)), **{"test": False} | options)


def assert_is_the_sum(combination, inputs, constraints, names=({}, {})):
    """−2 ln L changes as the inputs' do together, less the `constraints` that both count."""
    model, rng = combination.model, np.random.default_rng(0)
    own, differences = model.parameters, []
    for _ in range(5):
        moved = (own.start + own.scale * rng.uniform(-0.2, 0.2, len(own))).clip(
            own.lower, own.upper
        )
        point = dict(zip(own.names, moved, strict=True))
        total = -constraints(point)
        for each, renamed in zip(inputs, names, strict=True):
            values = [point[renamed.get(name, name)] for name in each.parameters.names]
            total += Evaluator(each, each.observed()).value(values)
        differences.append(total - Evaluator(model, model.observed()).value(moved))
    assert np.ptp(differences) < 1e-6


@pytest.mark.parametrize("form", ["pyhf", "hs3", "datacard", "topstat"])
def test_a_split_cross_section_gives_the_unsplit_result(form):
    channels = {"ee": channel(1, lopsided=0.6), "mm": channel(2, lopsided=1.3)}
    whole = cross_section(channels)
    cross_section({"ee": channels["ee"]}).save("ee.json")
    other = cross_section({"mm": channels["mm"]})
    done = topstat.convert(other, form, "mm.txt" if form == "datacard" else "mm.json")
    # A datacard holds the luminosity as a pull.
    rules = {"correlations": {"lumi": 1}} if form == "datacard" else {}
    both = topstat.combine(["ee.json", done.files[0]], "both.json", rules=rules, test=False)
    assert {"mu", "k", "jes", "rate"} <= both.shared.keys()
    assert_same(
        result(topstat.load("both.json")), result(whole.model()), 0.005 + done.largest_change
    )


def test_workspaces_give_the_workspace_that_pyhf_would():
    inputs = [cross_section({name: channel(i)}) for i, name in enumerate(("ee", "mm"))]
    assert joined(*inputs, out="ours.json").conversion.exact
    theirs = pyhf.Workspace.combine(*(pyhf.Workspace(each.spec) for each in inputs), join="outer")
    Path("theirs.json").write_text(json.dumps(theirs))
    assert_same(stock_fit("ours.json"), stock_fit("theirs.json"))


def test_a_split_mass_gives_the_unsplit_result():
    whole, halves = mass_model(("ee", "mm")), [mass_model((each,)) for each in ("ee", "mm")]
    assert_same(result(joined(*halves, rules={"share": "ttbar_norm"}).model), result(whole), 0.02)
    assert joined(*halves).separated["ttbar_norm"].names == {
        "a": "a_ttbar_norm",
        "b": "b_ttbar_norm",
    }


@pytest.mark.parametrize("second", ["workspace", "without its bins file", "morph"])
def test_stock_pyhf_fits_one_mass(second):
    first, other = mass_model(("ee",)), mass_model(("mm",), reference=175)
    first.to_workspace().save("ee.json")
    (other if second == "morph" else other.to_workspace()).save("mm.json")
    if second == "without its bins file":
        Path("mm.bins.json").unlink()
    both = topstat.combine(["ee.json", "mm.json"], "both.json", to="pyhf", test=False)
    *found, names = stock_fit("both.json")
    assert len([name for name in names if name.startswith("mass")]) == 1
    assert_same(found, result(both.model), 0.05)
    # Each export may differ from its model by 0.15σ.
    assert_same(found, result(joined(first, other).model), 0.15)


def test_two_stretches_keep_each_likelihood_exactly():
    inputs = [mass_model((c,), x).to_workspace().model() for c, x in (("ee", 170), ("mm", 175))]
    stretches = [each.specification.declared("mass") for each in inputs]
    assert stretches[0].origin != stretches[1].origin

    def constraints(at):
        placeholders = sum(((at["mass"] - own.origin) / own.unit) ** 2 for own in stretches)
        return at["jes"] ** 2 + at["rate"] ** 2 + placeholders

    names = [{"ttbar_norm": f"{label}_ttbar_norm"} for label in "ab"]
    assert_is_the_sum(joined(*inputs), inputs, constraints, names)


def test_the_exports_of_mixtures_keep_their_own_amounts():
    rng, inputs = np.random.default_rng(3), []
    for width, reference in ((25.0, 170), (20.0, 178)):
        mixture = topstat.Mixture(
            analytic.Peak(width), analytic.Falling(), background_fraction=(0.25, 0.05)
        )
        events = {
            "x": np.append(
                analytic.peak(175, width).rvs(900, rng), analytic.falling().rvs(300, rng)
            )
        }
        inputs.append(mixture.to_workspace(events, reference=reference))
    both = joined(*inputs, out="both.json")
    assert list(both.shared) == ["mass"]
    values, errors = np.transpose([result(each.model()) for each in inputs])
    mean = np.average(values, weights=errors**-2), np.sum(errors**-2) ** -0.5
    assert_same(stock_fit("both.json"), mean, 0.05)
    # A combination's own names are still known as such.
    again = topstat.load("both.json").as_set()
    moved = replace(again, channels=[replace(c, observed=c.observed + 1) for c in again.channels])
    assert list(joined(HistogramModel(again), HistogramModel(moved)).shared) == ["mass"]


def test_other_units_are_refused_until_a_rule_gives_them():
    first, in_mev = mass_model(("ee",)), mass_model(("mm",), unit=1000.0)
    with pytest.raises(topstat.InputError, match=r"no common value of mass.*scale"):
        joined(first, in_mev)
    both = joined(first, in_mev, rules={"models": {"b": {"scale": {"mass": 0.001}}}})
    assert_same(result(both.model), result(joined(first, mass_model(("mm",))).model), 0.02)


def test_a_strength_on_another_reference_is_scaled():
    rules = {"models": {"b": {"scale": {"mu": 2}}}}
    joined(counting("x", 400, 500), counting("y", 500, 1000), rules=rules, out="both.json")
    assert_same(stock_fit("both.json"), (0.9, 0.03), 0.01)


def test_bounds_are_the_intersection():
    inputs = [
        cross_section({name: channel(i)}, settings=[LUMI, {"name": "k", "bounds": [bounds]}])
        for i, (name, bounds) in enumerate({"ee": [0.5, 3], "mm": [0, 2]}.items())
    ]
    own = joined(*inputs, cross_section({"em": channel(2)})).model.parameters
    assert own.limits[:, own.index("k")].tolist() == [0.5, 2]


def test_channels_and_statistics_of_one_name_stay_apart():
    errors = modifier("shapesys", "errors", [9.0] * 4)
    first = channel(1, errors)
    second = ([x + 20 for x in first[0]], *first[1:])
    inputs = [cross_section({"sr": each}).model() for each in (first, second)]
    both = joined(*inputs)
    assert list(both.model.channels) == ["a_sr", "b_sr"]
    names = [
        {f"{n}[{i}]": f"{n}_{label}[{i}]" for n in ("errors", "staterror_1") for i in range(4)}
        for label in "ab"
    ]

    def constraints(at):
        return at["jes"] ** 2 + at["rate"] ** 2 + ((at["lumi"] - 1) / 0.03) ** 2

    assert_is_the_sum(both, inputs, constraints, names)


def test_a_card_keeps_its_own_interpolation():
    Path("card.txt").write_text(CARD)
    inputs = [cross_section({"ee": channel(1, normsys("x", 0.7, 1.1), lopsided=0.3)}).model()]
    inputs.append(topstat.load("card.txt"))
    for order in (1, -1):
        both = joined(*inputs[::order])
        assert "taken to be mu" in both.notes[0]
        assert "as formulas" in both.notes[1]
        assert_is_the_sum(both, inputs, lambda at: at["jes"] ** 2, [{}, {"r": "mu"}])
    joined(*inputs, out="both.json", to="pyhf")
    assert_same(stock_fit("both.json"), result(both.model), 0.05)
    assert joined(*inputs, poi=["mu", "r"]).model.parameters.pois == ("mu", "r")


def test_formulas_are_shared_only_if_they_are_the_same():
    def model(name, formula):
        source = counting(name, 100, 100).specification()
        (own,) = source.channels
        templates = [replace(own.templates[0], factors=["f", "g"])]
        return HistogramModel(
            replace(
                source,
                channels=[replace(own, templates=templates)],
                formulas={"f": formula, "g": "1 + 0 * f", "unused": "2"},
            )
        )

    both = joined(model("x", "mu"), model("y", "mu**2"), model("z", "mu")).model
    assert both.expected({"mu": 3}).tolist() == pytest.approx([300, 900, 300])


def with_formula(name, seen, own, pois=("mu",), formula="800 * mu"):
    source = counting(name, seen, 10_000).specification()
    changes = {"formulas": {"xs": formula}, "parameters": {"xs": own}, "pois": pois}
    return HistogramModel(replace(source, **changes))


def test_a_derived_quantity_is_carried_along():
    inputs = [with_formula(n, x, Declaration(), ("xs",)) for n, x in (("x", 9900), ("y", 10_100))]
    both = joined(*inputs, out="both.json", test=True)
    assert_same(result(topstat.load("both.json"), "xs"), (800, 800 / 20_000**0.5))
    assert both.agreements["mu"].chi2 == pytest.approx(2, rel=0.001)
    with pytest.raises(topstat.InputError, match="b defines xs by a formula"):
        joined(inputs[0], with_formula("y", 10_100, Declaration(), ("xs",), "700 * mu"))


@pytest.mark.parametrize("penalty", [False, True])
def test_a_constraint_on_a_formula_counts_once(penalty):
    own = Declaration(measured=824.0, error=8.0, penalty=penalty)
    both = joined(with_formula("x", 9900, own), with_formula("y", 10_100, own), test=True)
    assert topstat.fit(both.model)["mu"].value == pytest.approx(1.01, abs=1e-4)
    assert "xs constrains it" in both.agreements["mu"].warning
    with pytest.raises(topstat.InputError, match=r"different penalties|824 ± 8 in a"):
        joined(with_formula("x", 9900, own), with_formula("y", 10_100, replace(own, error=4.0)))


@pytest.mark.parametrize("rho", [-0.5, 0, 0.6, 1])
def test_the_gaussian_limit_is_the_average(rho):
    """Errors of 0.1% are Gaussian to 0.1% of themselves."""
    seen, sizes = {"a": 1_002_000, "b": 1_999_000}, {"a": 0.001, "b": 0.002}
    expected = {"a": 1e6, "b": 2e6}
    inputs = [counting(n, seen[n], expected[n], jes=1 + sizes[n], lumi=1.0005) for n in "ab"]
    both = joined(
        *inputs, rules={"correlations": {"jes": rho}}, test=True, unblind=True, out="x.json"
    )
    measurements = {
        n: {
            "value": seen[n] / expected[n],
            "errors": {"stat": seen[n] ** 0.5 / expected[n], "jes": sizes[n], "lumi": 0.0005},
        }
        for n in "ab"
    }
    mean = topstat.average({"measurements": measurements, "correlations": {"jes": rho, "lumi": 1}})
    for model in (both.model, topstat.load("x.json")):
        assert_same(result(model), (mean.value, mean.error), 0.01)
    agreement = both.agreements["mu"]
    assert both.conversion.to == "pyhf"
    assert agreement.chi2 == pytest.approx(mean.chi2, rel=0.01)
    assert agreement.p_value == pytest.approx(chi2.sf(agreement.chi2, 1))
    for label, own in mean.measurements.items():
        found = agreement.inputs[label]
        assert_same((found.value, found.error), (own.value, own.error), 0.01)


def test_a_partial_correlation_is_a_joint_constraint():
    inputs = [cross_section({n: channel(i, lopsided=0.8)}).model() for i, n in enumerate("xyz")]
    matrix = np.array([[1, 0.7, 0.2], [0.7, 1, -0.3], [0.2, -0.3, 1]])
    apart = joined(*inputs, rules={"separate": ["jes"]}).model
    cost, own = apart.cost(), apart.parameters
    places, extra = [own.index(f"jes_{x}") for x in "abc"], np.linalg.inv(matrix) - np.eye(3)
    minuit = Minuit(lambda x: cost(*x) + x[places] @ extra @ x[places], own.start)
    minuit.errors, minuit.tol = 0.01, 1e-3
    ends = minuit.migrad().minos(own.poi_index).merrors[0]
    wanted = minuit.values[own.poi_index], (ends.upper - ends.lower) / 2
    both = joined(*inputs, rules={"correlations": {"jes": matrix.tolist()}}, out="both.json")
    assert_same(result(both.model), wanted)
    assert_same(stock_fit("both.json"), wanted, 0.05)


def test_a_partly_correlated_scale_moves_a_morph():
    inputs, rules = [mass_model((each,)) for each in ("ee", "mm")], {"correlations": {"jes": 0.5}}
    both = joined(*inputs, rules=rules, out="both.json", to="pyhf")
    shared, apart = (result(joined(*inputs, rules=x).model)[1] for x in ({}, {"separate": "jes"}))
    assert result(both.model)[1] ** 2 == pytest.approx((shared**2 + apart**2) / 2, rel=0.01)
    assert_same(stock_fit("both.json"), result(both.model), 0.05)


def test_signals_that_systematics_shift_are_written_for_pyhf():
    """As a discriminant's are: each input has a formula of the same name."""

    def shifted(name, reference):
        source = mass_model((name,), reference).to_workspace().specification()
        (own,) = source.channels
        pieces = [each for each in own.templates if "mass" in each.shapes]
        (other,) = (each for each in own.templates if each.name == "other")
        # A discriminant's systematics are on its first piece alone.
        pieces[1:] = [replace(t, shapes={"mass": t.shapes["mass"]}) for t in pieces[1:]]
        templates = [*(replace(each, process="signal") for each in pieces), other]
        source = replace(source, channels=[replace(own, templates=templates)])
        return HistogramModel(with_exact_shifts(source))

    inputs = [shifted("ee", 172.5), shifted("mm", 175)]
    assert all(SHIFTED in each.specification.formulas for each in inputs)
    both = joined(*inputs, rules={"correlations": {"jes": 0.5}}, out="both.json", to="pyhf")
    assert_same(stock_fit("both.json"), result(both.model), 0.05)


def test_other_constraints_are_refused_or_move_together():
    def model(name, error):
        top = sample("top", [1e8], normfactor(), modifier("lumi", "lumi"))
        return cross_section({name: ([1e8], top)}, settings=[LUMI | {"sigmas": [error]}])

    inputs = model("x", 0.002), model("y", 0.004)
    with pytest.raises(topstat.InputError, match=r"1 ± 0.002 in a, and 1 ± 0.004 in b.*lumi = 1"):
        joined(*inputs)
    for rho in (1, 0.3):
        both = joined(*inputs, rules={"correlations": {"lumi": rho}}, out=f"{rho}.json", to="pyhf")
        covariance = np.array([[4, 8 * rho], [8 * rho, 16]]) * 1e-6 + np.eye(2) * 1e-8
        wanted = 1, np.linalg.inv(covariance).sum() ** -0.5
        assert_same(result(both.model), wanted, 0.01)
        assert_same(result(topstat.load(f"{rho}.json")), wanted, 0.01)


def test_a_fixed_parameter_stays_so_in_its_input():
    fixed = cross_section({"ee": channel(1)}, settings=[LUMI | {"fixed": True}])
    inputs = fixed, cross_section({"mm": channel(2)})
    own = joined(*inputs).model.parameters
    assert [own.fixed[own.index(name)] for name in ("lumi_a", "lumi")] == [True, False]
    both = joined(*inputs, rules={"share": "lumi"})
    assert "lumi is fixed in a, and floats" in both.notes[0]
    assert_same(
        result(both.model), result(cross_section({"ee": channel(1), "mm": channel(2)}).model())
    )


def test_channels_that_share_events_still_do():
    source = replace(same_event_models.correlated().as_set(), asimov=None)
    other = replace(
        source,
        channels=[replace(c, observed=same_event_models.peak(0.05)) for c in source.channels],
    )
    inputs = HistogramModel(source), HistogramModel(other)
    both = joined(*inputs, rules={"separate": "n"}, test=True)
    error = result(inputs[0])[1]
    assert_same(result(both.model), (0.025, error / 2**0.5), 0.03)
    assert both.agreements["m"].chi2 == pytest.approx(0.05**2 / (2 * error**2), rel=0.03)


def test_weighted_data_keep_their_errors():
    source = counting("x", 10_000, 10_000).specification()
    weighted = HistogramModel(source.with_observations(np.array([1e4]), np.array([4e4])))
    both = joined(weighted, counting("y", 10_400, 10_000), test=True)
    assert_same(result(both.model), (1.02, 50_400**0.5 / 20_000), 0.02)
    assert both.agreements["mu"].chi2 == pytest.approx(400**2 / 50_400, rel=0.01)


def test_a_split_card_gives_combines_two_strengths(public_data):
    name, signals = "cat23001/datacard-5-multi-signal.txt", {"ggH*": "r_ggH", "qqH*": "r_qqH"}
    folder = public_data / "datacards"
    reference = json.loads((folder / "reference.json").read_text())[name]
    channels = list(topstat.load(folder / name, mass=reference["mass"]).channels)
    halves = {"a": channels[:1], "b": channels[1:]}
    rules = {"models": {x: {"drop_channels": own, "signals": signals} for x, own in halves.items()}}
    joined(folder / name, folder / name, rules=rules, mass=reference["mass"], out="both.json")
    fitted = topstat.fit(topstat.load("both.json"))
    for strength in signals.values():
        theirs = reference["multi_signal"][strength]
        ends = theirs["best"] + np.array([theirs["minus"], theirs["plus"]])
        assert fitted.intervals[strength] == pytest.approx(ends, abs=0.02 * theirs["plus"])


@pytest.mark.parametrize("seed", range(3))
def test_cards_with_the_same_bins_keep_their_own_statistics(seed, tmp_path):
    inputs = []
    for each in (seed, seed + 10):
        (folder := tmp_path / str(each)).mkdir()
        inputs.append(topstat.load(random_card(folder, each)))
    joined(*inputs, rules={"separate": ["*", "r"]}, out="both.json")

    def sums(model):
        value = Evaluator(model, model.observed()).value(model.parameters.start)
        return np.array([value, len(model.parameters), len(model.named_sets["autoMCStats"])])

    assert sums(topstat.load("both.json")) == pytest.approx(sum(map(sums, inputs)))


def test_two_unfoldings_give_one_spectrum():
    def events(first, second):
        true = np.repeat([0.5, 1.5], [first, second])
        return {"gen": true, "x": np.where(np.arange(len(true)) % 10, true, 2 - true)}

    def unfolding(seen, predicted=(2000, 2000), edges=(0, 1, 2), luminosity=1):
        bins = {"x": [0, 1, 2]}
        response = topstat.Response.fill(
            events(*predicted), {"gen": edges}, {"all": bins}, luminosity=luminosity
        )
        data = {"all": topstat.Histogram.fill(events(*seen), bins)}
        return topstat.build_model({"top": topstat.Sample(response, statistics=False)}, data)

    first = unfolding((2000, 2200))
    both = joined(first, unfolding((2200, 2400), (2010, 2000)), out="both.json", test=True)
    spectrum, alone = (topstat.unfold(x).absolute for x in (topstat.load("both.json"), first))
    assert spectrum.values == pytest.approx([2000 * 4200 / 4010, 2300], rel=0.002)
    assert spectrum.errors == pytest.approx(alone.errors / 2**0.5, rel=0.03)
    assert list(both.agreements) == ["mu_1", "mu_2"]
    with pytest.raises(topstat.InputError, match="different truth bins"):
        joined(first, unfolding((2200, 2400), edges=(0, 1.2, 2)))
    with pytest.raises(topstat.InputError, match=r"shapes differ by 10\.0%"):
        joined(first, unfolding((2200, 2400), (2200, 1800)))
    with pytest.raises(topstat.InputError, match="relative to 4000 and 4160 pb"):
        joined(first, unfolding((2200, 2400), (2080, 2080)))
    joined(first, unfolding((4400, 4800), (4000, 4000), luminosity=2), out="twice.json")
    larger = topstat.unfold(topstat.load("twice.json")).absolute
    assert larger.values == pytest.approx([6400 / 3, 7000 / 3], rel=0.002)

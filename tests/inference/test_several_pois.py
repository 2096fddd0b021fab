"""Fits, intervals, tests and blinding with several parameters of interest."""

import json
import re

import numpy as np
import pytest
from analytic import mixed_events
from iminuit import Minuit
from random_models import COEFFICIENT, STRETCH, quadratic_model
from scipy import optimize, special
from two_strengths import POIS, YIELDS, binned, full_spec, plain_spec, unbinned, write
from workspace_examples import normfactor, sample

import topstat
from topstat import InputError
from topstat.blinding import hidden_offset, hidden_offsets
from topstat.fitting.batch import fit_batch

BOTH = ("--poi", "mu", "--poi", "nu")
EVENTS = mixed_events(np.random.default_rng(3), 140, 270)


def minos(model, data):
    minuit = Minuit(model.cost(data), *model.parameters.start)
    minuit.tol = 1e-3
    minuit.migrad().hesse().minos(*model.parameters.pois)
    return {n: minuit.values[n] + np.array([e.lower, e.upper]) for n, e in minuit.merrors.items()}


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (binned(full_spec()), None),
        (binned(full_spec(), ["rate", "nu", "stat[1]", "mu"]), None),
        (unbinned(), EVENTS),
        (unbinned(["signal_yield", "mass"]), EVENTS),
    ],
)
def test_each_interval_is_that_of_minos(model, data):
    fit, intervals = topstat.fit(model, data), topstat.interval(model, data)
    assert fit.valid
    assert fit.pois == tuple(intervals.parameters) == model.parameters.pois
    assert fit.interval == fit.intervals[fit.poi]
    for name, ends in minos(model, data).items():
        close = pytest.approx(ends, abs=0.005 * np.ptp(ends))
        assert fit.intervals[name] == close
        assert intervals[name].pieces[0] == close


def test_two_counts_have_closed_forms():
    fit = topstat.fit(binned(plain_spec()))
    assert [fit[name].value for name in POIS] == pytest.approx(
        [(520 - 230) / 300, 230 / 200], abs=1e-4
    )
    errors = [(520 + 230) ** 0.5 / 300, 230**0.5 / 200]
    assert [fit[name].error for name in POIS] == pytest.approx(errors, rel=1e-3)
    # mu matches the first count whatever nu is, so the profile of nu is the second count's.
    ends = [
        optimize.brentq(lambda nu: 2 * special.kl_div(230, 200 * nu) - 1, 1.15, end)
        for end in (0.5, 2)
    ]
    assert fit.intervals["nu"] == pytest.approx(ends, abs=2e-4)


@pytest.mark.parametrize("errors", ["profile", "hessian"])
@pytest.mark.parametrize("truth", [(1.0, 1.0), (0.05, 1.0), (0.1, 0.1)])
def test_each_poi_of_a_batch_is_fitted_as_it_would_be_alone(errors, truth):
    """Small strengths put many fits on a bound of one POI or of both."""
    model = binned(full_spec())
    toys = model.generate(dict(zip(POIS, truth, strict=True)), 200, np.random.default_rng(1))
    together = fit_batch(model, toys, errors=errors, test=truth)
    assert together.valid.all()
    for place, name in enumerate(POIS):
        own = together.of_poi(place)
        alone = fit_batch(binned(full_spec(), name), toys, errors=errors, test=truth[place])
        close = {"atol": 0.004 * np.median(alone.upper - alone.lower)}
        np.testing.assert_allclose([own.lower, own.upper], [alone.lower, alone.upper], **close)
        np.testing.assert_allclose(own.statistic, alone.statistic, atol=0.005)
        np.testing.assert_array_equal(own.cut, alone.cut)


def with_a_strength_first(plain):
    """An EFT model, beside a channel of its own for the first POI."""
    plain.spec["channels"].append({"name": "z", "samples": [sample("z", [100], normfactor())]})
    plain.spec["observations"].append({"name": "z", "data": [110]})
    return binned(plain.spec, ["mu", COEFFICIENT])


def test_the_second_poi_gets_the_lowest_minimum_and_all_its_pieces():
    pieces = 0
    for plain in map(quadratic_model, range(12)):
        _, _, region = plain.region(1, 300)
        found = topstat.fit(with_a_strength_first(plain)).regions[COEFFICIENT].pieces
        tolerance = 0.01 * np.diff(region).max()
        np.testing.assert_allclose(np.array(found) * STRETCH, region, rtol=0, atol=tolerance)
        pieces = max(pieces, len(region))
    assert pieces == 2


def test_a_fixed_poi_has_no_interval_and_the_other_keeps_its_own():
    model = binned(plain_spec())
    model = model.with_parameters(model.parameters.with_fixed({"mu": 1.0}))
    fit = topstat.fit(model)
    assert (fit.valid, fit.intervals["mu"]) == (True, None)
    alone = topstat.fit(model.with_parameters(model.parameters.with_poi("nu")))
    assert fit.intervals["nu"] == pytest.approx(alone.interval)
    assert list(topstat.interval(model).parameters) == ["nu"]


def test_an_undetermined_poi_is_named():
    spec = plain_spec()
    spec["channels"][0]["samples"][1]["modifiers"].append(normfactor("twin"))
    fit = topstat.fit(binned(spec))
    assert not fit.valid
    assert fit.reason.endswith("(nu)")
    assert topstat.interval(binned(spec), parameters="mu")["mu"].value == pytest.approx(
        29 / 30, 1e-3
    )


def test_one_pois_bound_is_named_beside_the_others_interval():
    fit = topstat.fit(binned(plain_spec([200, 230])))
    assert [fit.regions[name].at_bound for name in POIS] == [True, False]
    assert fit.bounds.held == {"mu": 0}


def test_the_command_line(topstat_command, tmp_path):
    path = write(tmp_path / "model.json", full_spec())
    both, one = (json.loads(topstat_command("fit", path, "--json", *o).out) for o in (BOTH, ()))
    assert one["intervals"] == {"mu": one["interval"]}
    assert set(one) <= set(both)
    fit = topstat.fit(topstat.load(path, poi=POIS))
    assert both["intervals"] == {name: list(ends) for name, ends in fit.intervals.items()}
    assert re.search(r"intervals: mu = .*; nu = ", topstat_command("fit", path, *BOTH).out)
    for names, message in ((("mu", "mu"), "given twice"), (("mu", "nuu"), "nuu")):
        outcome = topstat_command("fit", path, "--poi", names[0], "--poi", names[1])
        assert (outcome.status, message in outcome.err) == (2, True)


@pytest.mark.parametrize(
    "command",
    [
        ["limit", "--asymptotic"],
        ["cls", "--toys", 100],
        ["significance", "--asymptotic"],
        ["interval", "--feldman-cousins", "--toys", 50],
        ["scan", "--points", 3],
        ["ranking"],
        ["breakdown"],
    ],
    ids=lambda command: command[0],
)
def test_what_is_for_one_poi_says_which(command, topstat_command, tmp_path):
    name, *options = command
    run = (name, write(tmp_path / "model.json", plain_spec()), *options, "--poi", "nu")
    assert "for nu alone, with mu profiled" in topstat_command(*run, "--poi", "mu").out
    found = json.loads(topstat_command(*run, "--poi", "mu", "--json").out)
    alone = json.loads(topstat_command(*run, "--json").out)
    assert found.pop("other_pois") == ["mu"]
    assert numbers_in(json.dumps(found)) == pytest.approx(numbers_in(json.dumps(alone)), 1e-3, 1e-3)


def numbers_in(text):
    return [float(each) for each in re.findall(r"-?\d+\.\d+(?:e[-+]?\d+)?", text.replace("−", "-"))]


def test_each_poi_has_its_own_offset_whatever_the_others(tmp_path):
    path = write(tmp_path / "model.json", full_spec())
    offsets = hidden_offsets(model := topstat.load(path, poi=POIS))
    assert offsets["mu"] == hidden_offset(topstat.load(path)) != offsets["nu"]
    assert offsets == hidden_offsets(topstat.load(path, poi=POIS[::-1], bounds={"nu": (0, 500)}))
    true, blind = topstat.fit(model), topstat.fit(model, blind=True)
    for name, offset in offsets.items():
        assert blind[name].value == pytest.approx(true[name].value + offset)
        assert blind.intervals[name] == pytest.approx(np.add(true.intervals[name], offset))
    assert len(set(hidden_offsets(unbinned()).values())) == len(YIELDS)
    with pytest.raises(InputError, match="would show the true mu"):
        hidden_offsets(topstat.load(path, poi=["nu", "rate"]))
    with pytest.raises(InputError, match="nu is fixed"):
        hidden_offsets(topstat.load(path, poi=POIS, fix={"nu": 1}))


def test_the_poi_of_another_measurement_is_never_shown(topstat_command, tmp_path):
    spec = full_spec()
    spec["measurements"].append({"name": "second", "config": {"poi": "nu", "parameters": []}})
    run = ("fit", write(tmp_path / "model.json", spec), "--blind")
    for options, other in (((), "nu"), (("--measurement", "second"), "mu")):
        outcome = topstat_command(*run, *options)
        assert (outcome.status, outcome.out) == (2, "")
        assert f"would show the true {other}" in outcome.err
    assert topstat_command(*run, *BOTH).status == 0
    assert topstat_command(*run, "--fix", "nu=1").status == 0


BLIND_COMMANDS = [
    ["fit"],
    ["interval"],
    ["interval", "--parameter", "nu"],
    ["scan", "--points", 5],
    ["scan", "--points", 5, "--parameter", "nu"],
    ["pulls"],
    ["ranking"],
    ["breakdown"],
]


@pytest.mark.parametrize("command", BLIND_COMMANDS, ids=lambda command: " ".join(map(str, command)))
def test_no_blind_output_shows_either_poi(command, topstat_command, tmp_path):
    # Both strengths are far from any other number that the outputs hold.
    path = write(tmp_path / "model.json", full_spec([480, 690, 430, 180]))
    fit = topstat.fit(topstat.load(path, poi=POIS))
    assert min(fit[name].value for name in POIS) > 6
    for form in ((), ("--json",)):
        outcome = topstat_command(command[0], path, *command[1:], *BOTH, "--blind", *form)
        assert outcome.status == 0
        shown = np.array(numbers_in(outcome.out + outcome.err))
        # −2 ln L rises by about 6 at the ends of a scan.
        shown = shown[shown > 7.5] if command[0] == "scan" else shown
        for name in POIS:
            secrets = [fit[name].value, *fit.intervals[name]]
            assert not np.isclose(shown[:, None], secrets, atol=0.06).any()
    assert "BLIND: mu, nu" in topstat_command(command[0], path, *command[1:], *BOTH, "--blind").out


@pytest.mark.parametrize("command", BLIND_COMMANDS, ids=lambda command: " ".join(map(str, command)))
def test_a_second_poi_on_its_bound_withholds_both(command, topstat_command, tmp_path):
    path = write(tmp_path / "model.json", plain_spec())
    options = (*BOTH, "--blind", "--bounds", "nu=0,1.0625", "--json")
    outcome = topstat_command(command[0], path, *command[1:], *options)
    assert outcome.status == 1
    assert "1.0625" not in outcome.out + outcome.err
    if command == ["fit"]:
        found = json.loads(outcome.out)
        assert [found["parameters"][name]["value"] for name in POIS] == [None, None]


def test_a_blind_fit_does_not_name_a_bound_that_only_an_interval_meets(tmp_path):
    model = topstat.load(
        write(tmp_path / "m.json", plain_spec()), poi=POIS, bounds={"nu": (0, 1.17)}
    )
    assert topstat.fit(model).bounds.held == {"nu": 1.17}
    blind = topstat.fit(model, blind=True)
    assert (blind.valid, blind.warning, blind.regions["nu"].at_bound) == (True, "", False)
    assert np.mean(blind.intervals["nu"]) == pytest.approx(blind["nu"].value)

"""What a run's verdict knows beyond its toys, and what it says beside the result."""

import json
from pathlib import Path

import numpy as np
import pytest
from analytic import Falling, Peak, mixed_events
from matplotlib.figure import Figure
from scipy.stats import poisson

import topstat
from topstat.analysis.results import inference as strength
from topstat.analysis.results.goodness_of_fit import agreement
from topstat.report.contents import Contents

MASS = """
[parameter]
name = "m"
reference = 80
[samples]
signal = { role = "signal", files = "signal.csv", scale = 0.02 }
[observables]
x = { range = [56, 104] }
[methods.template]
edges = { x = 8 }
[ensemble]
toys = 3000
"""
FROM_EVENTS = MASS.replace(", scale = 0.02", "") + "[subsamples.all]\nevents = 400\n"
DATA = '[data]\nfiles = "data.csv"\n'
COUNTING = """
[parameter]
name = "mu"
strength = true
bounds = [0, 20]
[samples]
signal = { role = "signal", files = "signal.csv", expected = 2.4 }
background = { role = "background", files = "data.csv", expected = 0.2 }
[observables]
x = { range = [0, 200] }
[methods.template]
edges = { x = 1 }
[ensemble]
toys = 2000
[inference]
feldman_cousins = true
toys = 1000
[data]
files = "few.csv"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **__: path.touch())


def write(name, **columns):
    table = np.column_stack(list(columns.values()))
    np.savetxt(name, table, delimiter=",", header=",".join(columns), comments="")


def prepare(text, masses=(76, 78, 80, 82, 84), misplaced=0.0, data_width=8):
    rng = np.random.default_rng(0)
    generated = np.repeat(np.array(masses, dtype=float), 20_000)
    write("signal.csv", m=generated, x=rng.normal(generated + misplaced * (generated == 82), 8))
    write("data.csv", x=rng.normal(80, data_width, 400))
    Path("analysis.toml").write_text(text)


def stored(name, method="template"):
    return json.loads(Path("out", method, name).read_text())


@pytest.mark.parametrize(
    ("options", "verdict", "reason"),
    [
        ({}, "pass", ""),
        ({"misplaced": 1.0}, "fail", "fails its leave-one-out test"),
        ({"masses": (80, 84)}, "inconclusive", "morphing is untested"),
    ],
)
def test_the_morphing_s_test_is_part_of_the_verdict(topstat_command, options, verdict, reason):
    prepare(MASS, **options)
    ran = topstat_command("run", "analysis.toml", "--out", "out", "--strict")
    saved = topstat_command("ensemble", "out/template/workspace.json", "--toys", 3000, "--strict")
    for outcome in (ran, saved):
        assert outcome.status == (verdict != "pass")
        assert f"Verdict: {verdict}" in outcome.out
        assert reason in " ".join(outcome.out.split())
    checks = stored("summary.json")["checks"]
    assert verdict in [each["outcome"] for each in checks if each["name"].startswith("morphing")]
    (headline,) = [each for each in Contents.load(Path("out")).headlines if each.value == verdict]
    assert reason in headline.detail
    assert topstat.Ensemble.load("out/template").summary.verdict == verdict


def test_a_morphing_that_fails_does_so_with_toys_from_events_too():
    prepare(FROM_EVENTS.replace("toys = 3000", "toys = 20\npoints = [78, 82]"), misplaced=1.0)
    summary = topstat.run("analysis.toml").methods["template"].ensemble.summary
    assert {c.name: c.outcome for c in summary.checks}["morphing without 82"] == "fail"


@pytest.mark.parametrize("unblind", [False, True])
@pytest.mark.parametrize(("width", "poor"), [(8, False), (4.5, True)])
def test_a_poor_fit_says_so_beside_the_result(width, poor, unblind):
    unbinned = '[methods.gauss-gamma]\nobservables = ["x"]\n'
    prepare(FROM_EVENTS.replace("3000", "50") + unbinned + DATA, data_width=width)
    result = topstat.run("analysis.toml", out="out", unblind=unblind)
    labels = [each.label for each in Contents.load(Path("out")).headlines]
    for name, row in zip(result.methods, result.closing_table().rows, strict=True):
        assert ("does not describe the data" in stored("result.json", name)["warning"]) == poor
        assert ("(poor fit)" in row[1]) == poor
        assert (f"Goodness of fit ({name})" in labels) == poor


@pytest.mark.parametrize("events", [8, 100, 2000])
def test_an_exact_unbinned_model_raises_no_false_alarm(events):
    model = topstat.Mixture(Peak(), Falling(), background_fraction=(0.4, 0.1), events=events)
    rng, p_values = np.random.default_rng(1), []
    for _ in range(200):
        dataset = model.generate(model.parameters.start, 1, rng)
        p_values.append(agreement(model, dataset, topstat.fit(model, dataset).values).p_value)
    assert np.isfinite(p_values).all()
    # At most 10 ± 3 are expected.
    assert np.sum(np.less(p_values, 0.05)) <= 19


def test_a_constraint_that_the_data_contradict_is_a_poor_fit():
    model = topstat.Mixture(Peak(), Falling(), background_fraction=(0.1, 0.05))
    dataset = model.observed(mixed_events(np.random.default_rng(2), 2000, 2000))
    assert agreement(model, dataset, topstat.fit(model, dataset).values).p_value < 1e-9


def counted(events, **options):
    prepare(COUNTING, masses=(80,))
    write("few.csv", x=np.linspace(70, 90, events))
    return topstat.run("analysis.toml", out="out", **options).methods["template"]


def exact_unified_interval(seen, background):
    """The ends in expected events, from sums of Poisson probabilities."""
    counts, means = np.arange(60), np.arange(background, 20, 0.005)[:, None]
    chances = poisson.pmf(counts, means)
    ratios = chances / poisson.pmf(counts, np.maximum(counts, background))
    accepted = means[(chances * (ratios <= ratios[:, [seen]])).sum(axis=1) > 0.3173]
    return accepted.min(), accepted.max()


def test_feldman_cousins_is_quoted_and_judged():
    found, quoted = counted(3, unblind=True), stored("result.json")["calibrated"]
    ends = 2.4 * np.array([quoted["lower"], quoted["upper"]]) + 0.2
    assert ends == pytest.approx(exact_unified_interval(3, background=0.2), abs=0.25)
    assert quoted["upper"] == pytest.approx(stored("inference.json")["feldman_cousins"]["upper"])
    assert "Feldman-Cousins" in str(found.measurement)
    summary = found.ensemble.summary
    assert [c.name for c in summary.checks if c.is_of_coverage] == [
        "68% Feldman-Cousins coverage at 1"
    ]
    assert summary.verdict == stored("summary.json")["verdict"] == "pass"


def test_a_feldman_cousins_interval_that_is_too_short_fails_and_is_not_shown_blind(monkeypatch):
    real = strength.coverage
    monkeypatch.setattr(strength, "coverage", lambda *a, cl, **k: real(*a, cl=0.4, **k))
    found = counted(8)
    assert found.ensemble.summary.verdict == "fail"
    assert not found.measurement.feldman_cousins
    assert "only after unblinding" in found.measurement.warning


def test_a_limit_counts_a_systematic_by_default():
    text = COUNTING.replace("feldman_cousins = true\ntoys = 1000", "limit = true")
    text = text.replace("2.4", "100").replace("0.2", "400").replace("2000", "20")
    rate = '[systematics.rate]\nup = 1.1\ndown = 0.9\nsamples = "background"\n'
    prepare(text.split("[data]")[0] + rate, masses=(80,))
    topstat.run("analysis.toml", out="out")
    # The count's own error is 21 events, the rate's is 40, and the simulation's is 20.
    expected = 1.96 * np.linalg.norm([21, 40, 20]) / 100
    assert stored("inference.json")["limit"]["expected"][2] == pytest.approx(expected, rel=0.1)

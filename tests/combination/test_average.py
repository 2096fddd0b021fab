"""BLUE, against a published combination and closed forms."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import chi2

import topstat

EXAMPLES = Path(__file__).parents[2] / "examples/average"


def pair(first, second, values=(10.0, 12.0), **more):
    own = zip("ab", values, (first, second), strict=True)
    return {"measurements": {n: {"value": x, "errors": errors} for n, x, errors in own}, **more}


def test_the_world_average_of_2014():
    """arXiv:1403.4427. Its table is rounded to 0.01 GeV, and so the result may be."""
    found = topstat.average(EXAMPLES / "world_2014.toml")
    assert found.value == pytest.approx(173.34, abs=0.01)
    assert [round(x, 2) for x in (found.stat, found.syst, found.error)] == [0.27, 0.71, 0.76]
    assert not found.warnings


@pytest.mark.parametrize("rho", [-0.8, 0, 0.3, 0.9])
def test_two_results_in_closed_form(rho):
    found = topstat.average(pair({"x": 1.0}, {"x": 2.0}, correlations={"x": rho}))
    apart = 1 + 4 - 4 * rho
    weight = (1 - 2 * rho) / apart
    assert found.weights == pytest.approx({"a": 1 - weight, "b": weight})
    assert (found.value, found.error**2) == pytest.approx(
        (10 + 2 * weight, 4 * (1 - rho**2) / apart)
    )
    assert (found.chi2, found.p_value) == pytest.approx((4 / apart, chi2.sf(4 / apart, 1)))
    assert np.square([*found.pulls.values()]) == pytest.approx([found.chi2] * 2)
    assert ("negative weight" in str(found)) == (weight < 0)


def test_signs_missing_sources_and_the_breakdown():
    errors = {"stat": 1, "jes": 2, "own": 1}, {"stat": 2**0.5, "jes": -2}
    found = topstat.average(pair(*errors, correlations={"jes": [[1, 1], [1, 1]]}))
    assert found.value == pytest.approx(11)
    assert found.breakdown == pytest.approx({"stat": 0.75**0.5, "jes": 0, "own": 0.5}, abs=1e-7)
    assert found.error == pytest.approx(1)


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("+0.3 −0.1", 0.2),
        ("+3/-1%", 0.2),
        ("± 0.2", 0.2),
        ({"up": -0.3, "down": 0.1}, -0.2),
        ({"up": 0.1, "down": 0.3}, -0.3),
        ({"up": 0.3, "down": 0}, 0.3),
        ("-2 %", -0.2),
    ],
)
def test_forms_of_an_error(typed, size):
    found, wanted = (
        topstat.average(pair({"s": 1, "x": x}, {"s": 1, "x": 1}, (10, 10), correlations={"x": 1}))
        for x in (typed, size)
    )
    assert found.error == pytest.approx(wanted.error)


def test_relative_errors_do_not_bias_it():
    """Peelle's puzzle: taken at their own values, these errors give less than either result."""
    values, shared = (1.5, 1.0), {"correlations": {"norm": 1}}
    fixed = pair({"own": 0.15, "norm": 0.3}, {"own": 0.1, "norm": 0.2}, values, **shared)
    plain = topstat.average(fixed)
    assert plain.value == pytest.approx(15 / 17)
    assert 'relative = ["norm"]' in plain.warnings[0]
    percentages = pair(*[{"own": "10%", "norm": "20%"}] * 2, values, **shared)
    for found in map(topstat.average, (percentages, fixed | {"relative": ["own", "norm"]})):
        assert (found.value, found.error) == pytest.approx((1.25, 1.25 * 0.045**0.5))


def test_the_scan_is_the_average_at_other_correlations():
    errors = {"stat": 1, "jes": 1}, {"stat": 1, "jes": 3}
    scan = topstat.average(pair(*errors, scan={"jes": [0.2, 0.8]})).scans["jes"]
    for end in (0, -1):
        there = topstat.average(pair(*errors, correlations={"jes": (0.2, 0.8)[end]}))
        assert (scan.values[end], scan.errors[end]) == pytest.approx((there.value, there.error))


def test_doubtful_inputs_are_named():
    found = topstat.average(
        pair({"stat": 0.1, "x": 0.1}, {"stat": 0.1}, correlations={"stat": 0.5, "x": 1})
    )
    for words in ("share events", "Only a has x", "disagree"):
        assert words in " ".join(found.warnings)


@pytest.mark.parametrize(
    ("third", "correlations", "message"),
    [
        ({"jes": 1}, {"jse": 1}, "did you mean 'jes'"),
        ({"JES": 1}, {}, "also spelt 'jes'"),
        ({"jes": 1}, {"jes": [[1, 1, 0], [1, 1, 1], [0, 1, 1]]}, "not positive semidefinite"),
        ({"jes": 1}, {"jes": -0.9}, "not positive semidefinite"),
        ({"jes": 1}, {"jes": [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]]}, "symmetric"),
        ({"jes": 1}, {"jes": [[1, 0], [0, 1]]}, "3 rows of 3 numbers, in the order a, b, c"),
        ({"jes": 1}, {"jes": [[1, 0, 0], [1], [0]]}, "3 rows"),
        ({"jes": 1}, {"jes": 50}, "between −1 and 1"),
        ({"jes": 1}, {"jes": float("nan")}, "between −1 and 1"),
        ({"stat": 2}, {"jes": 1, "stat": 1}, "fully correlated"),
        ({"jes": [0.3, -0.2]}, {}, "is no error"),
        ({"jes": float("inf")}, {}, "finite"),
        ({"jes": 0}, {}, "all the errors of c are zero"),
    ],
)
def test_bad_input(third, correlations, message):
    content = pair(*[{"stat": 1, "jes": 1}] * 2, correlations=correlations)
    content["measurements"]["c"] = {"value": 11, "errors": third}
    with pytest.raises(topstat.InputError, match=message):
        topstat.average(content)


def test_the_command(topstat_command):
    file = EXAMPLES / "results.toml"
    done = topstat_command("average", file, "--json", "--plot", "a.svg", "--plot-scan", "b.svg")
    found, wanted = json.loads(done.out), topstat.average(file)
    for key in ("value", "error", "chi2", "weights"):
        assert found[key] == getattr(wanted, key)
    assert Path("a.svg").exists()
    assert Path("b.svg").exists()


def test_one_result_with_any_name_is_drawn_as_it_is():
    found = topstat.average({"measurements": {r"$\bad$": {"value": 1, "errors": {"x": 0.1}}}})
    assert (found.value, found.to_dict()["p_value"]) == (1, None)
    found.plot(ax=(ax := Figure().add_subplot()))
    ax.figure.draw_without_rendering()
    assert r"\$\bad\$" in [text.get_text() for text in ax.texts]

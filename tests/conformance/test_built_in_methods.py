"""Every built-in method passes the public check, and they can be compared in one analysis."""

import json

import numpy as np
import pytest
from scipy import integrate, stats

import topstat
from topstat.conformance.gaussian_peak import ANALYSIS, HIGH, LOW, WIDTH, write_samples
from topstat.methods import Offer
from topstat.methods.registry import METHODS

# What a method needs, beyond observables = ["x"], to work on these tables.
SETTINGS = {
    "neural-mrec": {"networks": 1},
    "neural-ht": {"networks": 1, "random_state": 1},
    "surface": {"networks": 1},
    "multiclass": {"hidden": [6]},
    "full-event": {"hidden": [32, 16], "networks": 3},
    "discriminant": {"variables": ["shape"], "slices": 2},
}
WITH_JETS = {"matrix-element": {"points": 256, "nodes": 15}}
pytestmark = pytest.mark.usefixtures("without_ensemble_plots")


def settings(name):
    return WITH_JETS.get(name) or {"observables": ["x"], **SETTINGS.get(name, {})}


def method_named(name):
    return METHODS[name].from_dict(settings(name))


FLAT = Offer(["x"], reconstruction=False, background=True)
NAMES = [name for name in METHODS if not method_named(name).obstacle(FLAT)]
every_method = pytest.mark.parametrize("name", NAMES)


@pytest.mark.parametrize("name", METHODS)
def test_it_passes_the_check(name):
    found = topstat.check_method(name, settings(name))
    assert found.failures == {}
    assert len(found.findings) == (9 if name in WITH_JETS else 12)
    if name not in WITH_JETS:
        assert "refuses negative weights" not in found.findings["awkward samples"].detail


@pytest.fixture(scope="module")
def run(tmp_path_factory, without_ensemble_plots):
    folder = tmp_path_factory.mktemp("conformance")
    write_samples(folder, np.random.default_rng(1))
    lines = [
        f"methods.{name}.{key} = {json.dumps(value)}"
        for name in NAMES
        for key, value in settings(name).items()
    ]
    (folder / "analysis.toml").write_text(ANALYSIS + "\n".join(lines))
    return topstat.run(folder / "analysis.toml")


def ideal_error():
    """From the Fisher information of x."""
    peak = stats.norm(80, WIDTH)

    def information(x):
        slope = 0.7 * peak.pdf(x) * (x - 80) / WIDTH**2
        return slope**2 / (0.7 * peak.pdf(x) + 0.3 / (HIGH - LOW))

    return (100 * integrate.quad(information, LOW, HIGH)[0]) ** -0.5


def test_only_methods_that_need_jets_are_left_out():
    with_jets = Offer(["x"], reconstruction=True, background=True)
    assert set(SETTINGS) <= set(NAMES)
    assert not any(method_named(name).obstacle(with_jets) for name in METHODS)


@every_method
def test_its_error_is_near_the_ideal(run, name):
    error = run.methods[name].ensemble.summary.expected_error
    assert abs(error.value - ideal_error()) < 3 * error.error + 0.03 * ideal_error()


@every_method
def test_it_fits_the_same_toys_as_the_others(run, name):
    own, first = (run.methods[n].ensemble.toys.to_pydict() for n in (name, NAMES[0]))
    assert own["truth"] == first["truth"]
    # Independent toys would give 0.
    assert np.corrcoef(*(np.subtract(t["value"], t["truth"]) for t in (own, first)))[0, 1] > 0.9


def test_the_comparison_is_written_and_reported(run):
    content = json.loads((run.folder / "comparison.json").read_text())
    assert (content["baseline"], list(content["methods"])) == ("gauss-gamma", NAMES)
    for name, figures in content["methods"].items():
        errors = [content["methods"][n]["expected_error"]["value"] for n in ("gauss-gamma", name)]
        assert figures["data_ratio"]["value"] == pytest.approx((errors[0] / errors[1]) ** 2)
        assert [each["factor"] for each in figures["luminosities"]] == [1, 20]
    assert list(content["combinations"]) == ["neural-mrec + neural-ht", "all combined"]
    combined = content["combinations"]["all combined"]
    shifts = [each["systematics"]["offset"]["value"] for each in content["methods"].values()]
    weights = list(combined["weights"].values())
    assert combined["systematics"]["offset"] == pytest.approx(np.dot(weights, shifts))
    assert abs(combined["value"] - 80) < 3 * combined["expected_error"]["value"]
    page = (run.folder / "report.html").read_text()
    titles = ("equivalent data", "Best linear combinations", "Luminosity", "Discrete likelihood")
    assert all(title in page for title in titles)
    assert "was not tested" not in page

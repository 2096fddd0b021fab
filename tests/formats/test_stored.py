import formula_model as example
import numpy as np
import pytest
from workspace_examples import random_spec

import topstat
from topstat.model.evaluator import Evaluator


def assert_same(model, loaded):
    for field in ("names", "start", "lower", "upper", "fixed", "constrained", "pois", "soft"):
        np.testing.assert_equal(getattr(loaded.parameters, field), getattr(model.parameters, field))
    assert np.array_equal(loaded.observed(), model.observed())
    x = model.parameters.start + 0.05 * model.parameters.scale
    assert Evaluator(loaded, loaded.observed()).value(x) == Evaluator(
        model, model.observed()
    ).value(x)


@pytest.mark.parametrize("seed", range(10))
def test_a_workspaces_model_is_saved_exactly(seed, tmp_path):
    model = topstat.Workspace(random_spec(seed)).model(histosys="code0")
    model.save(tmp_path / "model.json")
    assert_same(model, topstat.load(tmp_path / "model.json"))


def test_formulas_morphs_and_later_changes_are_saved(tmp_path):
    parameters = {"c": topstat.Parameter(0.2, error=0.1)}
    model = example.build(example.counts(1), parameters=parameters)
    changed = model.parameters.with_fixed({"c": 0.3}).with_bounds({"mass": (172, 179)})
    model = model.with_parameters(changed.with_poi(["scale", "mass"]))
    model.save(tmp_path / "model.json.gz")
    assert_same(model, topstat.load(tmp_path / "model.json.gz"))
    assert "175 / mass" in str(topstat.inspect(tmp_path / "model.json.gz"))


def test_events_fall_into_the_saved_bins(tmp_path):
    example.build().save(tmp_path / "model.json")
    values = np.random.default_rng(0).uniform(130, 220, 500)
    counts = topstat.load(tmp_path / "model.json").observed({"x": values})[0, : len(example.X)]
    assert counts.tolist() == np.histogram(values, example.EDGES)[0].tolist()

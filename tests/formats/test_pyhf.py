"""Reading and writing workspaces, against pyhf's own model of them."""

import formula_model as example
import numpy as np
import pyhf
import pytest
from formula_model import X, histogram
from workspace_examples import random_spec

import topstat
from topstat import InputError, Morph, Parameter, Sample, Uncertainty, Workspace
from topstat.model.evaluator import Evaluator


def stock(workspace):
    return pyhf.Workspace(workspace.spec, validate=False).model(validate=False)


def with_random_settings(spec, rng):
    """Also shuffled and with empty bins, on which pyhf's order and fixed flags depend."""
    rng.shuffle(spec["channels"])
    for channel in spec["channels"]:
        rng.shuffle(channel["samples"])
        for sample in channel["samples"]:
            rng.shuffle(sample["modifiers"])
            for modifier in sample["modifiers"]:
                if modifier["type"] in ("staterror", "shapesys") and rng.random() < 0.3:
                    modifier["data"][0] = 0.0
    config = stock(Workspace(spec)).config
    kinds, settings = dict(config.modifiers), spec["measurements"][0]["config"]["parameters"]
    for name in sorted(kinds.keys() - {each["name"] for each in settings}):
        size, kind = config.param_set(name).n_parameters, kinds[name]
        choices = {
            "inits": (0.5, 1.5),
            "auxdata": (0.5, 1.5),
            "sigmas": (0.1, 0.2),
            "factors": (9, 20),
        }
        allowed = ["inits"] + ["auxdata"] * (kind not in ("normfactor", "shapefactor"))
        allowed += {"staterror": ["sigmas"], "shapesys": ["factors"]}.get(kind, [])
        setting = {
            k: rng.uniform(*choices[k], size).tolist() for k in allowed if rng.random() < 0.4
        }
        if rng.random() < 0.3:
            setting["bounds"] = rng.uniform([-0.4, 2], [-0.1, 3], (size, 2)).tolist()
        if rng.random() < 0.3:
            setting["fixed"] = bool(rng.integers(2))
        settings.append({"name": name, **setting})
    return spec


@pytest.mark.parametrize("seed", range(40))
def test_parameters_are_configured_as_pyhf_does_and_written_back(seed):
    rng = np.random.default_rng(seed)
    workspace = Workspace(with_random_settings(random_spec(seed), rng))
    model = workspace.model()
    own, x = model.parameters, model.parameters.start + rng.uniform(0, 0.1, len(model.parameters))
    for reference in (stock(workspace), stock(model.to_workspace())):
        config, data = reference.config, model.observed()[0]
        assert list(own.names) == config.par_names
        assert own.start.tolist() == config.suggested_init()
        assert np.array_equal([own.lower, own.upper], np.transpose(config.suggested_bounds()))
        assert own.fixed.tolist() == config.suggested_fixed()
        assert data[model.bins :] == pytest.approx(config.auxdata, rel=1e-14)
        value = Evaluator(model, data[None]).value(x)
        assert value == pytest.approx(-2 * reference.logpdf(x, data)[0], rel=1e-10)


def test_no_pyhf_model_is_built(monkeypatch):
    monkeypatch.delattr(pyhf.Model, "__init__")
    with pytest.raises(TypeError):
        pyhf.Model({"channels": []})
    assert topstat.fit(Workspace(random_spec(0)).model()).valid


def assert_follows(model, workspace, rng):
    """Stock pyhf's yields are within 0.15σ of the model's, anywhere in the stated box."""
    reference, ranges = stock(workspace), workspace.binning.provenance["valid_range"]
    config = reference.config
    for _ in range(30):
        shares, values = rng.choice([0, 1, rng.random()], len(ranges)), config.suggested_init()
        point = {}
        for share, (name, (low, high)) in zip(shares, ranges.items(), strict=True):
            (i,) = (i for i, n in enumerate(config.par_names) if n.split("_")[0] == name)
            point[name] = (1 - share) * low + share * high
            values[i] = np.interp(share, [0, 1], config.suggested_bounds()[i])
        exact = model.expected(point)[: model.bins]
        assert np.sum((reference.expected_actualdata(values) - exact) ** 2 / exact) < 0.15**2


def test_a_formula_and_a_morph_are_written_for_stock_pyhf():
    model = example.build(example.counts(1))
    result = topstat.fit(model)
    near = {name: result[name].value for name in ("mass", "scale", "c")}
    model = example.build(example.counts(1), parameters={n: Parameter(v) for n, v in near.items()})
    workspace = model.to_workspace()
    assert_follows(model, workspace, np.random.default_rng(0))
    again = topstat.fit(workspace.model())["mass"]
    assert again.value == pytest.approx(result["mass"].value, abs=0.15 * again.error)
    assert again.error == pytest.approx(result["mass"].error, rel=0.04)


def eft(size, *uncertainties, formula="1 + 0.2 * c + 0.1 * c**2"):
    samples = {
        "s": Sample(histogram(size * (2 + X), 0.01), "f"),
        "b": histogram(size + 0 * X, 0.01),
    }
    parameters = {"c": Parameter(0, (-3, 3)), "k": Parameter(2, fixed=True)}
    formulas = {"f": f"k * ({formula}) / 2"}
    return topstat.build_model(
        samples, None, uncertainties, poi="c", parameters=parameters, formulas=formulas
    )


@pytest.mark.parametrize("size", [10, 1e4, 1e8])
def test_a_parabola_stays_one_sample_over_its_whole_range(size):
    workspace = (model := eft(size)).to_workspace()
    assert [each["name"] for each in workspace.spec["channels"][0]["samples"]] == ["s", "b"]
    assert workspace.binning.provenance["valid_range"] == {"c": [-3, 3]}
    assert_follows(model, workspace, np.random.default_rng(0))


def test_a_range_that_cannot_be_followed_is_narrowed():
    model = eft(1e4, formula="1 + 0.5 * sin(3 * c)")
    workspace = model.to_workspace()
    assert 0.1 < workspace.binning.provenance["valid_range"]["c"][1] < 3
    assert_follows(model, workspace, np.random.default_rng(0))
    with pytest.raises(InputError, match="holds only for c"):
        (read := workspace.model()).with_parameters(read.parameters.with_bounds({"c": (-3, 3)}))


def test_a_shape_systematic_follows_the_formula_on_its_sample():
    model = eft(1e4, Uncertainty("shape", up={"s": histogram(1e4 * (2 + 1.1 * X))}))
    read = model.to_workspace().model()
    for point in ({"c": 2.5, "shape": 1.5}, {"c": -1, "shape": -0.5}):
        exact, found = (each.expected(point)[: model.bins] for each in (model, read))
        assert np.sum((found - exact) ** 2 / exact) < 0.3**2


def test_what_pyhf_cannot_hold_is_refused():
    with pytest.raises(InputError, match="both a systematic and in a morph or formula"):
        eft(100, Uncertainty("rate", up={"b": 1.1}), formula="1 + c + rate").to_workspace()


def test_a_morphed_workspace_with_no_record_of_a_test_is_untested():
    nodes = {mass: histogram(example.signal(mass, 1), 0.001) for mass in (170, 175, 180)}
    workspace = topstat.build_workspace({"signal": Morph("mass", 175, nodes)})
    assert "morphing_test" not in workspace.binning.provenance
    summary = topstat.ensemble(workspace.model(), toys=4000, workers=1).summary
    assert summary.verdict == "inconclusive"

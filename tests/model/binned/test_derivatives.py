import numpy as np
import pyhf
import pytest
from workspace_examples import counting_spec, histosys, modifier, normsys, random_spec

from topstat.formats.pyhf.bins_file import Binning, PhysicalParameter
from topstat.formats.pyhf.workspace import Workspace
from topstat.model.evaluator import Evaluator

CODES = [("code4p", "code4"), ("code0", "code1"), ("code2", "code4")]


def random_point(model, rng, reach=1.6):
    parameters = model.parameters
    is_alpha = parameters.lower < 0
    return np.where(is_alpha, reach, 0.2) * rng.uniform(-1, 1, len(parameters)) + ~is_alpha


def differences(function, x, step=1e-5):
    return np.array(
        [(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))]
    )


@pytest.mark.parametrize("seed", range(36))
def test_random_workspaces_agree_with_pyhf_and_finite_differences(seed):
    spec, rng = random_spec(seed), np.random.default_rng(seed)
    shape, rate = CODES[seed % 3] if seed >= 18 else CODES[0]
    model = Workspace(spec).model(histosys=shape, normsys=rate)
    settings = {"histosys": {"interpcode": shape}, "normsys": {"interpcode": rate}}
    workspace = pyhf.Workspace(spec, validate=False)
    reference = workspace.model(modifier_settings=settings, validate=False)
    assert list(model.parameters.names) == reference.config.par_names
    np.testing.assert_array_equal(model.observed()[0], workspace.data(reference))

    # pyhf's code2 jumps at ±1.
    x = random_point(model, rng, 0.99 if shape == "code2" else 1.6)
    toy = model.generate(x, 1, rng)
    evaluator = Evaluator(model, toy)
    np.testing.assert_allclose(model.expected(x), reference.expected_data(x), rtol=1e-12)
    assert evaluator.value(x) == pytest.approx(-2 * reference.logpdf(x, toy[0])[0], abs=1e-8)
    by_sample = reference.main_model.expected_data(x, return_by_sample=True)
    for channel, samples in model.yields(x).items():
        for name, counts in samples.items():
            expected = by_sample[reference.config.samples.index(name), model.channels[channel]]
            np.testing.assert_allclose(counts, expected, rtol=1e-12)

    x = random_point(model, rng)
    gradient, hessian = differences(evaluator.value, x), differences(evaluator.gradient, x)
    np.testing.assert_allclose(evaluator.gradient(x), gradient, rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(evaluator.hessian(x), hessian, rtol=1e-6, atol=1e-4)


def test_derivatives_hold_where_factors_are_zero():
    free = modifier("normfactor", "k"), modifier("shapefactor", "f"), normsys("n", 0.9, 1.2)
    spec = counting_spec([30, 20], [5, 9], [20, 10], histosys("h", [18, 11], [23, 9]), *free)
    spec["channels"][0]["samples"].append({"name": "rest", "data": [9, 9], "modifiers": []})
    model = Workspace(spec).model()
    evaluator = Evaluator(model, model.observed())
    for zeros in ({"mu": 0}, {"k": 0, "f[1]": 0}, {"f[0]": 0}):
        x = model.parameters.values({"h": 0.4, "n": -0.3, **zeros})
        np.testing.assert_allclose(
            evaluator.gradient(x), differences(evaluator.value, x), atol=1e-6
        )
        np.testing.assert_allclose(
            evaluator.hessian(x), differences(evaluator.gradient, x), atol=1e-6
        )


def test_code2_is_continuous():
    spec = counting_spec([10], [0], [10], histosys("h", [8], [13]))
    model = Workspace(spec).model(histosys="code2")
    rates = [model.expected([alpha, 1])[0] for alpha in (-2, -1, 0.5, 1, 2)]
    assert rates == pytest.approx([6.5, 8, 11.375, 13, 16.5])


def test_differences_stay_precise_with_a_trillion_events():
    count = 1e12
    model = Workspace(counting_spec([count], [count], [0])).model()
    evaluator = Evaluator(model, model.observed())
    assert evaluator.value([1.0]) == pytest.approx(np.log(2 * np.pi * count), abs=1e-9)
    assert evaluator.value([1 + 1e-6]) - evaluator.value([1.0]) == pytest.approx(1, abs=1e-3)


def test_a_physical_parameter_is_the_stretched_one_rescaled():
    spec = counting_spec([30, 20], [5, 9], [20, 10], histosys("shift", [10, 16], [31, 7]))
    plain = Workspace(spec).model(poi="shift")
    binning = Binning(poi=PhysicalParameter("shift", "mass", 175.0, 1000.0))
    model = Workspace(spec, binning).model(poi="mass")
    assert model.start == {"mass": 175.0, "mu": 1.0}
    assert plain.parameters.constrained[0]
    assert not model.parameters.constrained[0]
    ours, theirs = Evaluator(model, model.observed()), Evaluator(plain, plain.observed())
    x, alpha, unit = [375.0, 0.8], [0.2, 0.8], np.array([1000.0, 1.0])
    assert ours.value(x) == pytest.approx(theirs.value(alpha))
    np.testing.assert_allclose(model.expected(x), plain.expected(alpha))
    np.testing.assert_allclose(ours.gradient(x) * unit, theirs.gradient(alpha))
    np.testing.assert_allclose(ours.hessian(x) * np.outer(unit, unit), theirs.hessian(alpha))

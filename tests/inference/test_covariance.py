"""With each bin's parameters eliminated, results are those of the whole Hessian."""

import numpy as np
import pytest
from workspace_examples import modifier, normfactor, normsys, random_spec, sample, workspace_spec

import topstat
from topstat.model.evaluator import Evaluator


def many_bins(bins, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(20, 200, (2, bins))
    first = normfactor(), modifier("staterror", "stat", list(a * rng.uniform(0.01, 0.2, bins)))
    second = (
        normsys("n", 0.9, 1.1),
        modifier("shapesys", "sys", list(b * rng.uniform(0.01, 0.2, bins))),
    )
    counts = rng.poisson(a + b).tolist()
    return workspace_spec({"c": (counts, sample("a", a, *first), sample("b", b, *second))})


@pytest.fixture(params=[*range(8), "many bins"])
def fitted(request):
    spec = many_bins(150) if request.param == "many bins" else random_spec(request.param)
    model = topstat.Workspace(spec).model()
    # Free factors on random samples can be degenerate, which has tests of its own.
    free = ~model.parameters.constrained
    names = [n for n, is_free in zip(model.parameters.names, free, strict=True) if is_free]
    model = model.with_parameters(model.parameters.with_fixed({n: 1.0 for n in names if n != "mu"}))
    data = model.asimov(model.parameters.start)
    floating = np.flatnonzero(~model.parameters.fixed)
    hessian = Evaluator(model, data).hessian(model.parameters.start)[np.ix_(floating, floating)]
    return model, data, floating, 2 * np.linalg.inv(hessian)


def test_correlations(fitted):
    model, data, floating, covariance = fitted
    found = topstat.correlations(model, data)
    assert found.names == tuple(model.parameters.names[i] for i in floating)
    np.testing.assert_allclose(found.covariance, covariance, rtol=1e-5, atol=1e-10)
    assert found.to_dict()["matrix"] == found.matrix.tolist()
    sizes = np.sort(np.abs(found.matrix[np.triu_indices(len(floating), 1)]))[::-1][:20]
    rows = found.tables()[0].rows
    assert [abs(found[a, b]) for a, b, _ in rows] == pytest.approx(sizes.tolist())
    assert len({frozenset(row[:2]) for row in rows}) == len(sizes)


def test_errors_of_yields(fitted):
    model, data, floating, covariance = fitted
    found, start = topstat.yields(model, data), model.parameters.start
    steps = 1e-6 * np.eye(len(start))[floating]
    ends = [[model.yields(start + side * step) for step in steps] for side in (1, -1)]
    for channel in found.channels:
        total = 0
        for name, own in (*channel.samples.items(), (None, channel.total)):
            slopes = total
            if name:
                up, down = (np.array([each[channel.channel][name] for each in end]) for end in ends)
                total += (slopes := (up - down) / 2e-6)
            matrix = slopes.T @ covariance @ slopes
            assert own.bin_errors == pytest.approx(np.sqrt(np.diag(matrix)), rel=1e-3, abs=1e-6)
            assert own.error == pytest.approx(np.sqrt(matrix.sum()), rel=1e-3, abs=1e-6)


def test_more_parameters_than_a_matrix_could_hold():
    model = topstat.Workspace(many_bins(30_000)).model()
    found, result = topstat.correlations(model), topstat.fit(model)
    assert found.errors[[0, -1]] == pytest.approx(
        [result[found.names[i]].error for i in (0, -1)], rel=1e-3
    )
    assert found.to_dict()["names"] == ["mu", "n"]
    assert abs(found["mu", "n"]) > 0.5
    with pytest.raises(topstat.InputError, match="one pair at a time"):
        found.matrix  # noqa: B018

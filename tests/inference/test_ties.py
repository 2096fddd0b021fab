"""Toys with the data's counts tie with the data just enough for a test to keep its level."""

import numpy as np
import pytest
from counting_experiment import Counting
from workspace_examples import modifier, normfactor, normsys, sample, workspace_spec

import topstat
from topstat.inference.toys import tie_width

MODIFIERS = {
    "normsys": normsys("rate", 1 / 1.5, 1.5),
    "staterror": modifier("staterror", "rate", [0.1]),
    "shapesys": modifier("shapesys", "rate", [0.1]),
}


@pytest.mark.parametrize(("kind", "datum"), [("normsys", 0), ("staterror", 0), ("shapesys", 4)])
def test_toys_give_the_p_value_of_the_sum_over_outcomes(kind, datum):
    samples = sample("signal", [2.4], normfactor()), sample("background", [0.2], MODIFIERS[kind])
    model = topstat.Workspace(workspace_spec({"region": ([3], *samples)})).model()
    found = topstat.significance(model, toys=40_000).observed
    exact = Counting("significance", kind, 0.5, 0.2)
    expected = exact.p_value(3, np.abs(exact.data - datum).argmin(), tie_width)
    # The sum's steps of 0.03σ in the auxiliary datum move it by up to 3%.
    assert found.p_value == pytest.approx(expected, abs=4 * found.p_value_error + 0.03 * expected)


@pytest.mark.parametrize(
    ("narrower", "case"),
    [
        (0, ("significance", "normsys", 0.1, 0.2)),
        (0, ("significance", "staterror", 0.5, 0.2)),
        (0.5, ("significance", "shapesys", 2**-0.5, 20)),
        (0, ("feldman-cousins", "normsys", 0.5, 0.01, 1.2, True)),
        (0.2, ("feldman-cousins", "shapesys", 1, 1, 1.2, True)),
        (0, ("cls", "normsys", 0.1, 0.3, 4)),
    ],
    ids=str,
)
def test_a_true_hypothesis_is_rejected_no_more_often_than_stated(narrower, case):
    exact = Counting(*case)
    assert exact.rejections(tie_width).max() <= 1 < exact.rejections(lambda _: narrower).max()


def test_large_systematics_cost_little_power():
    exact = Counting("significance", "normsys", 0.5, 1)
    assert exact.rejections(tie_width).mean() > 1.25 * exact.rejections(lambda _: 0.5).mean()

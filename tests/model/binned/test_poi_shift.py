"""A nuisance that shifts the POI leaves its value, and adds to its error in quadrature."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

import topstat
from topstat.formats import stored
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.model.binned.morphing import Basis, Morphing
from topstat.model.binned.poi_shift import with_poi_shift
from topstat.model.binned.specification import Channel, Declaration, Specification, Template

EDGES = np.linspace(-4, 4, 17)
FLAT = Template("flat", np.full(16, 400.0), ["level"])


def peak(x):
    return 4000 * np.diff(norm.cdf(EDGES, x))


def morphed():
    points = np.linspace(-1, 1, 9)[:, None]
    basis = Basis.polynomial("x", 0.0, -1, 1, 5)
    morphing = Morphing.through([basis], points, np.array([peak(x) for x in points[:, 0]]))
    signal = Template("signal", peak(0), morphing=morphing)
    return Specification([Channel("c", [signal, FLAT], peak(0))], pois=("x",))


def scaled(factor="x", **more):
    signal = Template("signal", peak(0), [factor])
    parameters = {"x": Declaration(1, (-5, 5))}
    return Specification([Channel("c", [signal, FLAT], peak(0))], parameters, pois=("x",), **more)


def stretched():
    return Workspace.of(morphed()).specification()


def measured(source, counts):
    result = topstat.fit(HistogramModel(source.with_observations(counts)))
    return result.parameters["x"].value, result.parameters["x"].error


@pytest.mark.parametrize(
    ("make", "truth"),
    [
        (morphed, 0.0),
        (morphed, 0.7),
        (scaled, 0.0),
        (scaled, 2.0),
        (lambda: scaled("f", formulas={"f": "x**2 + x"}), 1.0),
        (stretched, 0.0),
    ],
)
def test_the_error_grows_in_quadrature(make, truth):
    source = make()
    counts = HistogramModel(source).expected({"x": truth})[:16]
    value, error = measured(source, counts)
    shifted = stored.from_dict(stored.to_dict(with_poi_shift(source, "shift", 2 * error, "theory")))
    assert shifted.declared("shift").group == "theory"
    after = measured(shifted, counts)
    assert after[0] == pytest.approx(value, abs=0.02 * error)
    assert after[1] == pytest.approx(5**0.5 * error, rel=0.02)


def test_one_sigma_moves_the_yields_as_the_poi_does():
    for source, start in ((morphed(), 0), (scaled(), 1)):
        model = HistogramModel(with_poi_shift(source, "shift", 0.01))
        moved = model.expected({"x": start + 0.01})[:16]
        assert model.expected({"shift": 1})[:16] == pytest.approx(moved, rel=2e-4)


def test_a_workspace_holds_it():
    source = with_poi_shift(scaled(), "shift", 0.2)
    counts = peak(0) + 400
    assert measured(Workspace.of(source).specification(), counts) == pytest.approx(
        measured(source, counts), rel=1e-4
    )


def test_it_needs_a_poi_and_a_new_name():
    with pytest.raises(topstat.InputError, match="parameter of interest"):
        with_poi_shift(replace(scaled(), pois=()), "shift", 1.0)
    with pytest.raises(topstat.InputError, match="already has"):
        with_poi_shift(scaled(), "level", 1.0)

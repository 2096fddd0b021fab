import awkward as ak
import numpy as np
import pytest

from topstat import Events, InputError
from topstat.events.expressions import columns_in, evaluate, passes

NAN = float("nan")
EVENTS = Events(
    {
        "a": np.array([0.0, 2.0, 3.0]),
        "b": np.array([100, 1, 5], dtype=np.int8),
        "kind": np.array(["e", "a|b", "e"], dtype=object),
        "jet_pt": ak.Array([[50.0, 30.0, 10.0], [], [20.0]]),
        "jet_svx": ak.Array([[0, 1, 2], [], [1]]),
        "other": ak.Array([[1.0], [2.0], [3.0, 4.0]]),
    }
)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a > 1 & b < 2", [False, True, False]),
        ("a > 2 || b > 50 && !(a > 0)", [True, False, True]),
        ("not a > 1\n or ~(b > 1)", [True, True, False]),
        ("1 < a < 3", [False, True, False]),
        ("kind == 'a|b'", [False, True, False]),
        ("b * b", [10000, 1, 25]),
        ("(a > 1) + (b < 9)", [0, 2, 2]),
        ("2", [2, 2, 2]),
        ("where(a > 2, sqrt(b - 1), minimum(a, 1))", [0, 1, 2]),
        ("count(jet_svx[:2] > 0)", [1, 0, 1]),
        ("jet_pt[1]", [30, NAN, NAN]),
        ("jet_pt[-1]", [10, NAN, 20]),
        ("jet_svx[1] != 0", [True, False, False]),
        ("sum(jet_pt[1:])", [40, 0, 0]),
        ("sum(jet_pt[:-1])", [80, 0, 0]),
        ("jet_pt[jet_svx > 0][0]", [30, NAN, 20]),
        ("max(jet_pt) - min(jet_pt)", [40, NAN, 0]),
        ("any(jet_pt > 10 * a + 25)", [True, False, False]),
        ("all(jet_pt > 15)", [False, True, True]),
        ("9 ** 9 ** 9", [np.inf] * 3),
    ],
)
def test_values(expression, expected):
    np.testing.assert_array_equal(evaluate(expression, EVENTS), expected)
    np.testing.assert_array_equal(
        evaluate(expression, EVENTS.take(np.array([2, 0]))), expected[::-2]
    )
    assert len(evaluate(expression, EVENTS.take(slice(0)))) == 0


def test_per_jet_values_are_jagged():
    assert evaluate("jet_pt + a", EVENTS).tolist() == [[50, 30, 10], [], [23]]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("jet_pt > 3", "per jet"),
        ("a", "compare it"),
        ("b & 2", "compare it"),
        ("a ^ 2 > 1", r"\*\*"),
        ("a = 1", "=="),
        ("", "not valid"),
        ("jet_pT[0] > 1", "did you mean 'jet_pt'"),
        ("sqr(a) > 1", "did you mean 'sqrt'"),
        ("sqrt(a, a) > 1", "takes 1"),
        ("max(a, b) > 1", "maximum"),
        ("count(jet_svx) > 1", "needs a condition"),
        ("any(jet_pt > other)", "different lengths"),
        ("a[0] > 1", "per-jet"),
        ("kind == 1", "text"),
        ("a.real > 1", "Attribute"),
        ("open('x')", "no function"),
        ("where(a > 1)", "cannot be evaluated"),
        ("a > 1 # first\n and b > 1", "comment"),
        ("-" * 3000 + "a > 1", "expression"),
    ],
)
def test_mistakes_are_named(expression, message):
    with pytest.raises(InputError, match=message):
        passes(expression, EVENTS)


def test_columns_in():
    assert columns_in("count(abs(jet_eta[:4]) < pi) > sum & true") == {"jet_eta", "sum"}

import numpy as np
import pytest

from topstat import InputError
from topstat.model.formulas.graph import Graph
from topstat.model.formulas.parsing import Formulas
from topstat.model.formulas.tape import values_at

NAMES = ["a", "b", "c"]
CASES = {
    "a + 2 * b - c / 3 + -a + +b": lambda a, b, c: 3 * b - c / 3,
    "a * a * b / (1 + c)": lambda a, b, c: a * a * b / (1 + c),
    "(a - 2)**3 + b**-2 + c**0": lambda a, b, c: (a - 2) ** 3 + b**-2 + 1,
    "a**b + 2**c + sqrt(a * c)": lambda a, b, c: a**b + 2**c + np.sqrt(a * c),
    "exp(a * b) * log(c + a)": lambda a, b, c: np.exp(a * b) * np.log(c + a),
    "sin(a * pi) * cos(b + c) + tan(c * a / 2)": lambda a, b, c: (
        np.sin(a * np.pi) * np.cos(b + c) + np.tan(c * a / 2)
    ),
    "tanh(a - b) * arctan(b * c)": lambda a, b, c: np.tanh(a - b) * np.arctan(b * c),
    "abs(a - b) * maximum(b, c**2) + minimum(a, c)**2": lambda a, b, c: (
        abs(a - b) * max(b, c**2) + min(a, c) ** 2
    ),
    "'a' * \n 3": lambda a, b, c: 3 * a,
}


def tape_of(texts):
    graph = Graph()
    steps = Formulas(texts).add_to(graph, lambda name: graph.input(NAMES.index(name)), {"f"})
    return graph.tape([steps["f"]])


def steps_at(tape, steps, x):
    whole = tape._replace(result=steps, slope_steps=len(tape.operation))
    return values_at(whole, x[None])[0]


def differences(function, x, step):
    return np.array([(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(3)])


@pytest.mark.parametrize("text", CASES)
def test_values_and_derivatives_are_those_of_the_plain_function(text):
    tape = tape_of({"f": "g", "g": text, "unused": "1 / a"})

    def plain(x):
        return CASES[text](*x)

    for x in np.random.default_rng(1).uniform(0.3, 1.4, (6, 3)):
        gradient, hessian = np.zeros(3), np.zeros((3, 3))
        gradient[tape.slope_input] = steps_at(tape, tape.slope_step, x)
        hessian[*tape.bend_inputs.T] = steps_at(tape, tape.bend_step, x)
        assert values_at(tape, x[None]).item() == pytest.approx(plain(x), rel=1e-13)
        assert gradient == pytest.approx(differences(plain, x, 1e-6), rel=1e-6, abs=1e-8)
        second = differences(lambda at: differences(plain, at, 1e-4), x, 1e-4)
        assert hessian == pytest.approx(np.triu(second), rel=1e-5, abs=1e-6)


def test_a_long_sum_needs_no_recursion():
    tape = tape_of({"f": "g0", **{f"g{i}": f"g{i + 1} + a" for i in range(3000)}, "g3000": "b"})
    assert values_at(tape, np.array([[1.0, 5, 0]])).item() == 3005


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a ^ 2", r"with \*\*"),
        ("2 a", "multiply with"),
        ("ln(a)", "no function 'ln'"),
        ("exp(a, b)", "takes 1"),
        ("a if b else c", "use parameters"),
        ("a.real", "use parameters"),
        ("__import__('os')", "no function"),
        ("1e999 * a", "finite numbers"),
        ("a # + b", "comment"),
        ("f + 1", "define each other"),
        ("a+" * 3000 + "a", "at most 4000"),
        ("(" * 1000 + "a" + ")" * 1000, "not valid"),
        (2.0, "must be text"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        Formulas({"f": text})

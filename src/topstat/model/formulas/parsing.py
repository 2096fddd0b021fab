"""Formulas as users type them. The text is only parsed, and never run."""

import ast
import math
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from topstat._support.errors import InputError, located, unknown_name
from topstat.model.formulas.graph import Graph
from topstat.model.formulas.tape import Operation

LONGEST_FORMULA = 4000

PI = "pi"
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: Graph.add,
    ast.Sub: Graph.subtract,
    ast.Mult: Graph.multiply,
    ast.Div: Graph.divide,
    ast.Pow: Graph.power,
    ast.USub: Graph.negative,
    ast.UAdd: lambda _, a: a,
}
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "sqrt": lambda g, a: g.power(a, g.constant(0.5)),
    "exp": lambda g, a: g.apply(Operation.EXP, a),
    "log": lambda g, a: g.apply(Operation.LOG, a),
    "sin": lambda g, a: g.apply(Operation.SIN, a),
    "cos": lambda g, a: g.apply(Operation.COS, a),
    "tan": lambda g, a: g.divide(g.apply(Operation.SIN, a), g.apply(Operation.COS, a)),
    "tanh": lambda g, a: g.apply(Operation.TANH, a),
    "arctan": lambda g, a: g.apply(Operation.ARCTAN, a),
    "abs": lambda g, a: g.maximum(a, g.negative(a)),
    "maximum": Graph.maximum,
    "minimum": lambda g, a, b: g.negative(g.maximum(g.negative(a), g.negative(b))),
}
_TURNING = ("sin", "cos", "tan", "abs")
_OF_TWO = ("maximum", "minimum")


class Formulas:
    """Formulas by name, which may use each other. A name that is no word goes in quotes."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._terms, self._reads = dict[str, list[ast.expr]](), dict[str, list[str]]()
        for name, text in texts.items():
            with located(f"the formula {name!r}"):
                self._terms[name] = _parse(text)
            self._reads[name] = [n for n in map(_name_of, self._terms[name]) if n is not None]
        try:
            order = [n for n in TopologicalSorter(self._reads).static_order() if n in texts]
        except CycleError as error:
            raise InputError(f"formulas define each other: {' → '.join(error.args[1])}") from error
        # The parameters on which each formula rests, in the order that they can be worked out.
        self.inputs: dict[str, tuple[str, ...]] = {}
        for name in order:
            found = (each for read in self._reads[name] for each in self.inputs.get(read, (read,)))
            self.inputs[name] = tuple(dict.fromkeys(found))

    @cached_property
    def products(self) -> set[str]:
        """The formulas that only multiply and divide parameters, each of them once."""
        return self._reading_once(_is_in_product)

    @cached_property
    def monotonic(self) -> set[str]:
        """Those that plainly never turn back along any one parameter."""
        return self._reading_once(_is_monotonic)

    def _reading_once(self, is_allowed: Callable[[ast.expr], bool]) -> set[str]:
        found = set[str]()
        for name, inputs in self.inputs.items():
            reads = [self.inputs.get(read, (read,)) for read in self._reads[name]]
            is_plain = all(read in found or read not in self.inputs for read in self._reads[name])
            if is_plain and sum(map(len, reads)) == len(inputs):
                found.update([name] * all(map(is_allowed, self._terms[name])))
        return found

    def needed_by(self, names: Collection[str]) -> list[str]:
        """The formulas among these names and those that they read, each after its own inputs."""
        needed = set(names)
        for name in reversed(self.inputs):
            needed.update(self._reads[name] if name in needed else ())
        return [name for name in self.inputs if name in needed]

    def add_to(
        self, graph: Graph, parameter: Callable[[str], int], wanted: Collection[str]
    ) -> dict[str, int]:
        """The steps of the `wanted` formulas in a graph, where `parameter` finds a parameter's."""
        results: dict[str, int] = {}
        for name in self.needed_by(wanted):
            steps: dict[ast.expr, int] = {}
            for term in self._terms[name]:
                if (read := _name_of(term)) is not None:
                    steps[term] = results[read] if read in results else parameter(read)
                else:
                    steps[term] = _step(graph, term, [steps[each] for each in _operands(term)])
            results[name] = steps[self._terms[name][-1]]
        return {name: step for name, step in results.items() if name in wanted}


def quoted(name: str) -> str:
    """A name as it stands in a formula, whose spaces are collapsed and which cannot hold a #."""
    return repr(name).replace("  ", r"\x20\x20").replace("#", r"\x23")


def _parse(text: str) -> list[ast.expr]:
    """The formula's terms, each after its operands."""
    if not isinstance(text, str) or len(text) > LONGEST_FORMULA:
        raise InputError(f"it must be text of at most {LONGEST_FORMULA} characters")
    if "#" in text:
        raise InputError("it cannot hold a comment")
    text = " ".join(text.split())
    try:
        terms = [ast.parse(text, mode="eval").body]
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError("it is not valid; check its brackets, and multiply with *") from error
    for term in terms:
        terms += _operands(term)
        # Python folds look-alikes such as µ and μ into one, and parameters' names keep them apart.
        if isinstance(term, ast.Name) and not text.isascii():
            term.id = ast.get_source_segment(text, term) or term.id
    return terms[::-1]


def _operands(term: ast.expr) -> list[ast.expr]:
    match term:
        case ast.Name() | ast.Constant(value=str()):
            return []
        case ast.Constant(value=int(number) | float(number)) if abs(number) < 1e300:
            return []
        case ast.UnaryOp(op=operator) if type(operator) in _OPERATORS:
            return [term.operand]
        case ast.BinOp(op=operator) if type(operator) in _OPERATORS:
            return [term.left, term.right]
        case ast.BinOp(op=ast.BitXor()):
            raise InputError("write a power with **, not ^")
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            if name not in _FUNCTIONS:
                raise unknown_name("function", name, _FUNCTIONS)
            if len(term.args) != (wanted := 1 + (name in _OF_TWO)):
                raise InputError(f"{name} takes {wanted} argument(s), not {len(term.args)}")
            return term.args
    raise InputError(f"use parameters, finite numbers, + - * / ** and {', '.join(_FUNCTIONS)}")


def _is_in_product(term: ast.expr) -> bool:
    multiplies = isinstance(term, ast.BinOp) and isinstance(term.op, ast.Mult | ast.Div)
    return multiplies or isinstance(term, ast.Name | ast.Constant)


def _is_monotonic(term: ast.expr) -> bool:
    match term:
        case ast.Call(func=ast.Name(id=name)):
            return name not in _TURNING
        case ast.BinOp(op=ast.Pow(), left=base):
            return isinstance(base, ast.Constant) and _name_of(base) is None
    return True


def _name_of(term: ast.expr) -> str | None:
    match term:
        case ast.Name(id=name) if name != PI:
            return name
        case ast.Constant(value=str(name)):
            return name
    return None


def _step(graph: Graph, term: ast.expr, operands: list[int]) -> int:
    match term:
        case ast.UnaryOp() | ast.BinOp():
            return _OPERATORS[type(term.op)](graph, *operands)
        case ast.Call(func=ast.Name(id=name)):
            return _FUNCTIONS[name](graph, *operands)
        case ast.Constant(value=int(number) | float(number)):
            return graph.constant(number)
    return graph.constant(math.pi)

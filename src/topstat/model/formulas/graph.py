"""Building formulas step by step, and differentiating them by the chain rule."""

from collections.abc import Sequence

import numpy as np
import scipy

from topstat._support.arrays import Ints
from topstat._support.errors import InputError
from topstat.model.formulas.tape import Operation, Tape

MOST_STEPS = 1_000_000
# A root's slope at zero is infinite, which no minimiser can use, so it is taken here instead.
_BESIDE_ZERO = 1e-20
_MOST_FACTORS = 64


class Graph:
    """Each method returns the number of a step. Equal steps are made once."""

    def __init__(self) -> None:
        self._steps: list[tuple[Operation, int, int, float]] = []
        self._numbers: dict[tuple[Operation, int, int, float], int] = {}
        self._polynomials: list[scipy.interpolate.PPoly] = []
        self._slopes: list[dict[int, int]] = []
        self._zero, self._one = self.constant(0.0), self.constant(1.0)

    def constant(self, value: float) -> int:
        return self._step(Operation.CONSTANT, constant=float(value))

    def input(self, position: int) -> int:
        """The parameter at this position."""
        return self._step(Operation.INPUT, position)

    def add(self, a: int, b: int) -> int:
        x, y = self._known(a), self._known(b)
        if x is not None and y is not None:
            return self.constant(x + y)
        return b if x == 0 else a if y == 0 else self._step(Operation.ADD, *sorted((a, b)))

    def multiply(self, a: int, b: int) -> int:
        x, y = self._known(a), self._known(b)
        if x is not None and y is not None:
            return self.constant(x * y)
        if x == 0 or y == 0:
            return self._zero
        return b if x == 1 else a if y == 1 else self._step(Operation.MULTIPLY, *sorted((a, b)))

    def negative(self, a: int) -> int:
        return self.multiply(self.constant(-1.0), a)

    def subtract(self, a: int, b: int) -> int:
        return self.add(a, self.negative(b))

    def divide(self, a: int, b: int) -> int:
        known = self._known(b)
        inverse = self.constant(1 / known) if known else self.apply(Operation.INVERSE, b)
        return self.multiply(a, inverse)

    def power(self, a: int, b: int) -> int:
        """A whole power is a product, which holds for a base of any sign."""
        exponent = self._known(b)
        if exponent is None or not (exponent.is_integer() and abs(exponent) <= _MOST_FACTORS):
            return self._step(Operation.POWER, a, b)
        product = self._one
        for _ in range(int(abs(exponent))):
            product = self.multiply(product, a)
        return product if exponent >= 0 else self.divide(self._one, product)

    def maximum(self, a: int, b: int) -> int:
        first = self.apply(Operation.POSITIVE, self.subtract(a, b))
        return self.add(self.multiply(first, a), self.multiply(self.subtract(self._one, first), b))

    def apply(self, function: Operation, a: int) -> int:
        """A function of one number."""
        return self._step(function, a)

    def piecewise(self, polynomial: "scipy.interpolate.PPoly", a: int) -> int:
        self._polynomials.append(polynomial)
        return self._step(Operation.PIECEWISE, a, len(self._polynomials) - 1)

    def tape(self, results: Sequence[int], *, bends: bool = True) -> Tape:
        """The steps so far, then those for the slopes of `results`, and perhaps their `bends`."""
        slopes = [self._slopes_of(result) for result in results]
        slope_steps = len(self._steps)
        seconds = [
            (formula, i, j, step)
            for formula, own in enumerate(slopes if bends else ())
            for i, slope in own.items()
            for j, step in self._slopes_of(slope).items()
            if i <= j
        ]
        operation, left, right, constant = zip(*self._steps, strict=True)
        bend_table = _indices(seconds).reshape(-1, 4)
        terms = max((len(each.c) for each in self._polynomials), default=1)
        pieces = [
            np.pad(each.c.T, [(0, 0), (terms - len(each.c), 0)]) for each in self._polynomials
        ]
        return Tape(
            operation=_indices(operation),
            left=_indices(left),
            right=_indices(right),
            constant=np.array(constant),
            slope_steps=slope_steps,
            result=_indices(results),
            first_slope=_indices(np.cumsum([0, *map(len, slopes)])),
            slope_input=_indices([i for own in slopes for i in own]),
            slope_step=_indices([step for own in slopes for step in own.values()]),
            bend_formula=bend_table[:, 0].copy(),
            bend_inputs=bend_table[:, 1:3].copy(),
            bend_step=bend_table[:, 3].copy(),
            first_piece=_indices(np.cumsum([0, *map(len, pieces)])),
            piece_start=np.concatenate([[], *(each.x[:-1] for each in self._polynomials)]),
            piece_terms=np.vstack([np.empty((0, terms)), *pieces]).copy(),
        )

    def _slopes_of(self, step: int) -> dict[int, int]:
        """By input. Steps are differentiated in their order, so that nothing recurses."""
        while len(self._slopes) <= step:
            self._slopes.append(self._differentiate(len(self._slopes)))
        return self._slopes[step]

    def _differentiate(self, step: int) -> dict[int, int]:
        operation, left, right, _ = self._steps[step]
        if operation in (Operation.CONSTANT, Operation.POSITIVE):
            return {}
        if operation == Operation.INPUT:
            return {left: self._one}
        binary = operation in (Operation.ADD, Operation.MULTIPLY, Operation.POWER)
        slopes: dict[int, int] = {}
        for side, operand in enumerate((left, right) if binary else (left,)):
            outer = self._partial(step, side) if self._slopes[operand] else self._zero
            for i, inner in self._slopes[operand].items():
                slopes[i] = self.add(slopes.get(i, self._zero), self.multiply(outer, inner))
        return {i: slope for i, slope in slopes.items() if slope != self._zero}

    def _partial(self, step: int, side: int) -> int:
        """A step's derivative by its left operand (side 0) or its right."""
        operation, a, b, _ = self._steps[step]
        match operation:
            case Operation.ADD:
                return self._one
            case Operation.MULTIPLY:
                return a if side else b
            case Operation.INVERSE:
                return self.negative(self.multiply(step, step))
            case Operation.POWER:
                base = self.add(a, self.constant(_BESIDE_ZERO))
                if side:
                    return self.multiply(step, self.apply(Operation.LOG, base))
                return self.multiply(b, self.power(base, self.subtract(b, self._one)))
            case Operation.EXP:
                return step
            case Operation.LOG:
                return self.apply(Operation.INVERSE, a)
            case Operation.SIN:
                return self.apply(Operation.COS, a)
            case Operation.COS:
                return self.negative(self.apply(Operation.SIN, a))
            case Operation.TANH:
                return self.subtract(self._one, self.multiply(step, step))
            case Operation.ARCTAN:
                return self.divide(self._one, self.add(self._one, self.multiply(a, a)))
        return self.piecewise(self._polynomials[b].derivative(), a)

    def _known(self, step: int) -> float | None:
        operation, _, _, constant = self._steps[step]
        return constant if operation == Operation.CONSTANT else None

    def _step(self, kind: Operation, left: int = 0, right: int = 0, constant: float = 0.0) -> int:
        step = kind, left, right, constant
        if step not in self._numbers:
            if len(self._steps) == MOST_STEPS:
                raise InputError(f"the formulas and their derivatives exceed {MOST_STEPS:,} steps")
            self._numbers[step] = len(self._steps)
            self._steps.append(step)
        return self._numbers[step]


def _indices(values: object) -> Ints:
    return np.array(values, dtype=np.uint32)

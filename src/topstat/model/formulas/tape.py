"""A list of scalar operations that gives some formulas' values and first two derivatives."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from topstat._jit.compiled import entry_point, inlined, kernel, stay_separate
from topstat._support.arrays import Floats, Ints


class Operation(IntEnum):
    """What a step does with its `left` and `right` operands, which are earlier steps."""

    CONSTANT = 0
    INPUT = 1  # `left` is the parameter's position
    ADD = 2
    MULTIPLY = 3
    INVERSE = 4
    POWER = 5
    EXP = 6
    LOG = 7
    SIN = 8
    COS = 9
    TANH = 10
    ARCTAN = 11
    POSITIVE = 12  # 1 if `left` is above zero, and else 0
    PIECEWISE = 13  # `right` is the number of a piecewise polynomial


class Tape(NamedTuple):
    """Formula k is step `result[k]`. Its slopes run from `first_slope[k]` to `first_slope[k + 1]`.

    Values and slopes need only the first `slope_steps` steps.
    """

    operation: Ints
    left: Ints
    right: Ints
    constant: Floats
    slope_steps: int
    result: Ints
    first_slope: Ints
    slope_input: Ints
    slope_step: Ints
    bend_formula: Ints  # second derivatives, one for each unordered pair of inputs
    bend_inputs: Ints
    bend_step: Ints
    first_piece: Ints  # by piecewise polynomial
    piece_start: Floats
    piece_terms: Floats  # [piece, falling powers of x − its start]


@kernel
def run(tape: Tape, x: Floats, out: Floats, first: int, last: int) -> None:
    """Write the steps from `first` up to `last`, at the parameter values `x`."""
    stay_separate()
    for step in range(first, last):
        operation, left, right = tape.operation[step], tape.left[step], tape.right[step]
        if operation == Operation.CONSTANT:
            out[step] = tape.constant[step]
        elif operation == Operation.INPUT:
            out[step] = x[left]
        elif operation == Operation.ADD:
            out[step] = out[left] + out[right]
        elif operation == Operation.MULTIPLY:
            out[step] = out[left] * out[right]
        elif operation == Operation.POWER:
            out[step] = out[left] ** out[right]
        elif operation == Operation.PIECEWISE:
            out[step] = _piecewise(tape, right, out[left])
        else:
            out[step] = _function(operation, out[left])


@inlined
def _function(operation: int, x: float) -> float:
    if operation == Operation.INVERSE:
        return 1.0 / x
    if operation == Operation.EXP:
        return math.exp(x)
    if operation == Operation.LOG:
        return math.log(x)
    if operation == Operation.SIN:
        return math.sin(x)
    if operation == Operation.COS:
        return math.cos(x)
    if operation == Operation.TANH:
        return math.tanh(x)
    if operation == Operation.ARCTAN:
        return math.atan(x)
    return 1.0 if x > 0.0 else 0.0


@inlined
def _piecewise(tape: Tape, polynomial: int, x: float) -> float:
    """The outermost pieces go on for ever."""
    piece, last = int(tape.first_piece[polynomial]), int(tape.first_piece[polynomial + 1]) - 1
    while piece < last and x >= tape.piece_start[piece + 1]:
        piece += 1
    value = 0.0
    for power in range(tape.piece_terms.shape[1]):
        value = value * (x - tape.piece_start[piece]) + tape.piece_terms[piece, power]
    return value


def values_at(tape: Tape, points: Floats) -> Floats:
    """The formulas' values, with a row for each row of parameter values."""
    return steps_at(tape, points)[:, tape.result]


def steps_at(tape: Tape, points: Floats) -> Floats:
    """The same for every step that values and slopes need."""
    steps = np.empty((len(points), tape.slope_steps))
    if len(tape.result):
        _run_rows(tape, np.require(points, np.float64, ["C", "W"]), steps)
    return steps


@entry_point("model")
def _run_rows(tape: Tape, points: Floats, steps: Floats) -> None:
    for row in range(len(points)):
        run(tape, points[row], steps[row], 0, tape.slope_steps)

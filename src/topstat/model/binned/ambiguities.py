"""Where a model's templates can give −2 ln L several minima."""

from collections import Counter
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.model.binned.coefficients import Numbered
from topstat.model.binned.layout import PackedModel
from topstat.model.binned.powers import powers_in
from topstat.model.binned.specification import Specification
from topstat.model.formulas.tape import Operation

# A systematic nearly empties a sample if it takes this share of it, and that of the whole bin.
_LARGE_LOSS, _SHARE_OF_BIN = 0.75, 0.1
# It is plainly one-sided if its even part is worth this many σ, and that share of its odd part.
_LEAST_EVEN, _SHARE_OF_ODD = 1.2, 0.7
_ALL_COMBINATIONS = 4
_MOST_FLIPPED = 15


class Ambiguities(NamedTuple):
    """One entry per parameter.

    Yields are `non_linear` in some, such as those that coefficients are `derived_from`. `elusive`
    factors multiply a sample that one systematic can nearly empty, so a large factor on what is
    left may fit as well as a small one on the whole.
    `one_sided` is the size, in σ, of the change that a systematic makes at both of its sides, or
    zero if that matters little.
    """

    non_linear: Bools
    derived_from: Bools
    elusive: Bools
    one_sided: Floats

    @classmethod
    def of(cls, layout: PackedModel, parameters: int) -> Self:
        """Those of a model's nominal templates."""
        non_linear, derived_from, elusive = np.zeros((3, len(layout.column)), dtype=np.bool_)
        squares = np.zeros((len(layout.column), 2))
        bent = _bending_inputs(layout, parameters)
        non_linear[bent] = derived_from[bent] = True
        for pieces in layout.templates:
            channel = [each for each in pieces if not each.errors]
            whole = np.sum([template.nominal for template in channel], axis=0)
            numbers, sizes = _squared_changes(channel, parameters, 1 / np.maximum(whole, 1))
            non_linear[numbers] = True
            squares[numbers] += sizes
            for template in channel:
                shapes = [parts for i, parts in template.shifts.items() if i < parameters]
                if template.factors and shapes:
                    odd, even = np.swapaxes(shapes, 0, 1)
                    least = np.maximum(_LARGE_LOSS * template.nominal, _SHARE_OF_BIN * whole)
                    elusive[template.factors] |= (np.abs(odd) - even > least).any()
        odd, even = np.sqrt(squares[:parameters]).T
        one_sided = even * (even > np.maximum(_LEAST_EVEN, _SHARE_OF_ODD * odd))
        return cls(
            non_linear[:parameters], derived_from[:parameters], elusive[:parameters], one_sided
        )

    def padded(self, size: int) -> Self:
        """With empty entries for derived quantities, up to so many parameters."""
        return self._replace(
            **{k: np.pad(v, (0, size - len(v))) for k, v in self._asdict().items()}
        )

    def sides(self, floating: Bools) -> Floats:
        """Rows of ±1 for the plainly one-sided systematics, and 0 for other parameters.

        A few get every combination. More get 16, in which each pair has all four equally often.
        """
        sizes = self.one_sided * floating
        chosen = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_FLIPPED)]
        if len(chosen) <= _ALL_COMBINATIONS:
            signs = np.array([*product((1.0, -1.0), repeat=len(chosen))] if len(chosen) else [])
        else:
            masks = sorted(range(1, _MOST_FLIPPED + 1), key=int.bit_count)[: len(chosen)]
            signs = (-1.0) ** np.bitwise_count(np.arange(_MOST_FLIPPED + 1)[:, None] & masks)
        rows = np.zeros((len(signs), len(sizes)))
        rows[:, chosen] = signs.reshape(len(signs), len(chosen))
        return rows


def _bending_inputs(layout: PackedModel, parameters: int) -> list[int]:
    """The inputs of derived coefficients, unless yields are as linear in them as in any factor.

    They are for a factor such as 1 − F0 − FL, if the sample's other factors have other inputs.
    """
    tape = layout.tape
    inputs = np.split(tape.slope_input, tape.first_slope[1:])[:-1]
    slopes = np.split(tape.operation[tape.slope_step], tape.first_slope[1:])[:-1]
    bent = {parameters + k for k, own in enumerate(slopes) if (own != Operation.CONSTANT).any()}
    for each in (t for channel in layout.templates for t in channel) if len(inputs) else ():
        shapes = {*each.normsys, *each.histosys}
        own = [[n] if n < parameters else inputs[n - parameters] for n in (*each.factors, *shapes)]
        read = Counter(int(i) for numbers in own for i in numbers)
        bent |= shapes | {
            n for n, i in zip(each.factors, own, strict=False) if any(read[j] > 1 for j in i)
        }
    return [i for n in bent if n >= parameters for i in inputs[n - parameters].tolist()]


def plain_inputs(source: Specification, constrained: set[str]) -> set[str]:
    """The parameters that their formulas leave no more ambiguous than any factor or systematic.

    Those formulas are the powers of a move, factors that are only products, and monotonic factors
    of `constrained` parameters.
    """
    templates, used = list(source.templates()), source.parsed.needed_by(source.drivers)
    inputs = {name: source.parsed.inputs[name] for name in used}
    driving = {name for each in templates for name in (*each.rates, *each.shapes)}
    morphed = {name for each in templates if each.morphing for name in each.morphing.parameters}
    steady = {name for name in source.parsed.monotonic & {*used} if constrained >= {*inputs[name]}}
    powers, products = set(powers_in(source)), (source.parsed.products | steady) - driving
    in_powers, in_products, others = (
        {name for formula in own for name in inputs.get(formula, ())}
        for own in (powers, products, inputs.keys() - powers - products)
    )
    return (in_powers | (in_products - morphed - driving)) - others


def _squared_changes(
    channel: list[Numbered], parameters: int, weights: Floats
) -> tuple[list[int], Floats]:
    """A channel's systematics, and the χ² of the odd and of the even part of each one's change."""
    numbers = sorted({i for t in channel for i in (*t.normsys, *t.histosys) if i < parameters})
    rows, nominal = (
        {i: row for row, i in enumerate(numbers)},
        np.array([t.nominal for t in channel]),
    )
    rates, shapes = np.zeros((len(numbers), 2, len(channel))), dict[int, Floats]()
    for place, template in enumerate(channel):
        for i in rows.keys() & template.normsys:
            high, low = template.normsys[i]
            rates[rows[i], :, place] = (high - low) / 2, (high + low) / 2 - 1
        for i in rows.keys() & template.shifts:
            shapes[rows[i]] = shapes.get(rows[i], 0.0) + template.shifts[i]
    # A rate needs no array of bins, of which a large model would have hundreds.
    squares = np.sum(rates @ (nominal * weights @ nominal.T) * rates, axis=-1).clip(0)
    if shapes:
        squares[[*shapes]] = (rates[[*shapes]] @ nominal + [*shapes.values()]) ** 2 @ weights
    return numbers, squares

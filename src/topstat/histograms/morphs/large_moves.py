"""The second and third order of the systematics that move a peak.

Moves add up, so those orders are powers of their sum. HistFactory has a curve for each systematic
alone, which is no parabola either. It would widen the peak when two moves cancel, and let the
data's noise tell a move from the morph's parameter.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.morphs.variations import Moves
from topstat.model.binned.powers import Sum, power_formula, power_name
from topstat.model.binned.specification import Template
from topstat.model.formulas.parsing import LONGEST_FORMULA

# As √χ². HistFactory misses a sixth of the second order within 1σ, and six times the third at 2σ.
_LEAST_ORDERS = {2: 0.2, 3: 0.03}
# As √χ². About a third of a product passes for a move of the parameter.
_LEAST_PRODUCT = 0.4
# As √χ². A fourth order of this size narrows the interval by about 5%.
_LARGEST_FOURTH, _HARMLESS_FOURTH = 0.5, 0.05
# Where the data measure a sum, they may put it so far out. The fourth order then pulls it.
_REACH, _LARGEST_PULL = 1.8, 0.3
_LEAST_COEFFICIENT = 0.02


class HigherOrders(NamedTuple):
    """The templates by channel with those orders as shapes, and the formulas that drive them.

    `following` has those shapes at each point of the morph's box, by channel and name.
    """

    templates: dict[str, Template]
    formulas: dict[str, str]
    following: dict[tuple[str, str], Floats]


class _Power(NamedTuple):
    """A power of a sum of systematics, and its `changes` of the bins at each point of the box."""

    label: str
    terms: Sum
    power: int
    changes: Floats


def with_higher_orders(
    morph: Morph,
    templates: Mapping[str, Template],
    yields: Mapping[str, Floats],
    slopes: Mapping[str, Floats],
    event: float,
) -> HigherOrders:
    """`yields` are the morph's at its points, and `slopes` at the reference, which is the last.

    One `event` of the data has this weight.
    """
    found = HigherOrders(dict(templates), {}, {})
    for channel, template in templates.items():
        shapes, errors = dict(template.shapes), np.sqrt(event * (np.abs(template.nominal) + event))
        if not (shapes and (moves := Moves.of(morph, channel, template.nominal))):
            continue
        sums, points = list(_sums(moves, template)), morph.box.points
        powers: list[_Power] = []
        for index, (terms, move) in enumerate(sums, start=1):
            (orders,) = moves.orders(move, points[-1:], yields[channel][-1:])
            fourth = math.hypot(*orders[2] / np.sqrt(np.abs(template.nominal) + 1))
            if fourth > _HARMLESS_FOURTH:
                _check_measured(morph, terms, fourth, templates, slopes, {channel: orders[1]})
            sizes = np.linalg.norm(orders / errors, axis=1)
            if kept := [n for n, least in _LEAST_ORDERS.items() if sizes[n - 2] > least]:
                everywhere = moves.orders(move, points, yields[channel])
                powers += [_Power(str(index), terms, n, everywhere[:, n - 2]) for n in kept]
        powers += _products(moves, sums, shapes, yields[channel], errors)
        for label, terms, power, changes in (each for each in powers if each.terms):
            # Each systematic at ±1σ leaves the sample as it was.
            part = np.outer([power % 2, 1 - power % 2], changes[-1])
            shapes |= {n: shapes[n] - size**power * part for n, size in terms.items()}
            name = power_name(f"move {label} of {template.name} in {channel}", power)
            found.following[channel, name] = rows = changes[:, None] * [[1], [0]]
            shapes[name], found.formulas[name] = rows[-1], power_formula(terms, power)
        found.templates[channel] = replace(template, shapes=shapes)
    return found


def _sums(moves: Moves, template: Template) -> Iterator[tuple[Sum, Floats]]:
    """The principal components of the shapes' moves, each with its move."""
    each = np.array([moves.of_shape(*rows) for rows in template.shapes.values()])
    for sizes in np.linalg.svd(moves.distances(each), full_matrices=False).U.T[: each.shape[1]]:
        sizes = np.round(sizes * np.sign(sizes[np.abs(sizes).argmax()]), 4)
        yield _largest(dict(zip(template.shapes, sizes.tolist(), strict=True))), sizes @ each


def _largest(terms: Sum) -> Sum:
    """Those that matter, and that a formula can hold."""
    ranked = sorted(terms.items(), key=lambda term: -abs(term[1]))
    kept = {name: round(size, 4) for name, size in ranked if abs(size) > _LEAST_COEFFICIENT}
    while len(power_formula(kept, 2)) > LONGEST_FORMULA:
        kept.popitem()
    return kept


def _products(
    moves: Moves,
    sums: Sequence[tuple[Sum, Floats]],
    shapes: Mapping[str, Floats],
    yields: Floats,
    errors: Floats,
) -> Iterator[_Power]:
    """What a move does to the other changes, as a scale carries a change of resolution along.

    These too are reduced to principal components, and each product is ((a + b)² − (a − b)²)/4.
    """
    rest, points = np.array([odd for odd, _ in shapes.values()]), moves.morph.box.points
    for i, (first, move) in enumerate((each for each in sums if each[1].any()), start=1):
        own = moves.distances(move) * np.sqrt(moves.contents)
        rest = rest - np.outer([first.get(name, 0.0) for name in shapes], own)
        (carried,) = moves.carried(move, rest, points[-1:], yields[-1:])
        directions, sizes, _ = np.linalg.svd(carried / errors, full_matrices=False)
        if not len(kept := directions.T[sizes > _LEAST_PRODUCT]):
            continue
        everywhere = moves.carried(move, kept @ rest, points, yields)
        for j, row in enumerate(kept):
            for word, sign in (("plus", 1), ("minus", -1)):
                terms = {
                    n: first.get(n, 0.0) + sign * x
                    for n, x in zip(shapes, row.tolist(), strict=True)
                }
                yield _Power(
                    f"{i} {word} change {j + 1}", _largest(terms), 2, sign * everywhere[:, j] / 4
                )


def _check_measured(
    morph: Morph,
    terms: Sum,
    fourth: float,
    templates: Mapping[str, Template],
    slopes: Mapping[str, Floats],
    cubes: Mapping[str, Floats],
) -> None:
    """Refuse a sum whose fourth order matters within the range that the data leave it."""
    columns = []
    for channel, template in templates.items():
        own = [size * template.shapes[n][0] for n, size in terms.items() if n in template.shapes]
        cube = sum(size**4 for size in terms.values()) * cubes.get(channel, 0.0)
        rows = np.vstack(
            [sum(own, -cube + 0 * template.nominal), template.nominal, slopes[channel]]
        )
        columns.append(rows / np.sqrt(np.abs(template.nominal) + 1))
    linear, free = np.split(np.hstack(columns).T, [1], axis=1)
    seen = np.sum((linear - free @ np.linalg.lstsq(free, linear)[0]) ** 2)
    far = max(_REACH * seen / (1 + seen), 1.0)
    pull = (far**4 - far**2) * (4 * far**3 - 2 * far) * fourth**2 / math.sqrt(1 + seen)
    # The parameters follow as far as they are correlated with the sum.
    pull *= math.sqrt(max(1 - (1 + seen) / (1 + np.sum(linear**2)), 0))
    if fourth > _LARGEST_FOURTH * (1 + seen) or pull > _LARGEST_PULL:
        raise InputError(
            f"{max(terms, key=lambda name: abs(terms[name]))} moves the peak much as "
            f"{' and '.join(morph.parameters)} does, and too far to be profiled with so many "
            "events; treat it as external, fit an observable that measures it, simulate a wider "
            "range of values, or make it a second parameter of the morph"
        )

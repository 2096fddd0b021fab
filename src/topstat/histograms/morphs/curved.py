"""Systematics whose two sides move a morph's parameter by different amounts.

HistFactory continues each side as a straight line. A smooth effect through both is a parabola, and
the difference biases the fit wherever the data put such a systematic beyond its sides.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from topstat._support.arrays import Floats
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.morphs.variations import Moves
from topstat.model.binned.powers import power_formula, power_name
from topstat.model.binned.specification import Template

# In errors of a parameter. An even part of this size adds under 2% to the result's scatter.
_HARMLESS = 0.2


def with_parabolas(
    morph: Morph,
    templates: Mapping[str, Template],
    systematics: Mapping[str, bool],
    slopes: Mapping[str, Floats],
    event: float,
) -> tuple[dict[str, Template], dict[str, str]]:
    """With even parts driven by squares, where that matters and `systematics` allow it.

    Templates and `slopes` are by channel. One `event` of the data has this weight. The powers'
    formulas come second.
    """
    pulls = _even_pulls(templates, systematics, slopes, event) if any(systematics.values()) else {}
    curved = [name for name, pull in pulls.items() if systematics[name] and pull > _HARMLESS]

    found, formulas = dict(templates), {}
    for channel, template in templates.items() if curved else ():
        shapes, moves = dict(template.shapes), Moves.of(morph, channel, template.nominal)
        for name in (each for each in curved if each in template.shapes):
            odd, even = shapes[name]
            cube, steeper = _beyond_sides(moves, odd, even) if moves else (0 * odd, 0 * odd)
            shapes[name] = np.array([odd - cube, -steeper])
            for power, row in ((2, even + steeper), (3, cube)):
                shapes[power_name(name, power)] = np.array([row, 0 * row])
                formulas[power_name(name, power)] = power_formula({name: 1.0}, power)
        found[channel] = replace(template, shapes=shapes)
    return found, formulas


def _beyond_sides(moves: Moves, odd: Floats, even: Floats) -> tuple[Floats, Floats]:
    """The coefficients of θ³ − θ and of θ² − |θ| that make the yields right at ±2 as well.

    A peak that has moved by aθ + bθ² has the second order abθ³ + b²θ⁴/2 too. pyhf has no fourth
    power, but the even part of its own curve goes on as |θ|.
    """
    up, down, far_up, far_down = moves.curved(odd, even, np.array([1.0, -1.0, 2.0, -2.0]))
    return (far_up - far_down - 2 * (up - down)) / 12, (far_up + far_down - 4 * (up + down)) / 4


def with_same_parabolas(template: Template, formulas: Collection[str]) -> Template:
    """A sample that is not morphed, following the systematics whose squares are among these."""
    shapes = dict(template.shapes)
    for name, (odd, even) in () if template.morphing else template.shapes.items():
        if (square := power_name(name, 2)) in formulas and even.any():
            shapes |= {name: np.array([odd, 0 * odd]), square: np.array([even, 0 * even])}
    return replace(template, shapes=shapes)


def _even_pulls(
    templates: Mapping[str, Template],
    names: Collection[str],
    slopes: Mapping[str, Floats],
    event: float,
) -> dict[str, float]:
    """How many errors each shape's even part moves a parameter by, in a linear fit of them all."""
    own = templates.values()
    errors = np.sqrt(event * (np.abs(np.hstack([each.nominal for each in own])) + event))
    shapes = [
        np.hstack([t.shapes.get(n, np.zeros((2, len(t.nominal)))) for t in own]) for n in names
    ]
    odd, even = np.reshape(shapes, (len(names), 2, len(errors))).swapaxes(0, 1) / errors
    moves = np.hstack([slopes[channel] for channel in templates]) / errors
    totals = block_diag(*(each.nominal for each in own)) / errors
    design = np.vstack([moves, totals, odd])
    priors = np.eye(len(design))[:, len(design) - len(names) :]
    responses = np.linalg.pinv(np.hstack([design, priors]).T)[: len(moves)]
    responses /= np.linalg.norm(responses, axis=1, keepdims=True).clip(1e-300)
    pulls = np.abs(responses[:, : len(errors)] @ even.T).max(axis=0)
    return dict(zip(names, pulls.tolist(), strict=True))

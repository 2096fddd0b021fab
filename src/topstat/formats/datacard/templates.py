"""One column of a datacard as a template: its rate, its histogram and what changes them."""

from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.formats.datacard.card import (
    LOG_NORMALS,
    STRENGTH,
    Card,
    Column,
    Effect,
    Nuisance,
    sides_of,
)
from topstat.formats.datacard.histograms import Histograms, Nominal
from topstat.formats.datacard.parameters import linear_name
from topstat.model.binned.specification import Shaping, Template

# A shape's change of the sum is left out if both sides' are smaller than this.
LEAST_RATE_CHANGE = 1e-3
_RATE_TOLERANCE, _GAMMA_TOLERANCE = 0.01, 0.05

_Entries = dict[str, tuple[Nuisance, Effect]]


def template_of(card: Card, column: Column, files: Histograms) -> tuple[Template, Nominal] | None:
    """Also its histogram, at the same scale. None if the process is not in this channel."""
    entries = {n: (u, u.effects[column]) for n, u in card.nuisances.items() if column in u.effects}
    per_event = _gamma_size(card.rates[column], column, entries)
    if not (per_event or card.rates[column]):
        return None
    stored = files.nominal(column)
    with located(f"line {card.rate_line}"):
        total = per_event or _total(card, column, stored)
        if stored and total and not stored.contents.sum() > 0:
            raise InputError(f"the histogram of {column} has no sum above zero; make its rate 0")
    if not total:
        return None
    own = stored or Nominal(np.ones(1), np.zeros(1), np.arange(2.0))
    factors = [STRENGTH] * (column.process in card.signals)
    factors += [name for name, each in card.variables.items() if column in each.columns]
    rates, shapes = dict[str, tuple[float, float]](), _Entries()
    for name, (nuisance, (size, stored_as)) in entries.items():
        kind = nuisance.kind
        if kind in LOG_NORMALS or ("?" in kind and not files.has_varied(column, f"{stored_as}Up")):
            rates.update({name: sides_of(size)[::-1]} if size != 1 else {})
        elif kind.startswith("shape"):
            shapes[name] = entries[name]
        elif size:
            factors.append(linear_name(name, sides_of(size)[1]) if kind == "trG" else name)
    template = _shaped(
        Template(column.process, own.contents, factors, rates), card, column, shapes, files
    )
    scale = total / own.contents.sum()
    return template.scaled(scale), Nominal(scale * own.contents, scale * own.errors, own.edges)


def _gamma_size(rate: float, column: Column, entries: _Entries) -> float:
    """A gmN's α, or zero."""
    found = [(nuisance, effect) for nuisance, effect in entries.values() if nuisance.kind == "gmN"]
    for nuisance, effect in found:
        size = sides_of(effect.size)[1]
        with located(f"line {nuisance.line}"):
            if len(found) > 1:
                raise InputError(f"{column} has {len(found)} gmN entries; keep one")
            expected = size * nuisance.count
            if rate != -1 and abs(expected - rate) > _GAMMA_TOLERANCE * max(rate, _GAMMA_TOLERANCE):
                raise InputError(
                    f"{nuisance.count:g} events times {size:g} is {expected:g}, but the rate of "
                    f"{column} is {rate:g}; make them agree"
                )
        return size
    return 0.0


def _total(card: Card, column: Column, stored: Nominal | None) -> float:
    rate = card.rates[column]
    if not stored:
        if rate == -1:
            raise InputError(f"a rate of -1 takes a histogram's, and {column} has none; give it")
        return rate
    integral = float(stored.contents.sum())
    if rate != -1 and abs(rate - integral) > _RATE_TOLERANCE * max(rate, 1):
        raise InputError(
            f"the rate of {column} is {rate:g}, but its histogram holds {integral:g}; "
            "write -1 to take the histogram's"
        )
    return integral if rate == -1 or column.channel in card.statistics else rate


def _shaped(
    template: Template, card: Card, column: Column, entries: _Entries, files: Histograms
) -> Template:
    """With its shape systematics, and the floor that keeps its bins from going negative."""
    nominal, statistics = template.nominal, card.statistics.get(column.channel)
    logarithmic = any("N" in nuisance.kind for nuisance, _ in entries.values())
    rates, shapes, scales = dict(template.rates), {}, {}
    for name, (nuisance, (scale, stored_as)) in entries.items():
        with located(f"line {nuisance.line}"):
            if isinstance(scale, tuple):
                raise InputError(f"{column} has histograms for {name}, so its entry is one scale")
            if logarithmic != ("N" in nuisance.kind):
                raise InputError(f"{column} has both shape and shapeN lines; give them one type")
            names = f"{stored_as}Up", f"{stored_as}Down"
            sides = np.array([files.varied(column, each, len(nominal)) for each in names])
            if not statistics or statistics.rescales:
                ratios = sides.sum(axis=1) / nominal.sum()
                if not (ratios > 0).all() or np.abs(scale * np.log(ratios)).max() > 40:
                    raise InputError(
                        f"{name} leaves {column} with no events, or far too many; "
                        "mend its histograms, or write - for it"
                    )
                sides /= ratios[:, None]
                if np.abs(ratios - 1).max() >= LEAST_RATE_CHANGE:
                    rates[name] = tuple((ratios**scale).tolist())
        up, down = _log_ratios(sides, nominal) if logarithmic else sides - nominal
        shapes[name], scales[name] = scale * np.array([up - down, up + down]) / 2, scale
    # The smallest scale sets the range in which all the shapes are rounded.
    least = min([1.0, *scales.values()])
    widths = {name: least / scale for name, scale in scales.items() if scale != least}
    shaping: Shaping = "floored" if statistics else "renormalised"
    if logarithmic:
        shaping, nominal = "logarithmic", nominal.clip(0) * nominal.sum() / nominal.clip(0).sum()
    elif not shapes and nominal.min() >= 0:
        shaping = "linear"
    return replace(
        template, nominal=nominal, rates=rates, shapes=shapes, shaping=shaping, widths=widths
    )


def _log_ratios(sides: Floats, nominal: Floats) -> Floats:
    filled = (sides > 0) & (nominal > 0)
    return np.log(np.divide(sides, nominal, out=np.ones_like(sides), where=filled))

"""One declaration for a parameter that several inputs share. Its constraint counts once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError
from topstat.combination.part import Part
from topstat.formats.rewriting.scalars import Scalar
from topstat.model.binned.specification import Declaration
from topstat.model.binned.uses import DERIVED, MEASURED_FACTOR, SMOOTH, common_kind


def is_same_constraint(one: Scalar, other: Scalar) -> bool:
    """To the precision that files keep."""
    first, second = [[each.centre, each.below, each.above, each.tau] for each in (one, other)]
    tolerance = 1e-6 * max(one.above, other.above)
    is_close = np.allclose(first, second, rtol=1e-6, atol=tolerance, equal_nan=True)
    return is_close and one.flat == other.flat and (not one.flat or one.bounds == other.bounds)


def constraint_in_words(own: Scalar) -> str:
    if own.tau:
        return f"a count of {own.centre * own.tau:g}"
    if not own.is_constrained:
        return "flat from {:g} to {:g}".format(*own.bounds) if own.flat else "free"
    error = f"± {own.above:g}" if own.above == own.below else f"+{own.above:g} −{own.below:g}"
    return f"{own.centre:g} {error}"


def check_constraints(name: str, among: Sequence[Part], *, forced: bool) -> None:
    """Another constraint may mean other units. If `forced`, a free one takes the others'."""
    if any(name not in part.scalars for part in among):
        _check_per_bin(name, among)
        return
    # One formula of the same parameters has the same units.
    forced |= name in among[0].source.formulas
    known = [p for p in among if not (forced and _is_free(p.scalars[name]))] or among
    first, one = known[0], known[0].scalars[name]
    for part in (p for p in known if not is_same_constraint(one, p.scalars[name])):
        other = part.scalars[name]
        remedy = (
            f'share = ["{name}"] if it has the same meaning and units in both'
            if _is_free(one) or _is_free(other)
            else f"{_key(name)} = 1 under [correlations] if both move together, each by its own σ"
        )
        raise InputError(
            f"{name} is {constraint_in_words(one)} in {first.label}, and "
            f"{constraint_in_words(other)} in {part.label}. In --rules, write {remedy}, or "
            f'separate = ["{name}"]'
        )


def check_penalties(name: str, one: Part, other: Part) -> None:
    """A regularisation that two inputs have counts once, so it must be the same."""
    first, second = (part.source.declared(name) for part in (one, other))
    if not (first.penalty or second.penalty):
        return
    numbers = [np.hstack([x.penalty, x.measured or 0, x.error or 0]) for x in (first, second)]
    if not np.array_equal(numbers[0], numbers[1]):
        raise InputError(
            f"{one.label} and {other.label} have different penalties on {name}; give both the same"
        )


def merged(name: str, among: Sequence[Part]) -> Declaration:
    """Within the bounds that all allow, and fixed only if it is in all."""
    if name not in among[0].scalars:
        return among[0].source.declared(name)
    _check_kinds(name, among)
    scalars, given = [p.scalars[name] for p in among], [p.source.declared(name) for p in among]
    fixed = all(each.fixed for each in scalars)
    # The one that says the most: it has the constraint, floats, and has bounds that hold.
    ranks = [(_is_free(each), each.fixed, sum(each.soft)) for each in scalars]
    base, own = given[place := ranks.index(min(ranks))], scalars[place]
    # Bounds that only pin a parameter are no range.
    ranges = [each for each in scalars if fixed or each.bounds[0] < each.bounds[1]]
    lows, highs = ([x.bounds[i] for x in ranges if not x.soft[i]] for i in (0, 1))
    low, high = max(lows, default=own.bounds[0]), min(highs, default=own.bounds[1])
    if not (low < high or (fixed and low == high)) or (
        fixed and np.ptp([x.start for x in scalars])
    ):
        raise _no_common_value(name, among)
    starts = [x.start for x in scalars if x.fixed == fixed and low <= x.start <= high]
    start = starts[0] if starts else (low + high) / 2
    if own.is_constrained and among[place].setup.kinds[name] in (SMOOTH, MEASURED_FACTOR, DERIVED):
        # Its measured value may have been left to follow its start.
        seen = (own.centre - base.origin) / base.unit
        base = replace(base, measured=seen * (own.tau or 1.0))
    if (low, high) != own.bounds or (lows and highs):
        base = replace(base, bounds=(low, high), soft=False)
    return replace(
        base,
        start=None if name in among[0].source.formulas and not fixed else start,
        fixed=fixed or None,
        confined=any(each.confined for each in given),
        group=next((each.group for each in given if each.group), None),
    )


def _is_free(own: Scalar) -> bool:
    return not (own.is_constrained or own.flat)


def _key(name: str) -> str:
    return name if name.isidentifier() else f'"{name}"'


def _check_kinds(name: str, among: Sequence[Part]) -> None:
    kind = SMOOTH
    for part in among:
        own = part.setup.kinds[name]
        try:
            kind = common_kind(name, kind, "normfactor" if own == MEASURED_FACTOR else own)
        except InputError as error:
            raise InputError(
                f"{name} is a {own} in {part.label}, and a {kind} in an earlier model; "
                f'write separate = ["{name}"] in --rules'
            ) from error


def _check_per_bin(name: str, among: Sequence[Part]) -> None:
    """A free factor for each bin is shared as it is, or not at all."""

    def settings(part: Part) -> list[object]:
        own, place = part.setup.parameters, part.setup.places[name]
        columns = own.start, own.lower, own.upper, own.fixed
        return [part.setup.kinds[name], *(each[place].tolist() for each in columns)]

    for part in (each for each in among if settings(each) != settings(among[0])):
        raise InputError(
            f"{name} has other bins or settings in {part.label} than in {among[0].label}; "
            f'write separate = ["{name}"] in --rules'
        )


def _no_common_value(name: str, among: Sequence[Part]) -> InputError:
    def allowed(own: Scalar) -> str:
        return f"at {own.start:g}" if own.fixed else "from {:g} to {:g}".format(*own.bounds)

    ranges = ", ".join(f"{allowed(part.scalars[name])} in {part.label}" for part in among)
    return InputError(
        f"the models allow no common value of {name}: it is {ranges}. If the units differ, give "
        f"one a factor in --rules: scale = {{ {_key(name)} = 0.001 }} under [models.LABEL]"
    )

"""A specification's parameters and constraints. Their order and defaults are HistFactory's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError, check_unique
from topstat.model.binned.specification import Declaration, Specification
from topstat.model.binned.uses import (
    ADDED_ERRORS,
    DERIVED,
    MEASURED_FACTOR,
    SIMULATION_ERRORS,
    SMOOTH,
    SYSTEMATIC,
    Use,
    uses_of,
)
from topstat.model.parameters import FARTHEST, Parameters, check_within
from topstat.model.quantities import Quantities

_REACH = 5.0
LARGEST_FACTOR, _SMALLEST_GAMMA = 10.0, 1e-10
_ROOM_ABOVE = 100


class Constraints(NamedTuple):
    """One entry per auxiliary datum.

    A datum has the mean `factor` × (x − `origin`). A Gaussian one has the `width`; a Poisson one's
    is 1/√factor. A `skew` makes the width (1 + skew) times as large where x lies above the centre,
    and (1 − skew) times below. `normalisation` is the Gaussians' constant share of −2 ln L.
    """

    parameter: Ints
    poisson: Bools
    factor: Floats
    origin: Floats
    width: Floats
    skew: Floats
    normalisation: float


@dataclass(frozen=True, eq=False)
class Configuration:
    """`places` and `kinds` are by name, which for a per-bin factor stands for all its bins.

    `placeholders` marks the auxiliary data that measure nothing. `errors` are the parameters' own
    before a fit, or NaN. The model holds only within the bounds of the `confined` parameters, whose
    widest bounds those are.
    """

    parameters: Parameters
    places: dict[str, slice]
    kinds: dict[str, str]
    constraints: Constraints
    auxiliary: Floats
    placeholders: Bools
    errors: Floats
    confined: dict[str, tuple[float, float]]

    def declarations(self, source: Specification, changed: Parameters) -> dict[str, Declaration]:
        """Those of the parameters that `changed` gives another start, bounds or fixed flag."""
        now, before = (
            np.array([p.start, p.lower, p.upper, p.fixed]) for p in (changed, self.parameters)
        )
        found = {}
        for name, place in self.places.items():
            if np.array_equal(now[:, place], before[:, place]):
                continue
            fixed, was_fixed = changed.fixed[place], self.parameters.fixed[place]
            if fixed.any() != fixed.all() and not np.array_equal(fixed, was_fixed):
                raise InputError(
                    f"a workspace cannot fix only some bins of {name}; fix all or none"
                )
            own = source.declared(name)
            if (
                self.kinds[name] in (SMOOTH, MEASURED_FACTOR, DERIVED)
                and place.start in self.constraints.parameter
            ):
                # Its measured value may have been left to follow its start.
                own = replace(
                    own, measured=self.auxiliary[self.constraints.parameter == place.start]
                )
            follows = self.kinds[name] == DERIVED and not fixed.all()
            own = replace(own, start=None if follows else changed.start[place])
            if not np.array_equal(fixed, was_fixed):
                own = replace(own, fixed=bool(fixed.all()))
            if not np.array_equal(now[1:3, place], before[1:3, place]):
                own = replace(own, bounds=now[1:3, place].T, soft=False)
            found[name] = own
        return found


class _Entries(NamedTuple):
    """One name's parameters. `width` is NaN without a constraint."""

    start: Floats
    lower: Floats
    upper: Floats
    fixed: Bools
    soft_lower: Bools
    soft_upper: Bools
    unit: Floats
    poisson: Bools
    factor: Floats
    origin: Floats
    width: Floats
    skew: Floats
    error: Floats
    auxiliary: Floats
    placeholder: Bools


def configure(source: Specification) -> Configuration:
    """Work out the order, starts, bounds and constraints of a model's parameters."""
    uses = uses_of(source)
    independent = {name: use for name, use in uses.items() if use.kind != DERIVED}
    parts = [_entries(name, use, source.declared(name)) for name, use in independent.items()]
    quantities, derived = _derived(source, dict(zip(independent, parts, strict=True)))
    names, places, parts = list[str](), {}, parts + derived
    for (name, use), part in zip(uses.items(), parts, strict=True):
        places[name] = slice(len(names), len(names) + len(part.start))
        numbered = {i: f"{name}[{i}]" for i in range(len(part.start))}
        own = source.declared(name).bins or numbered
        names += [own[i] for i in sorted(own)] if use.carriers else [name]
    check_unique("parameter", names)
    none = [column[:0] for column in _entries("", Use("normfactor"), Declaration())]
    whole = _Entries._make(map(np.concatenate, zip(none, *parts, strict=True)))
    start, lower, upper = whole.start, whole.lower, whole.upper
    for i in np.flatnonzero(~((lower <= start) & (start <= upper))).tolist():
        raise InputError(
            f"{names[i]} starts at {start[i]:g}, outside its bounds of {lower[i]:g} to "
            f"{upper[i]:g}; change its inits or bounds"
        )
    measured = ~np.isnan(whole.width)
    width, poisson = whole.width[measured], whole.poisson[measured]
    constraints = Constraints(
        parameter=np.flatnonzero(measured).astype(np.uint32),
        poisson=poisson,
        factor=whole.factor[measured],
        origin=whole.origin[measured],
        width=width,
        skew=whole.skew[measured],
        normalisation=float(np.log(2 * np.pi * width[~poisson] ** 2).sum()),
    )
    size = np.maximum(np.abs(start - whole.origin), whole.unit)
    scale = np.where(measured, whole.error, size)
    scale = np.where(upper > lower, np.minimum(scale, (upper - lower) / 10), scale)
    if quantities:
        spreads = np.linalg.norm(quantities.slopes(start) * scale, axis=1)
        scale[quantities.first :] = np.where(spreads > 0, spreads, scale[quantities.first :])
    parameters = Parameters(
        names=tuple(names),
        start=start,
        lower=lower,
        upper=upper,
        scale=scale,
        fixed=whole.fixed | (lower == upper),
        constrained=measured & ~whole.placeholder,
        pois=(),
        soft=np.where([whole.soft_lower, whole.soft_upper], [lower, upper], np.nan),
        uniform=tuple(
            n for name, at in places.items() if source.declared(name).flat for n in names[at]
        ),
        quantities=quantities,
    )
    confined = {
        name: use.span if use.bases else (part.lower[0], part.upper[0])
        for (name, use), part in zip(uses.items(), parts, strict=True)
        if use.bases or (source.declared(name).confined and not use.carriers)
    }
    return Configuration(
        parameters.with_poi(source.pois),
        places,
        {name: use.kind for name, use in uses.items()},
        constraints,
        whole.auxiliary[measured],
        whole.placeholder[measured],
        np.where(whole.placeholder, np.nan, whole.error),
        confined,
    )


def _derived(
    source: Specification, independent: Mapping[str, _Entries]
) -> tuple[Quantities | None, list[_Entries]]:
    """The formulas of the derived quantities and penalties, and the quantities' entries."""
    for name, own in source.parameters.items():
        if own.penalty and name not in source.formulas:
            raise InputError(f"{name!r} has a penalty, so it must be a formula")
    if not (source.derived or source.penalties):
        return None, []
    starts = [each.start for each in independent.values()]
    firsts = np.cumsum([0, *map(len, starts)]).tolist()
    penalties = {name: _penalty(name, source) for name in source.penalties}
    place = dict(zip(independent, firsts, strict=False)).__getitem__
    quantities = Quantities.of(source.parsed, source.derived, penalties, firsts[-1], place)
    values = quantities.values(np.concatenate([[], *starts])).tolist()
    pairs = zip(source.derived, values, strict=True)
    return quantities, [_derived_entries(n, value, source.declared(n)) for n, value in pairs]


def _penalty(name: str, source: Specification) -> tuple[float, float]:
    own = source.declared(name)
    if name in source.pois or own.fixed or own.bounds is not None or own.start is not None:
        raise InputError(
            f"{name!r} is a penalty, which is no parameter; give the quantity a formula of its own"
        )
    centre = 0.0 if own.measured is None else own.measured
    given = np.append(np.array(centre, np.float64), np.array(own.error, np.float64))
    if len(given) != 2 or not (np.isfinite(given).all() and given[1] > 0):
        raise InputError(f"the penalty {name!r} needs one error above zero, and a finite centre")
    return float(given[0]), float(given[1])


def _derived_entries(name: str, value: float, given: Declaration) -> _Entries:
    if not abs(value) < FARTHEST:
        raise InputError(
            f"the formula {name!r} is undefined at the parameters' starts; change those"
        )
    if given.is_rescaled or given.flat or given.placeholder:
        raise InputError(
            f"{name!r} is a formula, which takes only bounds, a value or a measurement"
        )
    if given.start is not None and not given.fixed:
        raise InputError(f"{name!r} is a formula, so it starts where its parameters put it")
    bounds = (-FARTHEST, FARTHEST) if given.bounds is None else given.bounds
    within = np.clip(value, np.min(bounds), np.max(bounds))
    start = within if given.start is None else given.start
    return _entries(name, Use(DERIVED), replace(given, start=start, bounds=bounds, soft=False))


def _entries(name: str, use: Use, given: Declaration) -> _Entries:
    width, fixed = _own_constraint(name, use)
    if given.bins and use.carriers:
        width, fixed = width[sorted(given.bins)], fixed[sorted(given.bins)]
    size, poisson = len(width), use.kind == "shapesys" or given.tau is not None
    _check_constraint(name, use, given)

    def chosen(what: str, value: ArrayLike | None, default: ArrayLike, *inner: int) -> Floats:
        if value is None:
            return np.full((size, *inner), default, np.float64)
        numbers = np.array(value, np.float64)
        if numbers.size != size * max(inner, default=1) or np.isnan(numbers).any():
            wanted = f"{size} pair(s) of numbers" if inner else f"{size} number(s)"
            raise InputError(f"the {what} of {name!r} must be {wanted}")
        return numbers.reshape(size, *inner)

    is_factor = use.kind not in (SMOOTH, DERIVED, *SYSTEMATIC, *ADDED_ERRORS)
    usual = float(is_factor)
    tau = chosen("factors", given.tau, width) if poisson else np.ones(size)
    usual_datum = (width if use.kind == "shapesys" else tau) if poisson else usual
    width = tau if poisson else chosen("sigmas", given.error, np.nan if given.flat else width)
    if (width <= 0).any() or np.isinf(width).any():
        raise InputError(f"the sigmas or factors of {name!r} must be above zero")
    if given.measured is not None and np.isnan(width).any():
        raise InputError(f"{name!r} has a measured value and no error; give both")
    is_own = use.kind in (SMOOTH, MEASURED_FACTOR, DERIVED)
    resting = use.bases[0].reference if use.bases else given.origin + given.unit * usual
    if is_own and given.measured is not None and not given.is_rescaled:
        resting = chosen("auxdata", given.measured, 0)[0] / tau[0]
    start = chosen("inits", given.start, resting)
    centre = tau * (start - given.origin) / given.unit if is_own else usual_datum
    auxiliary = chosen("auxdata", given.measured, centre)
    if poisson and (auxiliary < 0).any():
        raise InputError(f"the auxdata of {name!r} are counts, and cannot be negative")
    if not np.isfinite([start, auxiliary]).all():
        raise InputError(f"the start and the measured value of {name!r} must be finite")
    bounds = chosen(
        "bounds", given.bounds, _usual_bounds(use, given, start[0], auxiliary[0], width[0]), 2
    )
    if use.bases:
        check_within(name, bounds[0], use.span)
    bounds = np.nan_to_num(bounds, neginf=-FARTHEST, posinf=FARTHEST)
    soft = (given.soft or given.bounds is None) and not (use.bases or given.placeholder)
    width = width**-0.5 if poisson else width
    below = width if given.error_below is None else given.error_below
    skew, width = (width - below) / (width + below), (width + below) / 2
    # A count's error grows with it, unless it only stands for a template's.
    error = given.unit * width * (np.sqrt(np.maximum(start, 1 / tau)) if poisson and is_own else 1)
    return _Entries(
        start=start,
        lower=bounds[:, 0],
        upper=bounds[:, 1],
        fixed=fixed if given.fixed is None else np.full(size, given.fixed),
        # A factor's lower bound, at zero, is physics. The other defaults are not.
        soft_lower=np.full(size, soft and (not is_factor or (given.soft and not poisson))),
        soft_upper=np.full(size, soft),
        unit=np.full(size, given.unit),
        poisson=np.full(size, poisson),
        factor=tau / given.unit,
        origin=np.full(size, given.origin),
        width=width,
        skew=skew,
        error=error,
        auxiliary=auxiliary,
        placeholder=np.full(size, given.placeholder),
    )


def _check_constraint(name: str, use: Use, given: Declaration) -> None:
    if given.tau is not None and use.kind not in (MEASURED_FACTOR, "shapesys", "staterror"):
        raise InputError(f"{name!r} is a {use.kind}, which can have no Poisson constraint")
    if given.error_below is not None and (given.error is None or use.carriers):
        raise InputError(f"{name!r} has an error below, so it must be one parameter with an error")
    if given.flat and (given.error is not None or given.bounds is None):
        raise InputError(f"{name!r} has a flat prior, so it needs bounds and no error")


def _own_constraint(name: str, use: Use) -> tuple[Floats, Bools]:
    """The widths, or a shapesys's τ, that templates give, and which parameters they fix.

    A bin with no yield or no uncertainty keeps a fixed parameter, with a constraint of 1.
    """
    if not use.carriers:
        return np.array([1.0 if use.kind in SYSTEMATIC else np.nan]), np.zeros(1, np.bool_)
    if use.kind in ("shapefactor", *ADDED_ERRORS):
        bins = next(iter(use.carriers)).bins
        return np.full(bins, 1.0 if use.kind in ADDED_ERRORS else np.nan), np.zeros(bins, np.bool_)
    groups = use.carriers.values()
    nominal = np.concatenate([sum(each.nominal for each in group) for group in groups])
    errors = [np.array([each.per_bin[name].errors for each in group]) for group in groups]
    error = np.concatenate(
        [e[0] if use.kind == "shapesys" else np.hypot.reduce(np.abs(e)) for e in errors]
    )
    valid = (nominal > 0) & (error > 0)
    nominal, error = np.where(valid, [nominal, error], 1.0)
    return nominal**2 / error**2 if use.kind == "shapesys" else error / nominal, ~valid


def _usual_bounds(
    use: Use, given: Declaration, start: float, datum: float, width: float
) -> ArrayLike:
    if use.bases:
        return use.span
    if use.kind == SMOOTH:
        if np.isnan(width):
            return _REACH * max(abs(start), 1.0) * np.array([-1, 1])
        reach, centre = _REACH * width * given.unit, given.origin + given.unit * datum
        return min(start, centre - reach), max(start, centre + reach)
    if use.kind in (*SYSTEMATIC, *ADDED_ERRORS):
        return given.origin + given.unit * np.array([-_REACH, _REACH])
    lowest = _SMALLEST_GAMMA if use.kind in SIMULATION_ERRORS else 0.0
    highest = given.origin + given.unit * LARGEST_FACTOR
    return given.origin + given.unit * lowest, highest if start <= highest else _ROOM_ABOVE * start

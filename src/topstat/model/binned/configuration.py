"""A measurement's parameters and constraints, as pyhf configures them."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyhf

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError
from topstat.formats.pyhf.checks import Spec, check_settings
from topstat.model.binned.binning import PhysicalParameter
from topstat.model.parameters import Parameters

# How the name of a stretched parameter ends, as in mtop_minus_172p5_over_1000.
_STRETCHED = re.compile(r".+_(minus|plus)_[0-9p]+_over_[0-9p]+")


class Constraints(NamedTuple):
    """One entry per auxiliary datum, in pyhf's order.

    A Gaussian datum has the mean θ and the `width`. A Poisson datum has the mean `factor` × θ,
    and `width` is 1/√factor. `normalisation` is the Gaussians' constant share of −2 ln L.
    """

    parameter: Ints
    poisson: Bools
    factor: Floats
    width: Floats
    normalisation: float


@dataclass(frozen=True, eq=False)
class Configuration:
    """pyhf's parameter θ is (x − `origin`)/`unit`, where x is the parameter in `parameters`.

    `first` gives the position of each modifier's first parameter. `dummies` marks the auxiliary
    data of stretched parameters: they count in −2 ln L, as in pyhf, and measure nothing.
    """

    parameters: Parameters
    origin: Floats
    unit: Floats
    first: dict[str, int]
    constraints: Constraints
    auxiliary: Floats
    dummies: Bools

    def settings(self, changed: Parameters) -> list[Spec]:
        """A measurement's entries for the modifiers whose parameters differ in `changed`."""
        own = self.parameters
        entries: list[Spec] = []
        now, before = (np.array([p.start, p.lower, p.upper, p.fixed]) for p in (changed, own))
        start, lower, upper = (now[:3] - self.origin) / self.unit
        for name, (first, last) in zip(
            self.first, pairwise([*self.first.values(), len(own)]), strict=True
        ):
            part = slice(first, last)
            if np.array_equal(now[:, part], before[:, part]):
                continue
            if changed.fixed[part].any() != changed.fixed[part].all():
                raise InputError(
                    f"a workspace cannot fix only some bins of {name}; fix all or none"
                )
            bounds = np.column_stack([lower[part], upper[part]]).tolist()
            inits, fixed = start[part].tolist(), bool(changed.fixed[first])
            entries.append({"name": name, "inits": inits, "bounds": bounds, "fixed": fixed})
        return entries


def configure(
    channels: list[Spec], config: Spec, physical: PhysicalParameter | None
) -> Configuration:
    """Ask pyhf for the order, starts, bounds and constraints of a measurement's parameters."""
    check_settings(channels, config["parameters"])
    source = _pyhf_configuration(channels, config["parameters"])
    names, poi = list(source.par_names), config["poi"]
    if poi not in names and poi in source.par_order:
        if source.param_set(poi).n_parameters > 1:
            raise InputError(f"the POI {poi!r} has a value per bin; name one, such as '{poi}[0]'")
        poi = f"{poi}[0]"
    start = np.array(source.suggested_init(), dtype=np.float64)
    lower, upper = np.array(source.suggested_bounds(), dtype=np.float64).T
    fixed = np.array(source.suggested_fixed(), dtype=np.bool_)
    for i in np.flatnonzero((start < lower) | (start > upper)).tolist():
        raise InputError(
            f"{names[i]} starts at {start[i]:g}, outside its bounds of {lower[i]:g} to "
            f"{upper[i]:g}; change its inits or bounds"
        )
    constraints = _constraints(source)
    poi_parameter = physical and physical.parameter
    stretched = np.array([n == poi_parameter or bool(_STRETCHED.fullmatch(n)) for n in names], bool)
    dummies = stretched[constraints.parameter] & ~constraints.poisson
    constrained = np.isin(np.arange(len(names)), constraints.parameter[~dummies])
    scale = np.maximum(np.abs(start), 1.0)
    scale[constraints.parameter] = constraints.width
    scale = np.where(upper > lower, np.minimum(scale, (upper - lower) / 10), scale)
    first = {name: source.par_slice(name).start for name in source.par_order}
    stated = stretched.copy()
    for name in {each["name"] for each in config["parameters"] if "bounds" in each} & first.keys():
        stated[source.par_slice(name)] = True
    # A factor's lower bound, at zero, is physics. The rest of pyhf's defaults are not.
    soft = np.where([~stated & (lower < 0), ~stated], [lower, upper], np.nan)
    origin, unit = np.zeros(len(names)), np.ones(len(names))
    if physical is not None and physical.parameter in names:
        if physical.name in names and physical.name != physical.parameter:
            raise InputError(f"the POI's physical name, {physical.name!r}, is already a parameter")
        i = names.index(physical.parameter)
        names[i], origin[i], unit[i] = physical.name, physical.reference, physical.unit
        poi = physical.name if poi == physical.parameter else poi
    parameters = Parameters(
        names=tuple(names),
        start=origin + unit * start,
        lower=origin + unit * lower,
        upper=origin + unit * upper,
        scale=unit * scale,
        fixed=fixed | (lower == upper),
        constrained=constrained,
        pois=(poi,) if poi in names else (),
        soft=soft,
    )
    auxiliary = np.array(source.auxdata, dtype=np.float64)
    return Configuration(parameters, origin, unit, first, constraints, auxiliary, dummies)


def _pyhf_configuration(channels: list[Spec], settings: list[Spec]) -> Any:
    spec = {"channels": channels, "parameters": settings}
    errors = pyhf.exceptions
    try:
        return pyhf.Model(spec, poi_name=None, validate=False).config
    except (errors.InvalidModel, errors.InvalidModifier, errors.InvalidNameReuse) as error:
        raise InputError(f"pyhf cannot build the model: {error}") from error


def _constraints(source: Any) -> Constraints:
    rows = []
    data = iter(source.auxdata)
    for name in source.auxdata_order:
        group, first = source.param_set(name), source.par_slice(name).start
        poisson = group.pdf_type == "poisson"
        for i, size in enumerate(group.factors if poisson else group.width()):
            if not size > 0:
                raise InputError(f"the sigmas or factors of {name!r} must be above zero")
            if next(data) < 0 and poisson:
                raise InputError(f"the auxdata of {name!r} are counts, and cannot be negative")
            rows.append(
                (first + i, True, size, size**-0.5) if poisson else (first + i, False, 1, size)
            )
    parameter, poisson, factor, width = np.array(rows, dtype=np.float64).reshape(-1, 4).T.copy()
    normalisation = float(np.log(2 * np.pi * width[poisson == 0] ** 2).sum())
    return Constraints(parameter.astype(np.uint32), poisson == 1, factor, width, normalisation)

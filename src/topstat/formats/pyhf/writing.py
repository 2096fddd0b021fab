"""A specification as a workspace that stock pyhf fits."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from topstat._support.errors import InputError
from topstat.formats.pyhf import names, provenance
from topstat.formats.pyhf.bins_file import Binning, PhysicalParameter
from topstat.formats.pyhf.pinned import without_equal_bounds
from topstat.formats.pyhf.same_events import with_correlation_shift
from topstat.formats.pyhf.stretching import with_pyhf_modifiers
from topstat.model.binned.configuration import LARGEST_FACTOR, Configuration, configure
from topstat.model.binned.specification import Declaration, Specification, Template
from topstat.model.binned.uses import ADDED_ERRORS, MEASURED_FACTOR, SYSTEMATIC, uses_of

Json = dict[str, Any]


def write(
    source: Specification, measurement: str, centres: Mapping[str, float] | None, distance: float
) -> tuple[Json, Binning]:
    """The workspace's JSON and its bins file. See `with_pyhf_modifiers` for the rest."""
    for what in _beyond_pyhf(source):
        raise InputError(
            f"pyhf cannot hold {what}; `topstat convert` approximates that, and measures the change"
        )
    if (source.histosys, source.normsys) != ("code4p", "code4"):
        raise InputError("a workspace cannot state its interpolation codes; use pyhf's defaults")
    source = with_pyhf_modifiers(source, centres or {}, distance)
    source = without_equal_bounds(with_correlation_shift(source))
    setup = configure(source)
    stretched = {
        name: PhysicalParameter(
            names.stretched_name(name, own.origin, own.unit), name, own.origin, own.unit
        )
        for name, own in source.parameters.items()
        if own.is_rescaled and own.placeholder
    }
    # The bins file has room for the physical name of one parameter.
    physical = next((stretched[name] for name in source.pois if name in stretched), None)
    renamed = {name: each.parameter for name, each in stretched.items()}
    channels = [
        {"name": c.name, "samples": [_sample(t, renamed, setup.kinds) for t in c.templates]}
        for c in source.channels
    ]
    observations = [{"name": c.name, "data": c.observed.tolist()} for c in source.channels]
    settings = [
        {"name": renamed.get(name, name), **setting}
        for name, own in source.parameters.items()
        if name in setup.places and (setting := _setting(name, own, setup))
    ]
    first, *others = [renamed.get(name, name) for name in source.pois] or [""]
    # A measurement has one POI. With one for each, a blind fit knows that it must hide them all.
    pois = {name: name for name in others if name != measurement}
    spec = {
        "version": "1.0.0",
        "channels": channels,
        "observations": observations,
        "measurements": [
            {"name": name, "config": {"poi": poi, "parameters": settings}}
            for name, poi in {measurement: first, **pois}.items()
        ],
    }
    squares = {c.name: c.squared_weights for c in source.channels if c.squared_weights is not None}
    notes = {**provenance.described(observations, source.asimov, squares), **source.notes}
    binnings = {c.name: c.binning for c in source.channels if c.binning}
    return spec, Binning(binnings, physical, notes, source.overlapping)


def _beyond_pyhf(source: Specification) -> Iterator[str]:
    """Whatever a workspace would silently lose."""
    if source.normsys == "lnN":
        yield "Combine's interpolation of rates"
    kinds = {name: use.kind for name, use in uses_of(source).items()}
    for template in source.templates():
        if template.shaping != "linear":
            yield f"the {template.shaping} shape of sample {template.name!r}"
        for name in template.widths:
            yield f"the scaled shape {name!r}"
    for name, kind in kinds.items():
        own = source.declared(name)
        found = {
            f"{kind} errors": kind in ADDED_ERRORS,
            "flat prior": own.flat,
            "parameters in only some bins": own.bins,
            "two widths": own.error_below is not None,
            "Poisson constraint": own.tau is not None and kind != "shapesys",
            "bounds that give way": own.soft,
        }
        yield from (f"the {what} of {name!r}" for what, has in found.items() if has)


def _sample(template: Template, renamed: Mapping[str, str], kinds: Mapping[str, str]) -> Json:
    nominal, modifiers = template.nominal, list[tuple[str, str, Any]]()
    for name in template.factors:
        modifiers.append((name, "lumi" if kinds[name] == MEASURED_FACTOR else "normfactor", None))
    for name, (kind, errors) in template.per_bin.items():
        modifiers.append((name, kind, None if errors is None else errors.tolist()))
    for name, (high, low) in template.rates.items():
        modifiers.append((name, "normsys", {"hi": float(high), "lo": float(low)}))
    for name, (odd, even) in template.shapes.items():
        sides = {"hi_data": nominal + even + odd, "lo_data": nominal + even - odd}
        modifiers.append((name, "histosys", {key: each.tolist() for key, each in sides.items()}))
    entries = [
        {"name": renamed.get(n, n), "type": kind, "data": data} for n, kind, data in modifiers
    ]
    return {"name": template.name, "data": nominal.tolist(), "modifiers": entries}


def _setting(name: str, own: Declaration, setup: Configuration) -> Json:
    setting, place = dict[str, Any](), setup.places[name]
    if setup.kinds[name] in SYSTEMATIC and own.error is not None:
        if not np.all(np.equal(own.error, 1)):
            raise InputError(
                f"pyhf's systematics all have an error of 1; scale the variations of {name} "
                "instead, or share the model itself, with `save`"
            )
        own = replace(own, error=None)
    # pyhf's default bounds must hold the start.
    bounds = setup.parameters.usual[:, place].T
    if own.bounds is None and not own.is_rescaled and bounds.max() > LARGEST_FACTOR:
        own = replace(own, bounds=bounds)
    for key, values, shape in (("inits", own.start, -1), ("bounds", own.bounds, (-1, 2))):
        if values is not None:
            setting[key] = ((np.reshape(values, shape) - own.origin) / own.unit).tolist()
    for key, values in (("auxdata", own.measured), ("sigmas", own.error), ("factors", own.tau)):
        if values is not None:
            setting[key] = np.ravel(values).astype(np.float64).tolist()
    return setting if own.fixed is None else setting | {"fixed": bool(own.fixed)}

"""Parameters that equal bounds hold, on which each of pyhf's minimisers can fail."""

from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError
from topstat.model.binned.configuration import configure
from topstat.model.binned.specification import Specification, Template
from topstat.model.binned.uses import uses_of


def without_equal_bounds(source: Specification) -> Specification:
    """They are fixed instead. pyhf fixes single bins only by an error of zero."""
    setup, parameters = configure(source), dict(source.parameters)
    changed = dict[Template, Template]()
    for name, use in uses_of(source).items():
        own, place = setup.parameters, setup.places[name]
        start, bounds = own.start[place], np.c_[own.lower[place], own.upper[place]]
        if not (pinned := bounds[:, 0] == bounds[:, 1]).any():
            continue
        bounds[pinned] += np.outer(np.maximum(np.abs(start[pinned]), 1), [-0.5, 0.5])
        fixed = True if own.fixed[place].all() else None
        parameters[name] = replace(source.declared(name), start=start, bounds=bounds, fixed=fixed)
        if fixed:
            continue
        if use.kind == "shapefactor":
            raise InputError(f"pyhf cannot fix only some bins of {name}; fix all or none")
        ends = np.cumsum([channel.bins for channel in use.carriers])
        for templates, held in zip(use.carriers.values(), np.split(pinned, ends), strict=False):
            for old in templates:
                new = changed.get(old, old)
                entry = new.per_bin[name]._replace(errors=new.per_bin[name].errors * ~held)
                changed[old] = replace(new, per_bin={**new.per_bin, name: entry})
    channels = [
        replace(c, templates=[changed.get(each, each) for each in c.templates])
        for c in source.channels
    ]
    return replace(source, channels=channels, parameters=parameters)

"""The simulation's statistics, for samples that do not enter a bin as their histograms stand.

A channel's staterror has the relative error of the sum of its samples' histograms. That is the
error of the bin only while their factors are near 1. A sample's own relative error holds whatever
multiplies it.
"""

from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat.formats.pyhf.names import staterror_name
from topstat.model.binned.specification import Declaration, Specification, Template

# In widths. A template that may be negative, as an interference is, may also change its sign.
_REACH = 20.0
_LEAST_WIDTH = 1e-4


def with_own_staterrors(source: Specification) -> Specification:
    """With a staterror for each sample that has a formula, or a factor that does not start at 1."""
    declared = dict[str, Declaration]()

    def separated(template: Template, channel: str) -> Template:
        shared = template.per_bin.get(staterror_name(channel))
        if not shared or all(_starts_at_one(source, name) for name in template.factors):
            return template
        name = staterror_name(channel, template.name)
        if template.nominal.min() < 0:
            declared[name] = _signed(template.nominal, np.asarray(shared.errors))
        return replace(template, per_bin={name: shared})

    channels = [
        replace(c, templates=[separated(t, c.name) for t in c.templates]) for c in source.channels
    ]
    return replace(source, channels=channels, parameters=declared | dict(source.parameters))


def _starts_at_one(source: Specification, name: str) -> bool:
    own = source.declared(name)
    start = own.measured if own.start is None else own.start
    return name not in source.formulas and (start is None or bool(np.all(np.equal(start, 1))))


def _signed(nominal: Floats, errors: Floats) -> Declaration:
    """HistFactory's rule would switch the staterror off in the negative bins."""
    widths = np.divide(errors, np.abs(nominal), out=np.ones(len(nominal)), where=nominal != 0)
    widths = np.maximum(widths, _LEAST_WIDTH)
    bounds = 1 + np.outer(np.maximum(_REACH * widths, 1), [-1, 1])
    return Declaration(bounds=bounds, fixed=False, error=widths)

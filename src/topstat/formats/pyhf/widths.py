"""Keeping the simulation's relative errors when a sample's yields are rewritten for pyhf.

pyhf works those out from the written yields, which are the model's only at the starts, and are zero
for a term such as c × interference.
"""

from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat.model.binned.configuration import Configuration, configure
from topstat.model.binned.specification import Declaration, Specification
from topstat.model.binned.uses import SIMULATION_ERRORS

# Of a constraint's width. A morph's yields are lifted a little, which need not be undone.
_TOLERANCE = 0.01
# The width of a parameter that was fixed, where others of its name must float.
_FIXED_WIDTH = 1e-4


def with_widths_of(written: Specification, original: Configuration) -> Specification:
    """State the `original` constraints wherever the written yields would give others."""
    setup, parameters = configure(written), dict(written.parameters)
    for name in (each for each, kind in original.kinds.items() if kind in SIMULATION_ERRORS):
        wanted, found = _widths(original, name), _widths(setup, name)
        floats = wanted > _FIXED_WIDTH
        if np.allclose(found[floats], wanted[floats], rtol=_TOLERANCE, atol=0):
            continue
        own = replace(parameters.get(name, Declaration()), fixed=False)
        if original.kinds[name] == "staterror":
            parameters[name] = replace(own, error=wanted)
        else:
            measured = wanted**-2 if own.measured is None else own.measured
            parameters[name] = replace(own, tau=wanted**-2, measured=measured)
    return replace(written, parameters=parameters)


def _widths(setup: Configuration, name: str) -> Floats:
    place, terms = setup.places[name], setup.constraints
    widths = terms.width[slice(*np.searchsorted(terms.parameter, [place.start, place.stop]))]
    return np.where(setup.parameters.fixed[place], _FIXED_WIDTH, widths)

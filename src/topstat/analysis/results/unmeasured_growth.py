"""How far a shift may have grown at the fitted value, where no sample shows it.

An offset's shift stays as it is, and a scale's goes in proportion to the parameter. A variation
that exists only at the reference could be either, so the error allows for both.
"""

import math
import re

import numpy as np

from topstat.analysis.build.toys import Toys
from topstat.analysis.config.schema import Analysis
from topstat.analysis.samples.normalisation import survey
from topstat.analysis.samples.other_values import changing_the_signal, other_values
from topstat.analysis.samples.preparer import Preparer
from topstat.fitting.single import FitResult
from topstat.model.base import Likelihood
from topstat.model.evaluator import Evaluator

GROWTH_ROW = "growth_of_shifts"

# A share of a shift, and one of the fit's error, that change a total by under 0.5%.
_SLIGHT, _NEGLIGIBLE = 0.005, 0.1


def proportional_growth(preparer: Preparer, truth: float) -> float:
    """The share by which a scale's shift differs there from that at the reference.

    A proportion means nothing for a parameter that may be zero.
    """
    values, reference = _generated(preparer), preparer.analysis.parameter.reference
    if not values or min(values) <= 0:
        return 0.0
    share = (truth - reference) / max(reference, max(values) - min(values))
    return share if abs(share) > _SLIGHT else 0.0


def reshapes_the_signal(analysis: Analysis, systematic: str) -> bool:
    """Whether its shift is one that can grow."""
    spec, varied = analysis.systematics[systematic], analysis.varied_samples(systematic)
    return analysis.signal in varied and not spec.only_scales and spec.part != "rate"


def error_of_growths(
    preparer: Preparer, model: Likelihood, toys: Toys, fitted: FitResult, share: float
) -> float:
    """What the fit's error lacks, if the shifts that it holds constant have grown by this share.

    The fit has taken each such shift times its parameter out of the result. That amount is
    uncertain by the share. And a shift that has grown carries more of its parameter's error.
    """
    parameters, poi = model.parameters, model.parameters.poi_index
    if not (share and (places := _held_constant(preparer, model))):
        return 0.0
    start = (supply := toys.reference.for_pois().supply(model)).truth
    hessian = Evaluator(model, supply.asimov()).sparse_hessian(start)
    row = hessian.matrix[np.searchsorted(hessian.shared, poi)]
    own, *others = row[np.searchsorted(hessian.shared, [poi, *places])]
    shifts = np.array(others) / own
    error, *errors = np.nan_to_num([fitted[parameters.names[i]].error for i in (poi, *places)])
    taken = np.linalg.norm(shifts * (fitted.values - start)[places])
    carried = min(np.linalg.norm(shifts * errors), error)
    size = math.sqrt((share * taken) ** 2 + ((1 + max(share, 0)) ** 2 - 1) * carried**2)
    return size if size > _NEGLIGIBLE * error else 0.0


def _held_constant(preparer: Preparer, model: Likelihood) -> list[int]:
    """The places of the nuisance parameters whose growth no other generated value shows."""
    analysis, places = preparer.analysis, dict[str, list[int]]()
    for name in (each for each in analysis.fitted() if reshapes_the_signal(analysis, each)):
        # A family's parameters are numbered.
        numbers = r"(_\d+)?" if analysis.systematics[name].combine else ""
        own = re.compile(f"({'|'.join(map(re.escape, analysis.pieces_of(name)))}){numbers}")
        if found := [i for i, each in enumerate(model.parameters.names) if own.fullmatch(each)]:
            places[name] = found
    for value in other_values(analysis.parameter.reference, _generated(preparer)):
        for name in changing_the_signal(preparer, [*places], value):
            del places[name]
    return [place for own in places.values() for place in own]


def _generated(preparer: Preparer) -> list[float]:
    analysis = preparer.analysis
    return [*survey(preparer, analysis.samples[analysis.signal]).values]

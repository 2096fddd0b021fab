"""Whether the fitted model describes the data, for a binned or an unbinned method."""

import math
from collections.abc import Sized
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chndtr, kl_div

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.sources import ToySource
from topstat.fitting.batch import fit_batch
from topstat.inference.goodness_of_fit import GoodnessOfFit, goodness_of_fit
from topstat.inference.profile import FitError
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.plotting.comparison import Comparison

# Neighbouring bins are merged until they expect this many events, so that χ² holds in its tail.
_FEWEST_EVENTS = 10


class Agreement(NamedTuple):
    """A goodness-of-fit p-value, or NaN if there is no test. A binned model has it in `full`."""

    p_value: float = math.nan
    full: GoodnessOfFit | None = None


def agreement(
    model: Likelihood, dataset: Sized, best: Floats, simulation: ToySource | None = None
) -> Agreement:
    """Test the model at its `best` values.

    An unbinned one is compared with the data's histogram of each observable in each subsample,
    and with its constraints. The smallest p-value is multiplied by the number of those tests.
    A ratio's summaries have only rough densities, so their miss on the `simulation` is allowed for.
    """
    try:
        if isinstance(model, BinnedModel):
            full = goodness_of_fit(model, dataset)
            return Agreement(full.p_value, full)
        weight = _largest_weight(model, dataset)
        tests = [_deviance(each, weight) for each in model.compare(dataset, best)]
        misses = [0.0] * len(tests)
        if simulation and not model.observables:
            expected = simulation.supply(model).asimov()
            own = fit_batch(model, expected, errors="none").values[0]
            misses = [_deviance(each, weight)[0] for each in model.compare(expected, own)]
    except (FitError, InputError):
        return Agreement()
    pulls = (best - model.centres(dataset)) / model.prefit()[1]
    tests.append((float(np.nansum(pulls**2)), int(np.isfinite(pulls).sum())))
    p_values = [
        1 - float(chndtr(chi2, freedom, miss)) if miss > 0 else float(chdtrc(freedom, chi2))
        for (chi2, freedom), miss in zip(tests, [*misses, 0.0], strict=True)
        if freedom > 0
    ]
    return Agreement(min(len(p_values) * min(p_values), 1.0)) if p_values else Agreement()


def _largest_weight(model: Likelihood, dataset: Sized) -> float:
    """Counting events in units of it can only understate a disagreement."""
    rows = model.weighted_rows(dataset)
    return max(float(np.abs(rows.weights).max()), rows.mean_weight) if rows else 1.0


def _deviance(comparison: Comparison, weight: float) -> tuple[float, int]:
    """With its degrees of freedom. One histogram does not fix the parameters, so they take none."""
    expected, starts, gathered = comparison.total / weight, [0], 0.0
    for index, (own, left) in enumerate(zip(expected, expected[::-1].cumsum()[::-1], strict=True)):
        if min(gathered, left) >= _FEWEST_EVENTS:
            starts.append(index)
            gathered = 0.0
        gathered += own
    seen, expected = (
        np.add.reduceat(each, starts) for each in (comparison.data / weight, expected)
    )
    same_total = math.isclose(seen.sum(), expected.sum(), rel_tol=1e-6)
    return 2 * float(kl_div(np.maximum(seen, 0), expected).sum()), len(starts) - same_total

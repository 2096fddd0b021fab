"""External shifts at the fitted strength, with which those of the signal grow."""

from dataclasses import replace

import numpy as np

from topstat.analysis.build.toys import Toys
from topstat.analysis.samples.preparer import Preparer
from topstat.ensembles.run import ensemble
from topstat.ensembles.summary import Summary
from topstat.fitting.single import FitResult
from topstat.model.base import Likelihood
from topstat.model.parameters import FARTHEST


def with_shifts_at_fit(
    summary: Summary, preparer: Preparer, model: Likelihood, toys: Toys, fitted: FitResult
) -> Summary:
    """The summary with its shifts taken again, with the free parameters at their fitted values."""
    parameter, plan = preparer.analysis.parameter, preparer.analysis.ensemble
    if not (parameter.strength and toys.at and toys.systematics and fitted.valid):
        return summary
    assert summary.systematics
    parameters = model.parameters
    free = np.flatnonzero(~parameters.constrained)
    there = toys.at({parameters.names[i]: float(fitted.values[i]) for i in free})
    # A bound near the fit would cut the shifts short.
    unbounded = parameters.widened.with_bounds({parameter.name: (-FARTHEST, FARTHEST)})
    found = ensemble(
        model.with_parameters(unbounded),
        there.reference,
        toys=plan.toys,
        seed=plan.seed,
        systematics=there.systematics,
        asimov=plan.asimov,
        workers=preparer.workers,
        label="shifts at the fit",
    ).summary
    return replace(
        summary,
        systematics={**summary.systematics, **(found.systematics or {})},
        systematic_total=found.systematic_total,
    )

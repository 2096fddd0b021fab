"""External shifts at the fitted strength, with which those of the signal grow."""

from dataclasses import replace

import numpy as np

from topstat.analysis.build.toys import Toys
from topstat.analysis.samples.preparer import Preparer
from topstat.ensembles.run import ensemble
from topstat.ensembles.summary import Summary
from topstat.fitting.single import FitResult
from topstat.model.base import Likelihood

# A bound this many shifts away does not cut the toys' medians short.
_ROOM = 2.0


def with_shifts_at_fit(
    summary: Summary, preparer: Preparer, model: Likelihood, toys: Toys, fitted: FitResult
) -> Summary:
    """The summary with its shifts taken again, with the free parameters at their fitted values."""
    parameter, plan = preparer.analysis.parameter, preparer.analysis.ensemble
    if not (parameter.strength and toys.at and toys.systematics and fitted.valid):
        return summary
    assert summary.systematics
    parameters = model.parameters
    shifts = [summary.systematics[each.name] for each in toys.systematics]
    room = _ROOM * max(abs(each.value) for s in shifts for each in (s, s.up, s.down) if each)
    lower, upper = parameters.widened.lower.copy(), parameters.widened.upper.copy()
    poi = parameters.poi_index
    lower[poi] = min(lower[poi] + room, parameter.reference)
    upper[poi] = max(upper[poi] - room, parameter.reference)
    values, free = np.clip(fitted.values, lower, upper), ~parameters.constrained
    there = toys.at({parameters.names[i]: float(values[i]) for i in np.flatnonzero(free)})
    found = ensemble(
        model,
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

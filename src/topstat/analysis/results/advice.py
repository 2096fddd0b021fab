"""What limits a result, and which of its constraints rest on two simulations alone."""

import math
from collections.abc import Sized

import numpy as np

from topstat.analysis.build.built import Built
from topstat.analysis.config.schema import Analysis
from topstat.ensembles.summary import Summary
from topstat.fitting.batch import fit_batch
from topstat.plotting.tables import MISSING, Table, decimals

# Of the prior's width.
_STRONG = 0.5


def limits_table(
    analysis: Analysis, built: Built, summary: Summary, expected: Sized
) -> list[Table]:
    """Each shift of the total error, with its constraint from the `expected` data."""
    total, shifts, model = summary.total_error, summary.systematics or {}, built.model
    if not (total and any(each.profiled for each in shifts.values())):
        return []
    errors = fit_batch(model, expected, errors="hessian").errors[0] / model.prefit()[1]
    places, rows, doubtful = decimals(total.value) + 1, [], []
    for name, shift in sorted(shifts.items(), key=lambda item: -abs(item[1].counted.value)):
        own = [errors[model.parameters.index(each)] for each in built.profiled.get(name, ())]
        left = float(np.min(own)) if own else math.nan
        without = math.sqrt(max(total.value**2 - shift.counted.value**2, 0))
        treatment = "external" if not own else "free" if math.isnan(left) else "profiled"
        constraint = MISSING if math.isnan(left) else f"{left:.0%}"
        rows.append([name, treatment, constraint, str(shift.counted), f"{without:.{places}f}"])
        sides = analysis.systematics[name].sides if own else ()
        doubtful += [name] * (left < _STRONG and any(side.files or side.tree for side in sides))
    note = f"The expected total is {total}. The last column leaves one shift out of it."
    if doubtful:
        note += (
            f" The data constrain {', '.join(doubtful)} strongly, along the line between two "
            "simulations. Nature need not lie on that line, so keep another generator external."
        )
    headings = ["source", "treatment", "prior left", "shift", "total without it"]
    return [Table(f"What limits {summary.poi}", headings, rows, note)]

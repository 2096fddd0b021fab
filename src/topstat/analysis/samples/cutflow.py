"""The tables that describe an analysis's selection."""

from collections.abc import Mapping

from topstat.plotting.tables import MISSING, Table

_LONGEST_STEP = 60


def cutflow_table(cutflows: Mapping[str, Mapping[str, int]]) -> Table:
    """Each sample's events after each step."""
    steps = dict.fromkeys(step for cutflow in cutflows.values() for step in cutflow)
    rows = [
        [step if len(step) <= _LONGEST_STEP else step[: _LONGEST_STEP - 1] + "…"]
        + [f"{cutflow[step]:,}" if step in cutflow else MISSING for cutflow in cutflows.values()]
        for step in steps
    ]
    return Table("Events after each step", ["step", *cutflows], rows)


def yields_table(
    expected: Mapping[str, Mapping[str, float]], observed: Mapping[str, float] | None, pseudo: bool
) -> Table:
    """Each subsample's expected events by sample, beside the data's."""
    names, rows = list(next(iter(expected.values()))), []
    for subsample, by_sample in expected.items():
        yields = [by_sample[name] for name in names]
        seen = [] if observed is None else [f"{observed[subsample]:,.10g}"]
        rows.append([subsample, *(f"{each:,.2f}" for each in (*yields, sum(yields))), *seen])
    last = [] if observed is None else ["pseudo-data" if pseudo else "data"]
    return Table("Expected events", ["subsample", *names, "total", *last], rows)

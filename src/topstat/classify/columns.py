"""Which columns a model may learn from."""

from collections.abc import Sequence

import numpy as np

from topstat.errors import InputError
from topstat.events.table import Events


def check_measured(names: Sequence[str]) -> None:
    """Refuse bookkeeping columns, from which a network could tell the samples apart."""
    for name in {"event_id", "weight", "copy"} & set(names):
        raise InputError(f"{name!r} is not measured, and could give a sample away; leave it out")


def check_columns(events: Events, observables: Sequence[str], parameter: str | None) -> None:
    """Refuse columns from which nothing can be learned."""
    if parameter in observables:
        raise InputError(f"{parameter!r} cannot be both the parameter and an observable")
    check_measured(observables)
    for name in filter(None, [*observables, parameter]):
        if not np.ptp(column := events.numbers(name)):
            raise InputError(
                f"{name!r} is {column[0]:g} in every event, so nothing can be learned about it; "
                "give events with at least two values, or leave it out"
            )

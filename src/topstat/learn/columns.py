"""Which columns a model may learn from."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from topstat._support.errors import InputError
from topstat.events.table import Events


def name_list(option: str, names: Iterable[str]) -> list[str]:
    """One or more columns' names, each given once."""
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    listed = list(names) if is_list else []
    if not (listed and all(isinstance(name, str) for name in listed)):
        raise InputError(f"{option}: give a list of at least one name, such as ['met']")
    for name, count in Counter(listed).items():
        if count > 1:
            raise InputError(f"{option}: {name!r} is given {count} times; give it once")
    return listed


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

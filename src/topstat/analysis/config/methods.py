"""Choosing the methods that an analysis runs, with their settings."""

import math
from collections.abc import Sequence

from topstat._support.errors import InputError, unknown_name
from topstat.analysis.config.fields import BUNDLED
from topstat.analysis.config.plan import key_needing_bins
from topstat.analysis.config.problems import Problems
from topstat.analysis.config.schema import Analysis
from topstat.methods.base import Method, Offer
from topstat.methods.registry import METHODS
from topstat.methods.template import Template


def chosen_methods(analysis: Analysis, names: Sequence[str] | None = None) -> dict[str, Method]:
    """The named methods, or ["all"] that suit the file, or else its own, with its settings."""
    chosen, names = {}, list(names or ())
    unnamed = names == ["all"] or not (names or "methods" in analysis.model_fields_set)
    if unnamed and (key_needing_bins(analysis) or _unbounded(analysis)):
        names = ["template"]
    if names == ["all"]:
        unsuited = unsuited_methods(analysis)
        names = [name for name in METHODS if name not in unsuited]
    problems = Problems()
    for name in names or analysis.methods:
        with problems.at(f"methods.{name}" if name in METHODS else "methods"):
            if name not in METHODS:
                raise METHODS.unknown(name)
            chosen[name] = _method(analysis, name)
            for observable in set(chosen[name].observables or ()) - set(analysis.observables):
                raise unknown_name("observable", observable, analysis.observables)
            if obstacle := _obstacle(analysis, chosen[name]):
                raise InputError(obstacle)
    if not (chosen or problems):
        problems.add(f"name at least one of {', '.join(METHODS)}", "methods")
    problems.raise_any()
    return chosen


def unsuited_methods(analysis: Analysis) -> dict[str, str]:
    """The methods that cannot run on this file, and why."""
    reasons = {}
    for name in METHODS:
        try:
            reasons[name] = _obstacle(analysis, _method(analysis, name))
        except InputError as error:
            # Another package's method may be broken, or need settings that the file lacks.
            if name in analysis.methods:
                raise
            reasons[name] = str(error)
    return {name: why for name, why in reasons.items() if why}


def _method(analysis: Analysis, name: str) -> Method:
    method = METHODS[name].from_dict(analysis.methods.get(name, {}))
    if not isinstance(method, Template):
        return method
    if method.folded:
        raise InputError("folded: set overflow or underflow under [observables] instead")
    folded = {n: each.open_ends for n, each in analysis.observables.items() if any(each.open_ends)}
    return method.model_copy(update={"folded": folded})


def _obstacle(analysis: Analysis, method: Method) -> str | None:
    if not isinstance(method, Template) and (names := _unbounded(analysis)):
        return f"it needs a closed range, and {names[0]} has an open bin; use template alone"
    files = analysis.samples[analysis.signal].files.values()
    bundled = all(name.startswith(BUNDLED) for names in files for name in names)
    has = bool(analysis.reconstruction), bool(analysis.backgrounds)
    return method.obstacle(Offer(list(analysis.observables), *has, bundled))


def _unbounded(analysis: Analysis) -> list[str]:
    return [n for n in analysis.observables if not all(map(math.isfinite, analysis.limits(n)))]

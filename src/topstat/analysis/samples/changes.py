"""Systematics that change nothing, and would pass for small ones."""

from itertools import product

import numpy as np

from topstat._support.errors import InputError
from topstat.analysis.samples.histograms import Filled, Key
from topstat.analysis.samples.normalisation import varied_spec
from topstat.analysis.samples.preparer import Preparer, reweigh, with_others_nominal
from topstat.analysis.samples.processes import central_key
from topstat.analysis.samples.selection import Part, select
from topstat.events.checks import KINEMATICS
from topstat.events.table import Events
from topstat.unbinned.subsample import ASSIGNED

# Weights that were normalised apart differ by this much.
_ROUNDING = 1e-12


def check_changes(preparer: Preparer, systematic: str, filled: Filled) -> None:
    """Refuse a systematic that changes no histogram, unless it moves events within their bins."""
    analysis, spec = preparer.analysis, preparer.analysis.systematics[systematic]
    if any(side.scale for side in spec.variations):
        return
    samples = analysis.varied_samples(systematic)
    for sample, place in product(samples, range(len(spec.variations))):
        varied = filled.histograms.get(Key(sample, None, systematic, place))
        nominal = filled.histograms.get(central_key(analysis, sample))
        if not (varied and nominal) or not all(
            np.allclose(varied[name].values, nominal[name].values, _ROUNDING, 0)
            for name in filled.channels.of(*analysis.subsamples_of(spec))
        ):
            return
    for sample, side in product(samples, spec.variations):
        own = analysis.samples[sample]
        if side.needs_selection and not analysis.has_histograms(own):
            part = Part(central_key(analysis, sample).value)
            before = select(preparer, own, None, part).events
            after = select(preparer, varied_spec(preparer, sample, side), side, part).events
            after = with_others_nominal(analysis, side, reweigh(after, side), before)
            if changes_events(preparer, after, before):
                return
    raise changes_nothing()


def changes_events(preparer: Preparer, varied: Events, nominal: Events) -> bool:
    """Whether selected events differ in their weights or in anything that may be fitted."""
    if len(varied) != len(nominal):
        return True
    needs = preparer.needs
    objects = KINEMATICS if needs.whole_events else ()
    wanted = (ASSIGNED, *preparer.analysis.observables, *needs.columns, *objects)
    names = [name for name in wanted if name in varied and name in nominal]
    orders = [np.argsort(each.identifiers, kind="stable") for each in (varied, nominal)]
    if not np.allclose(varied.weights[orders[0]], nominal.weights[orders[1]], _ROUNDING, 0):
        return True
    return not all(
        np.array_equal(varied[name][orders[0]], nominal[name][orders[1]])
        for name in names
        if varied[name].ndim == 1
    )


def changes_nothing() -> InputError:
    """The refusal of a systematic whose every side is the nominal."""
    return InputError(
        "it changes no fitted observable and no weight, in any selected event or bin, so it would "
        "pass for a small uncertainty; check the branches, files or histograms that it names, or "
        "remove it"
    )

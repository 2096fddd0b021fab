"""The likelihood-ratio test of some parameters' values, with its distribution from toys."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import TypeAlias

import numpy as np
from scipy.ndimage import binary_dilation
from scipy.special import chdtrc

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.toys import Plan
from topstat.fitting.batch import fit_batch
from topstat.inference.profile import Minimum, Profile
from topstat.inference.toys import Sampled, ToyCount, ToySet, chance_of_repeating, pooled, rises
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel
from topstat.model.parameters import FARTHEST

Place: TypeAlias = tuple[float, ...]

_LEAST_TOYS_IN_THE_TAIL = 5
_FEWEST_IN_A_SET = 20
# Every toy ties with a rise below this.
_NO_RISE = 1e-3
# Counts that recur more often than this make the p-value too jagged to interpolate.
_COMMON_COUNTS = 0.02
# Toys are run wherever the p-value may be above this share of the test's size.
_MARGIN = 1 / 3
# Steps away from a level minimum, in units of the parameter's scale.
_STEPS = np.geomspace(1e-3, 1e3, 64)


class NeymanTest:
    """P-values of `names` being held at some place, from toys that are drawn there.

    Nuisance parameters are at their fit to the data for that place. Other POIs are too, but the
    statistic's distribution can change quickly with their true values, and toys at their fit alone
    then reject too often. So toys are also drawn at the ends of their 68% intervals, and the
    highest p-value counts.
    """

    def __init__(self, profile: Profile, names: Sequence[str], plan: Plan) -> None:
        self.profile, self.names, self.plan = profile, tuple(names), plan
        self._samples: dict[Place, list[Sampled]] = {}
        self._minima: dict[Place, Minimum] = {}
        self._generated = self._failed = 0

    @property
    def count(self) -> ToyCount:
        """The toys that have been run so far."""
        return ToyCount(self.plan.seed, self._generated, self._failed)

    def rise(self, place: Place) -> float:
        """The data's −2 Δ ln L, which is infinite if they are impossible there."""
        return self.profile.rise(self._minimum(place))

    def p_value(self, place: Place, rise: float | None = None) -> Estimate:
        """The chance that −2 Δ ln L reaches the data's, or else `rise`."""
        rise = self.rise(place) if rise is None else rise
        if rise == math.inf or rise < _NO_RISE:
            return Estimate(float(rise < _NO_RISE), 0.0)
        return self._tail(place, rise)

    def samples(self, place: Place) -> list[Sampled]:
        """The statistic's distribution at each plausible truth."""
        if place not in self._samples:
            self._samples[place] = self._run(place)
        return self._samples[place]

    def _tail(self, place: Place, rise: float) -> Estimate:
        tails = (_tail_of(sample, rise, len(place)) for sample in self.samples(place))
        return max(tails, key=lambda tail: tail.value)

    def _minimum(self, place: Place) -> Minimum:
        if place not in self._minima:
            with self.profile.exploring():
                self._minima[place] = self.profile.required(self._held(place), or_impossible=True)
        return self._minima[place]

    def _held(self, place: Place) -> dict[str, float]:
        return dict(zip(self.names, place, strict=True))

    def _run(self, place: Place) -> list[Sampled]:
        profile, held, minimum = self.profile, self._held(place), self._minimum(place)
        truths = [minimum.values, *_other_truths(profile, held, minimum)]
        # Toys can stand for each other's truths, unless the likelihood is not their density.
        shared = len(truths) > 1 and not profile.sandwich
        each = max(-(-self.plan.toys // len(truths)), _FEWEST_IN_A_SET)
        plan = replace(self.plan, toys=each) if shared else self.plan
        label = "toys at " + ", ".join(f"{name} = {value:.8g}" for name, value in held.items())
        sets = [
            ToySet(profile, truth, plan, label + f", set {k}" * bool(k), reweighted=shared)
            for k, truth in enumerate(truths)
        ]
        statistics = []
        for toys in sets:
            free, fixed = toys.fit({}, held)
            own = rises(free, fixed) / minimum.inflation
            statistics.append(toys.tied(own, free, profile.rise(minimum)))
        self._generated += plan.toys * len(sets)
        self._failed += int(np.isnan(statistics).sum())
        return pooled(sets, statistics) if shared else [*map(Sampled, statistics)]


class Belt(NeymanTest):
    """The test, with toys only on a coarse grid of `nodes`, between which it interpolates.

    The data's statistic is still that of each place. A node's toys are run when first needed.
    """

    def __init__(
        self, profile: Profile, names: Sequence[str], plan: Plan, nodes: Sequence[Floats]
    ) -> None:
        super().__init__(profile, names, plan)
        self.nodes, self._jagged = nodes, is_jagged(profile)

    def p_values(self, axes: Sequence[Floats], data: Floats, size: float) -> tuple[Floats, Floats]:
        """Those on a fine grid, where the statistic is `data`, and their errors.

        Where they are far below `size`, the nearest toys serve, and none are run.
        """
        values, errors = chdtrc(len(axes), data), np.zeros(data.shape)
        waiting = np.isfinite(data)

        def places(chosen: np.ndarray) -> list[tuple[tuple[int, ...], Place]]:
            cells = map(tuple, np.argwhere(chosen).tolist())
            return [(c, tuple(float(a[k]) for a, k in zip(axes, c, strict=True))) for c in cells]

        while (due := waiting & (binary_dilation(values > size) | (values > _MARGIN * size))).any():
            for cell, place in places(due):
                found = self.p_value(place, data[cell])
                values[cell], errors[cell] = found.value, found.error
            waiting &= ~due
            for cell, place in places(waiting) if self._samples else ():
                found = super()._tail(self._nearest(place), data[cell])
                values[cell], errors[cell] = found.value, found.error
        return values, errors

    def _tail(self, place: Place, rise: float) -> Estimate:
        corners = [] if self._jagged else self._corners(place)
        if not corners:
            return super()._tail(place, rise)
        weights = np.array([weight for _, weight in corners])
        tails = [NeymanTest._tail(self, node, rise) for node, _ in corners]
        values, errors = np.array([(t.value, t.error) for t in tails]).T * weights / weights.sum()
        return Estimate(float(values.sum()), float(np.linalg.norm(errors)))

    def _corners(self, place: Place) -> list[tuple[Place, float]]:
        """The nodes around a place at which the data could be fitted, with linear weights."""
        sides = []
        for value, nodes in zip(place, self.nodes, strict=True):
            k, share = divmod(float(np.interp(value, nodes, range(len(nodes)))), 1)
            pair = zip(nodes[int(k) : int(k) + 2].tolist(), (1 - share, share), strict=False)
            sides.append([(node, weight) for node, weight in pair if weight > 1e-6])
        corners = (tuple(zip(*corner, strict=True)) for corner in product(*sides))
        return [(node, math.prod(parts)) for node, parts in corners if self._fits(node)]

    def _fits(self, node: Place) -> bool:
        if node not in self._minima:
            with self.profile.exploring():
                self._minima[node] = self.profile.held(self._held(node))
        return not self._minima[node].reason

    def _nearest(self, place: Place) -> Place:
        known, widths = list(self._samples), [np.ptp(nodes) for nodes in self.nodes]
        return known[int(np.square(np.subtract(known, place) / widths).sum(axis=1).argmin())]


def with_start(nodes: Floats, start: float) -> Floats:
    """The nodes, with an inner one moved to the starting value: the test that is most quoted."""
    if len(nodes) < 3 or not nodes[0] < start < nodes[-1]:
        return nodes
    return np.union1d(np.delete(nodes, 1 + np.abs(nodes[1:-1] - start).argmin()), start)


def coefficients(model: Likelihood) -> list[str]:
    """The parameters of interest that are neither fixed nor formulas of others."""
    parameters = model.parameters
    free = ~(parameters.fixed | parameters.derived)
    return [name for name in parameters.pois if free[parameters.index(name)]]


def with_only(model: Likelihood, names: Sequence[str]) -> Likelihood:
    """The model with the coefficients that these do not depend on at their starting values."""
    kept = {each for name in names for each in model.parameters.inputs_of(name)}
    others = {name: model.start[name] for name in coefficients(model) if name not in kept}
    return model.with_parameters(model.parameters.with_fixed(others))


def is_jagged(profile: Profile) -> bool:
    """Whether there are so few events that the p-value moves in large steps."""
    model = profile.model
    counts = profile.dataset[0, : model.bins] if isinstance(model, BinnedModel) else None
    return counts is not None and chance_of_repeating(counts) > _COMMON_COUNTS


def check_enough(toys: int, cl: float) -> None:
    """Refuse a number of toys that leaves next to none in the tail."""
    if toys < (least := math.ceil(round(_LEAST_TOYS_IN_THE_TAIL / (1 - cl), 6))):
        raise InputError(f"a {100 * cl:.4g}% interval needs at least {least} toys, not {toys}")


def _tail_of(sample: Sampled, rise: float, dimensions: int) -> Estimate:
    """Past the last toy it falls as a χ² does, and is known only to within its own size."""
    found = sample.p_value(rise)
    if found.value > 0:
        return found
    last = chdtrc(dimensions, sample.values[-1])
    value = float(chdtrc(dimensions, rise) / last / sample.size) if last > 0 else 0.0
    return Estimate(value, value)


def _other_truths(profile: Profile, held: dict[str, float], minimum: Minimum) -> list[Floats]:
    """The fits at the ends of each other POI's interval, if it acts non-linearly or is bounded."""
    model = profile.model.with_parameters(profile.parameters.with_fixed(held))
    non_linear, truths = model.search_ceilings() > 0, list[Floats]()
    for name in coefficients(model):
        fits = fit_batch(model, profile.dataset, start=minimum.values, only=name)
        if not fits.valid[0]:
            truths += _level_ends(profile, held, minimum, name)
        elif non_linear[model.parameters.index(name)] or fits.cut.any():
            truths += [end for end in fits.ends[0] if (np.abs(end) < FARTHEST).all()]
    return truths


def _level_ends(
    profile: Profile, held: dict[str, float], minimum: Minimum, name: str
) -> list[Floats]:
    """Roughly those ends, where the minimum has no curvature: that of c² at zero, say."""
    parameters, i, ends = profile.parameters, profile.parameters.index(name), list[Floats]()

    @cache
    def fit_at(value: float) -> Minimum:
        with profile.exploring():
            return profile.held(held | {name: value})

    def is_outside(value: float) -> bool:
        return not (fit_at(value).twice_nll - minimum.twice_nll) / minimum.inflation < 1

    for side in (-1, 1):
        places = minimum.values[i] + side * parameters.scale[i] * _STEPS
        values = np.clip(places, parameters.lower[i], parameters.upper[i]).tolist()
        if 0 < (first := bisect_left(values, True, key=is_outside)) < len(values):
            ends.append(fit_at(values[first - 1]).values)
    return [end for end in ends if np.isfinite(end).all()]

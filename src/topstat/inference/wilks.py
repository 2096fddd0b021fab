"""Whether Wilks's theorem gives the thresholds of a confidence region, or toys must."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtr

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.toys import Plan
from topstat.fitting.batch import Fits
from topstat.inference.asymptotics import WORST_ERROR, Choice, formulae_error
from topstat.inference.intervals import sigmas_of
from topstat.inference.neyman import NeymanTest, check_enough, coefficients
from topstat.inference.pieces import minima_within
from topstat.inference.profile import FitError, Profile, notes_of_interval
from topstat.inference.toys import plan_for
from topstat.model.base import Likelihood, check_is_model
from topstat.unbinned.mixture import Mixture

# By what share a profile's ends may differ from a parabola's, for the theorem to need no trial,
# and to be worth one. A yield's turning point is then at least 10σ, or 3σ, away.
_STRAIGHT, _BENT = 0.12, 0.35
# A trial's toys must agree with the theorem to so many σ, plus so many of their own errors.
_AGREEMENT, _ERRORS = 0.03, 2.0
# For fits that search several parameters' ranges or have much work, and for the rest.
_COSTLY_TOYS, _CHEAP_TOYS, _MUCH_WORK = 1000, 4000, 75
_TOYS_IN_THE_TAIL, _MOST_DEFAULT_TOYS = 20, 100_000
_SAME_SIZE = 0.05


class WilksCheck:
    """The choice between χ² and toys, for the regions of one likelihood and dataset.

    The theorem needs the expected counts to be linear in some form of the parameters, for as far
    as a toy's fit can move. That is taken as shown if every POI's profile is a parabola out to
    twice the region's reach. It is refuted by a second minimum, a bound, a strong bend or few
    events within about that reach. In between, trial toys decide.
    """

    def __init__(self, profile: Profile, choice: Choice) -> None:
        self.profile, self._choice = profile, choice
        self._interval = cache(self._explored)

    def plan(
        self,
        names: Sequence[str],
        levels: Sequence[float],
        effort: float = 1.0,
        *,
        trial: bool = True,
    ) -> Plan | None:
        """The toys for each place in the regions of these parameters, or None for χ².

        `effort` scales the default number of toys. Without a `trial`, any doubt leads to toys.
        """
        profile, reach = self.profile, math.sqrt(chdtri(len(names), 1 - max(levels)))
        toys = max(int(effort * self._usual()), round(_TOYS_IN_THE_TAIL / (1 - max(levels))))
        usual = min(toys, _MOST_DEFAULT_TOYS)
        choice = replace(self._choice, usual_toys=usual)

        def holds() -> bool:
            if self._bend(names, 2 * reach) <= _STRAIGHT:
                return True
            possible = can_make_toys(profile)
            if (possible and not trial) or self._bend(names, reach + 0.5) > _BENT:
                return False
            plan = plan_for(max(self._usual(), usual), choice.seed, choice.workers)
            return not possible or self._agrees(NeymanTest(profile, names, plan), reach, levels)

        if plan := choice.plan(profile.model, holds):
            check_enough(plan.toys, max(levels) if trial else 0.5)
        return plan

    def _usual(self) -> int:
        model = self.profile.model
        work = len(model.parameters) + model.toy_rows(model.parameters.start) / 10
        searched = np.count_nonzero(model.search_ceilings() * ~model.parameters.fixed)
        return _COSTLY_TOYS if searched > 1 or work > _MUCH_WORK else _CHEAP_TOYS

    def _explored(self, name: str, sigmas: float) -> Fits | None:
        with self.profile.exploring():
            try:
                return self.profile.interval(name, sigmas)
            except FitError:
                return None

    def _bend(self, names: Sequence[str], sigmas: float) -> float:
        """The most that any profile differs from a parabola; infinite if it is nothing like one."""
        model = self.profile.model
        inputs = np.array(model.parameters.names)[model.formula_inputs()].tolist()
        worst = 0.0
        for name in dict.fromkeys([*names, *coefficients(model), *inputs]):
            near, far = self._interval(name, 1.0), self._interval(name, sigmas)
            if near is None or far is None or not self._is_regular(name, far, sigmas):
                return math.inf
            distances = np.abs([far.lower[0], far.upper[0]] - np.array(self.profile.value(name)))
            parabola = sigmas * float(near.upper[0] - near.lower[0]) / 2
            worst = max(worst, float(np.abs(distances / parabola - 1).max()))
        return worst

    def _is_regular(self, name: str, fits: Fits, sigmas: float) -> bool:
        profile = self.profile
        notes = notes_of_interval(profile.parameters, fits, name)
        if fits.cut.any() or notes.held or notes.at_zero_rate:
            return False
        if len(minima_within(fits, sigmas * math.sqrt(profile.inflation(name)))) > 1:
            return False
        try:
            errors = [formulae_error(profile, fits.values[0], end) for end in fits.ends[0]]
        except InputError:
            # A model that cannot make datasets is judged by its profile alone.
            return True
        return max(errors) <= WORST_ERROR

    def _agrees(self, test: NeymanTest, reach: float, levels: Sequence[float]) -> bool:
        """Whether toys at the outermost points of the region bear out each level's threshold."""
        places = [self.profile.parameters.index(name) for name in test.names]
        found = [self._interval(name, reach) for name in test.names]
        if None in found:
            return False
        ends = [tuple(end[places].tolist()) for fits in found if fits for end in fits.ends[0]]
        for cl in levels:
            tails = [test.p_value(end, float(chdtri(len(places), 1 - cl))) for end in ends]
            misses: Floats = np.array([tail.value for tail in tails]) - (1 - cl)
            noise = _ERRORS * math.sqrt(cl * (1 - cl) / test.plan.toys)
            allowed = 2 * float(ndtr(_AGREEMENT - sigmas_of(cl))) - (1 - cl)
            if np.abs(misses).max() > allowed + noise:
                return False
            if abs(misses.mean()) > allowed + noise / math.sqrt(len(ends)):
                return False
        return True


def profile_for_toys(model: Likelihood, data: Any) -> Profile:
    """The fit to the data. A mixture without yields is told how many events they have."""
    check_is_model(model)
    dataset = model.as_dataset(data)
    if isinstance(model, Mixture):
        draws, count = dataset.draws, len(model.subsamples)
        members = dataset.curves.subsample[draws.rows]
        sizes = np.bincount(members + 1, draws.weights, count + 1)[1:].tolist()
        parts = [
            part
            if part.extended
            or size <= 0
            or math.isclose(part.events or 0, size, rel_tol=_SAME_SIZE)
            else replace(part, events=size)
            for part, size in zip(model.subsamples, sizes, strict=True)
        ]
        if any(new is not old for new, old in zip(parts, model.subsamples, strict=True)):
            model = model.with_subsamples(parts).with_parameters(model.parameters)
    return Profile(model, dataset)


def can_make_toys(profile: Profile) -> bool:
    """Whether the model can draw datasets like this one. It cannot imitate weights."""
    try:
        profile.model.generate(profile.best.values, 1, np.random.default_rng(0))
    except InputError:
        return False
    return not profile.sandwich or bool(profile.sandwich.shared)

"""A model beside the one that was read back from its converted file."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError
from topstat.formats.rewriting.changes import Changes
from topstat.inference.fit import fit
from topstat.model.binned.datasets import BinnedLikelihood
from topstat.model.binned.model import BinnedModel
from topstat.model.evaluator import Evaluator
from topstat.model.parameters import FARTHEST

_SEED = 1
# How far the random points lie from the start, as parts of the way to a point anywhere in range.
_SPREADS = (0.01, 0.03, 0.1, 0.3, 1.0) * 6
_FEWEST_POINTS, _REACH = 5, 4.0
_RELATIVE, _EVENTS, _TWICE_NLL = 1e-8, 1e-6, 1e-5
_TOYS, _ASIMOV_STEP = 4, 2.0
# How many σ past its best fit a free and a constrained parameter must be able to go.
_ROOM, _CONSTRAINED_ROOM = 5.0, 2.0
_OUTWARDS = np.array([[-1.0], [1.0]])
# Toys are fitted only up to this product of the numbers of bins and of shared parameters.
_CHEAP = 5000


@dataclass(frozen=True)
class Shift:
    """The largest change of a parameter's best fit, and of either of its errors, in σ."""

    value: float
    error: float


class Reference:
    """The original's fits to the datasets on which a conversion is measured.

    Without a POI, all the floating parameters that are not of one bin are followed.
    """

    def __init__(self, model: BinnedModel) -> None:
        self.model, own = model, model.parameters
        self.observed = BinnedLikelihood.observed(model)
        single = [n for n in model.configuration.places if n in own.names]
        pois = [name for name in own.pois if not own.fixed[own.index(name)]]
        self.has_pois = bool(pois)
        self.names = pois or [name for name in single if not own.fixed[own.index(name)]]
        self._is_cheap = model.bins * len(single) <= _CHEAP

    @cached_property
    def fits(self) -> dict[str, tuple[Floats, Floats]]:
        """Each dataset that can be fitted, and its results: see `results`."""
        found = {}
        for label, dataset in self._datasets():
            if np.isfinite(own := results(self.model, dataset, self.names, self.has_pois)).any():
                found[label] = dataset, own
        return found

    def with_room(self, *, only_pois: bool) -> BinnedModel:
        """The model for programs in which no bound gives way: those that would are moved out."""
        own = self.model.parameters
        bounds, is_soft = np.array([own.lower, own.upper]), ~np.isnan(own.soft) & ~own.fixed
        if only_pois:
            is_soft &= np.isin(own.names, own.pois)
        reach, needed = np.where(own.constrained, _CONSTRAINED_ROOM, _ROOM), _OUTWARDS * bounds
        for _, dataset in islice(self._datasets(), 2) if is_soft.any() else ():
            with suppress(InputError):
                result = fit(self.model.with_parameters(own.with_poi(())), dataset)
                pairs = [(result[name].value, result[name].error) for name in own.names]
                values, errors = np.array(pairs, np.float64).T
                needed = np.fmax(
                    needed, _OUTWARDS * values + reach * np.nan_to_num(errors, posinf=0)
                )
        is_short = is_soft & (needed > _OUTWARDS * bounds)
        powers = 10 ** np.ceil(np.log10(needed.clip(1, FARTHEST)))
        rounded = np.where(needed > 0, _OUTWARDS * powers, 0.0)
        moved = np.where(is_short, rounded, bounds)
        changed = {own.names[i]: tuple(moved[:, i]) for i in np.flatnonzero(is_short.any(axis=0))}
        return self.model.with_parameters(own.with_bounds(changed))

    def _datasets(self) -> Iterator[tuple[str, Floats]]:
        """Only the counts change, since another format has other auxiliary data."""
        model, own = self.model, self.model.parameters
        yield "the observations", self.observed
        asimov = self._with_counts(model.expected(own.start))
        yield "Asimov data", asimov
        names = self.names if self.has_pois else []
        errors = _sigmas(results(model, asimov, names, profile=True)) if names else np.zeros(0)
        places = [own.index(name) for name in names]
        for side in ("lower", "higher") if names else ():
            truth, step = own.start.copy(), _ASIMOV_STEP * (1 if side == "higher" else -1)
            moved = truth[places] + step * np.nan_to_num(errors)
            truth[places] = moved.clip(own.lower[places], own.upper[places])
            yield f"Asimov data at a {side} POI", self._with_counts(model.expected(truth))
        rng = np.random.default_rng(_SEED)
        for toy in range(_TOYS if self._is_cheap else 0):
            yield f"toy {toy + 1}", self._with_counts(1.0 * rng.poisson(asimov[0, : model.bins]))

    def _with_counts(self, counts: Floats) -> Floats:
        model = self.model
        return np.append(counts[: model.bins].clip(0), model.configuration.auxiliary)[None]


def results(model: BinnedModel, dataset: Floats, names: list[str], profile: bool) -> Floats:
    """A row for each name: the best fit and its interval's ends, which are NaN if the fit fails."""
    found = np.full((len(names), 3), np.nan)
    present = [name for name in names if name in model.parameters.names]
    chosen = model.with_parameters(model.parameters.with_poi(present if profile else ()))
    try:
        result = fit(chosen, dataset)
    except InputError:
        return found
    for i, name in enumerate(names) if result.valid else ():
        if name in present and (error := result[name].error or profile):
            value = result[name].value
            ends = result.intervals[name] if profile else (value - error, value + error)
            found[i] = value, *(ends or (math.nan, math.nan))
    return found


def _sigmas(fitted: Floats) -> Floats:
    """Half the interval's width, or its one side where a bound has all but removed the other."""
    sides = np.abs(fitted[:, 1:] - fitted[:, :1])
    return np.where(
        sides.min(axis=1) < sides.max(axis=1) / 2, sides.max(axis=1), sides.mean(axis=1)
    )


class Comparison:
    """`changes` say which of the copy's bins and parameters are which of the original's."""

    def __init__(self, reference: Reference, copy: BinnedModel, changes: Changes) -> None:
        self._reference, self._model, self._copy = reference, reference.model, copy
        self._changes, self._observed = changes, copy.observed()
        names = [n for c in self._model.channels for n in changes.channels.get(c, [c])]
        self._bins = np.concatenate([np.arange(copy.bins)[copy.channels[name]] for name in names])
        places = {name: i for i, name in enumerate(copy.parameters.names)}
        own = [changes.counterpart(name) for name in self._model.parameters.names]
        self._paired: Bools = np.array([each.name in places for each in own])
        self._places = [places[each.name] for each in own if each.name in places]
        self._origin, self._unit = np.array([each[1:] for each in own], np.float64)[self._paired].T

    def has_same_ranges(self) -> bool:
        """Whether every floating parameter may go as far in the copy."""
        own, floats = self._model.parameters.widened, ~self._model.parameters.fixed[self._paired]
        bounds = np.array([own.lower, own.upper])[:, self._paired]
        theirs = self._bounds_of_copy(self._copy.parameters.widened.limits)
        bounds, theirs = (each.clip(-FARTHEST, FARTHEST)[:, floats] for each in (bounds, theirs))
        return np.allclose(bounds, theirs, 1e-9, 1e-9)

    def has_same_likelihood(self) -> bool:
        """Whether the yields and −2 Δln L agree at random points over the parameters' range."""
        model, copy, observed = self._model, self._copy, self._reference.observed
        floats = ~model.parameters.fixed
        their_floating = np.flatnonzero(~copy.parameters.fixed)
        if set(their_floating) != set(np.array(self._places)[floats[self._paired]]):
            return False
        if model.shares_events != copy.shares_events or not self._has_same_data():
            return False
        ours, theirs = Evaluator(model, observed), Evaluator(copy, self._observed)
        start, values, is_clear = model.expected(model.parameters.start)[: model.bins], [], []
        for point in self._points():
            rates, other = model.expected(point)[: model.bins], self._in_copy(point)
            allowed = _EVENTS + _RELATIVE * (np.abs(rates) + np.abs(start))
            misses = np.abs(copy.expected(other)[self._bins] - rates)
            if not (misses <= allowed)[np.isfinite(rates)].all():
                return False
            # What the copy lacks has now been seen to change nothing but its own constraint.
            own = ours.value(np.where(self._paired, point, model.parameters.start))
            if math.isfinite(own):
                values.append((own, theirs.value(other)))
                is_clear.append(((rates > 1e3 * _EVENTS) | (rates == 0)).all())
        if len(values) < _FEWEST_POINTS:
            return False
        own_rises, their_rises = (np.array(values) - values[np.argmax(is_clear)]).T
        agree = np.isclose(own_rises, their_rises, 10 * _RELATIVE, _TWICE_NLL)
        # Near a rate of zero, −2 ln L holds a barrier of the minimiser's, which may differ.
        return bool(agree[is_clear].all() and agree.sum() >= _FEWEST_POINTS)

    def shifts(self) -> dict[str, Shift]:
        """For each parameter that is followed. A fit that only the copy fails is infinitely far."""
        reference = self._reference
        theirs = [self._changes.counterpart(name) for name in reference.names]
        names = [each.name for each in theirs]
        origin, unit = np.array([each[1:] for each in theirs], np.float64).reshape(-1, 2).T
        largest = np.full((len(names), 2), np.nan)
        for dataset, ours in reference.fits.values():
            is_observed = dataset is reference.observed
            rows = self._observed if is_observed else self._with_counts(dataset)
            found = results(self._copy, rows, names, reference.has_pois)
            moves = origin[:, None] + unit[:, None] * found - ours
            sizes = np.abs([moves[:, 0], np.abs(moves[:, 1:] - moves[:, :1]).max(axis=1)]).T
            sizes = np.nan_to_num(sizes / _sigmas(ours)[:, None], nan=np.inf, posinf=np.inf)
            sizes[np.isnan(ours).any(axis=1)] = np.nan
            largest = np.fmax(largest, sizes)
        is_kept = [reference.has_pois or name in self._copy.parameters.names for name in names]
        return {
            name: Shift(*np.nan_to_num(own, nan=np.inf, posinf=np.inf).tolist())
            for name, own, kept in zip(reference.names, largest, is_kept, strict=True)
            if kept and (reference.has_pois or not np.isnan(own).any())
        }

    def _has_same_data(self) -> bool:
        model, observed = self._model, self._reference.observed
        ours, theirs = model.weighted_rows(observed), self._copy.weighted_rows(self._observed)
        if ours and theirs:
            return np.allclose(ours.squares, theirs.squares[self._bins], _RELATIVE, 0)
        return not (ours or theirs)

    def _with_counts(self, dataset: Floats) -> Floats:
        row = np.append(np.zeros(self._copy.bins), self._copy.configuration.auxiliary)
        row[self._bins] = dataset[0, : self._model.bins]
        return row[None]

    def _bounds_of_copy(self, bounds: Floats) -> Floats:
        return self._origin + self._unit * bounds[:, self._places]

    def _in_copy(self, point: Floats) -> Floats:
        own = self._copy.parameters
        values = own.start.copy()
        values[self._places] = (point[self._paired] - self._origin) / self._unit
        return np.where(own.fixed, own.start, values)

    def _points(self) -> Iterator[Floats]:
        own, rng = self._model.parameters, np.random.default_rng(_SEED)
        errors = np.nan_to_num(self._model.configuration.errors, nan=np.inf)
        reach = np.minimum(_REACH * errors, 100 * np.maximum(own.scale, np.abs(own.start)))
        low, high = (
            np.maximum(own.lower, own.start - reach),
            np.minimum(own.upper, own.start + reach),
        )
        for spread in _SPREADS:
            step = spread * (rng.uniform(low, high) - own.start)
            yield np.where(own.fixed, own.start, own.start + step)

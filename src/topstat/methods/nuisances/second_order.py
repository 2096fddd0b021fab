"""What the fit misses of a large shift at second order, found by fits to its own sides.

The data measure such a systematic by the mean of its response, which is taken to be linear in it.
But that mean bends, and it answers less where there is more background or a worse resolution. A few
per cent of a large shift are then left over, which no side shows by itself.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat._support.parallel import map_blocks
from topstat.ensembles.pool import Pool
from topstat.fitting.batch import fit_batch
from topstat.formats.pyhf.names import VARIATION_NOISE
from topstat.methods.nuisances.changes import Change
from topstat.methods.nuisances.growth import (
    AtValue,
    centre_of,
    changed,
    coefficient_of,
    for_fits,
    with_more_square,
)
from topstat.methods.nuisances.sample import Sample, components_of
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.responses import Term

# In errors of the signal's parameter: a large shift, and a product that is not worth a term.
_LARGE, _NEGLIGIBLE = 0.5, 0.02
_MOST_SHIFTS = 5
# Of a parameter's usual change. That of an amount is at least a share of its value.
_STEP, _USUAL_SHARE = 0.3, 0.1
# The share of a side's events that the nominal must have too, and of their responses'
# squares by which the two may differ.
_SHARED, _APART = 0.5, 0.5


def with_second_order(
    model: Mixture,
    changes: Sequence[Change],
    given: Mapping[str, Sequence[AtValue]],
    workers: int | None,
) -> Mixture:
    """With the largest shifts' missing squares, and their products with the other parameters."""
    responses, name = model.subsamples[0].responses, model.axes[0].name
    assert responses
    linear = {term.parameter: term for term in responses.terms if term.power == 1}
    measured = [each for each in changes if each.places and each.tilt is not None]
    if model.parameters.fixed[0] or not measured:
        return model
    measured.sort(key=lambda each: -abs(linear[each.term.parameter].shift))
    free, shifts = for_fits(model), list[_Shift]()
    nominals = dict[Pool, _Encoded]()
    for change in measured[:_MOST_SHIFTS]:
        term, values = linear[change.term.parameter], given[change.term.systematic]
        at = min(values, key=lambda each: abs(each.nominal.truth[name] - responses.hypothesis))
        nominal = nominals.setdefault(at.nominal, _Encoded(free, at.nominal))
        if abs(term.shift) > _LARGE * nominal.error:
            sides = {x: _Encoded(free, at.side(i, term, x)) for i, x in change.places.items()}
            shifts.append(_Shift(term, nominal, sides, [each.term.parameter for each in shifts]))
    found = map_blocks(lambda each: (each.square(), each.crossed()), shifts, workers=workers)
    for each, (square, crossed) in zip(shifts, found, strict=True):
        model = changed(model, {each.term.parameter: {"crossed": crossed}})
        model = with_more_square(model, each.term.parameter, shift=square) if square else model
    return model


@dataclass(frozen=True, eq=False)
class _Encoded:
    """A pool's events, to be fitted with other weights."""

    model: Mixture
    source: Pool

    @cached_property
    def sample(self) -> Sample:
        return Sample.of(self.model, components_of(self.model, self.source), None)

    @cached_property
    def pool(self) -> Pool:
        return replace(self.source, encoded=self.sample.curves)

    @cached_property
    def truth(self) -> Floats:
        return self.pool.for_pois().supply(self.model).truth

    @cached_property
    def error(self) -> float:
        """That of the signal's parameter."""
        asimov = self.sample.asimov(self.model, self.truth)
        return float(fit_batch(self.model, asimov, errors="hessian").errors[0, 0])

    def fit(self, step: Floats, factors: Floats | float) -> float:
        """With the constraints' centres moved, and these factors on the events; or NaN."""
        sample = replace(self.sample, expected=self.sample.expected * factors)
        fits = fit_batch(self.model, sample.asimov(self.model, self.truth + step), errors="none")
        return float(fits.values[0, 0]) if fits.valid[0] and not fits.at_bound[0, 0] else np.nan

    def amount_factors(self, step: Floats) -> Floats:
        """Those that take the events to other fractions or yields."""
        model, labels = self.model, self.sample.curves.subsample
        factors, processes = np.ones(len(labels)), self.sample.processes(model)
        for index in range(len(model.subsamples)):
            before, after = (model.shares(index, self.truth + x) for x in (0, step))
            ratios = np.divide(after, before, out=np.ones(len(before)), where=before > 0)
            factors[labels == index] = ratios[processes[labels == index]]
        return factors

    def log_rates(self, step: Floats, start: Floats) -> Floats:
        """The change of each event's, for a step of the parameters."""
        before, after = (self.model.log_rates(self.sample.curves, start + x) for x in (0, step))
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(after - before, posinf=0.0, neginf=0.0)

    def twins_in(self, nominal: "_Encoded") -> Ints | None:
        """The rows of the same events here and there; or None, if the events are others."""
        own, other, found = self.sample, nominal.sample, []
        for name in {each.sample for each in own.components}:
            (rows, keys), (others, known) = (_rows_of(each, name) for each in (own, other))
            _, first, second = np.intersect1d(keys, known, return_indices=True)
            after, before = (
                own.curves.responses[rows[first]],
                other.curves.responses[others[second]],
            )
            # Independent samples may number their events alike.
            apart = np.sum((after - before) ** 2) > _APART * np.sum(after**2 + before**2)
            if apart or len(first) < _SHARED * len(rows):
                return None
            found.append([rows[first], others[second]])
        return np.hstack(found)


def _rows_of(sample: Sample, name: str) -> tuple[Ints, Ints]:
    """Those of one simulated sample that the model takes, and their keys."""
    own = np.array([each.sample == name for each in sample.components])[sample.places]
    rows = np.flatnonzero(own & (sample.curves.subsample >= 0))
    return rows, np.concatenate([each.keys for each in sample.components])[rows]


@dataclass(frozen=True, eq=False)
class _Shift:
    """A linear term's `sides`, by their amounts. Its products with `larger` ones are theirs."""

    term: Term
    nominal: _Encoded
    sides: Mapping[float, _Encoded]
    larger: Sequence[str]

    def square(self) -> float:
        """What the fit misses of both sides alike. It is nine times that, thrice as far out."""
        if len(self.sides) < 2:
            return 0.0
        pools = self.nominal, *self.sides.values()
        if not all(centres := [centre_of(each.model, each.pool) for each in pools]):
            return 0.0
        amounts = np.array([0.0, *self.sides])
        return coefficient_of(amounts**2, [amounts**0, amounts], [*filter(None, centres)])

    def crossed(self) -> tuple[tuple[str, float], ...]:
        """The slopes of the missed shift, by each other parameter that the data can measure."""
        (low, below), (high, above) = [(0.0, self.nominal), *self.sides.items()][-2:]
        parameters, found = self.nominal.model.parameters, []

        def missed(step: Floats, factors: Sequence[Floats | float]) -> float:
            return (above.fit(step, factors[1]) - below.fit(step, factors[0])) / (high - low)

        start = missed(np.zeros(len(parameters)), (1.0, 1.0))
        for place, size, factors in self._steps((below, above)):
            change = missed(size * np.eye(len(parameters))[place], factors) - start
            if abs(change) / _STEP > _NEGLIGIBLE * self.nominal.error:
                found.append((parameters.names[place], float(change / size)))
        return tuple(found)

    def _steps(self, pools: Sequence[_Encoded]) -> Iterator[tuple[int, float, list[Floats]]]:
        """Each other parameter's place and step, with the factors that make it in these pools."""
        model, truth = self.nominal.model, self.nominal.truth
        parameters = model.parameters
        amounts = (part.parameter_name(each) for part in model.subsamples for each in part.amounts)
        for place in map(parameters.index, amounts):
            if truth[place] > 0 and not parameters.fixed[place]:
                usual = max(parameters.scale[place], _USUAL_SHARE * truth[place])
                size = -_STEP * min(usual, truth[place])
                step = size * np.eye(len(truth))[place]
                yield place, size, [each.amount_factors(step) for each in pools]
        twins = [own for each in pools if (own := each.twins_in(self.nominal)) is not None]
        for term in model.subsamples[0].tilts if len(twins) == len(pools) else ():
            place, done = parameters.index(term.parameter), (self.term.parameter, *self.larger)
            if (
                term.power > 1
                or parameters.fixed[place]
                or term.parameter in (*done, VARIATION_NOISE)
            ):
                continue
            step = _STEP * term.unit * np.eye(len(truth))[place]
            # It acts on the events as they were before this shift moved them.
            before, changes = self.nominal.log_rates(step, truth), []
            for pool, (rows, others) in zip(pools, twins, strict=True):
                changes.append(pool.log_rates(step, truth))
                changes[-1][rows] = before[others]
            yield place, step[place], [(1 + each).clip(0) for each in changes]

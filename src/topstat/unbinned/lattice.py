"""A mixture's own densities on a lattice of points: toys, Asimov data and projections."""

from dataclasses import replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.recent import Recent
from topstat.events.table import Events
from topstat.model.base import Draws
from topstat.model.sampling import Sampler, Urn
from topstat.plotting.comparison import Comparison
from topstat.unbinned.assembly import Curves, UnbinnedDatasets
from topstat.unbinned.base import UnbinnedLikelihood
from topstat.unbinned.integration import WORST_INTEGRAL, Integration
from topstat.unbinned.responses import without_parts
from topstat.unbinned.splines import at_nodes, slope_through_nodes, through_nodes, to_coefficients
from topstat.unbinned.subsample import ASSIGNED

MOST_TOY_EVENTS = 1e8


class Lattice:
    """Sobol points over each subsample's ranges. Weighted by the rate, they stand for it."""

    def __init__(self, model: UnbinnedLikelihood) -> None:
        self._model = model
        parts = [Integration.of(subsample) for subsample in model.subsamples]
        self._subsample = np.repeat(np.arange(len(parts)), [len(part.points) for part in parts])
        points = Events.concatenate([part.points for part in parts])
        self.points = points.with_columns({ASSIGNED: self._subsample})
        self._curves = model.encode(self.points)
        self._scales = np.exp(self._curves.log_scale) * np.hstack([part.volumes for part in parts])
        self._prepared = Recent(self._prepare)
        if model.subsamples[0].responses:
            self._curves = self._with_own_responses(self._curves)

    def _with_own_responses(self, curves: Curves) -> Curves:
        """With no part that the other parameters have too, and with the densities' own moments."""
        responses, means, covariances = curves.responses.copy(), [], []
        axis = self._model.axes[0]
        for index, part in enumerate(self._model.subsamples):
            assert part.responses
            rows, shares = np.flatnonzero(self._subsample == index), part.responses.shares
            table = curves.table[rows, : axis.size + 1 + len(shares)] * self._scales[rows, None]
            signal = shares[0] * table[:, : axis.size + 2] @ at_nodes(axis).T
            others, value = table[:, axis.size + 2 :] * shares[1:], part.responses.hypothesis
            here, slope = (
                signal @ through_nodes(axis, value),
                signal @ slope_through_nodes(axis, value),
            )
            rates = (here + others.sum(axis=1)).clip(1e-300)
            own = without_parts(responses[rows], rates, np.column_stack([here, slope, others]))
            responses[rows], everywhere = own, signal.T + others.sum(axis=1)
            means.append(
                to_coefficients(axis.size) @ (everywhere @ own / everywhere.sum(axis=1)[:, None])
            )
            covariances.append(own.T * rates @ own / rates.sum())
        return replace(
            curves, responses=responses, means=np.array(means), covariances=np.array(covariances)
        )

    def asimov(self, truth: Floats) -> UnbinnedDatasets:
        """Every point, weighted by its expected number of events."""
        draws = Draws.whole(len(self._subsample), self.expected(truth).sum(axis=1))
        return self._model.gather(self._curves, draws, self._model.auxiliary(truth, 1, None))

    def generate(self, truth: Floats, toys: int, rng: np.random.Generator) -> UnbinnedDatasets:
        """Toys whose sizes are Poisson with extended yields, and fixed with fractions."""
        sampler, sizes = self._prepared(tuple(truth))
        extended = [subsample.extended for subsample in self._model.subsamples]
        counts = np.where(extended, rng.poisson(sizes, (toys, len(sizes))), np.rint(sizes))
        draws = sampler.draw(counts.astype(np.int64), sampler.seeds(toys, rng))
        return self._model.gather(self._curves, draws, self._model.auxiliary(truth, toys, rng))

    def of(self, process: int, values: Floats) -> Events:
        """The points, weighted by one process's probability."""
        weights = self._model.densities(self._curves, values)[: len(self.points), process]
        weights = weights * self._scales
        return self.points.with_columns({"weight": weights, "event_id": self.points.identifiers})

    def compare(self, dataset: UnbinnedDatasets, values: Floats) -> list[Comparison]:
        """The dataset and the expectation, projected on each observable of each subsample."""
        first, last = dataset.draws.offsets[:2]
        rows, weights = dataset.draws.rows[first:last], dataset.draws.weights
        weights = np.ones(len(rows)) if weights is None else weights[first:last]
        members = [dataset.curves.subsample[rows] == i for i in range(len(self._model.subsamples))]
        sizes = [weights[member].sum() for member in members]
        expected = self.expected(values, sizes)
        comparisons = []
        for index, part in enumerate(self._model.subsamples):
            data, points = members[index], self._subsample == index
            for observable, limits in part.ranges.items():
                edges = np.linspace(*limits, int(np.clip(3 * np.sqrt(sizes[index]), 15, 60)) + 1)
                seen = dataset.curves.events.numbers(observable)[rows[data]]
                spread = self.points[observable][points]
                stack = {
                    process: np.histogram(spread, edges, weights=expected[points, column])[0]
                    for column, process in enumerate(part.processes)
                }
                counts = np.histogram(seen, edges, weights=weights[data])[0]
                comparisons.append(Comparison(part.name, observable, edges, counts, stack))
        return comparisons

    def _prepare(self, truth: tuple[float, ...]) -> tuple[Sampler, Floats]:
        expected = self.expected(np.array(truth)).sum(axis=1)
        if expected.sum() > MOST_TOY_EVENTS:
            raise InputError(
                f"a toy would hold {expected.sum():.3g} events, and the limit for toys of single "
                f"events is {MOST_TOY_EVENTS:g}; use the model's workspace, or Asimov data"
            )
        # An empty subsample is never drawn from, but its urn still needs positive weights.
        weights = np.maximum(expected, 1e-100)
        members = [self._subsample == index for index in range(len(self._model.subsamples))]
        urns = [Urn(np.flatnonzero(rows), weights[rows]) for rows in members]
        return Sampler(urns), np.array([expected[rows].sum() for rows in members])

    def expected(self, values: Floats, sizes: list[float] | None = None) -> Floats:
        """Each point's expected events, by process. `sizes` replaces the subsamples' `events`."""
        rates, totals = np.split(self._model.rates(self._curves, values), [len(self._subsample)])
        expected = rates * self._scales[:, None]
        factors = np.maximum(1 + self._model.tilts(self._curves, values), 0)
        for index in range(len(self._model.subsamples)):
            rows, total = self._subsample == index, totals[index].sum()
            if abs(expected[rows].sum() - total) > WORST_INTEGRAL * total:
                raise InputError("this model's densities cannot be sampled; give it a source")
            size = self._model.expected_events(index, values, sizes[index] if sizes else None).sum()
            # Of the tilts with the same mean of g, this is the one that is linear in c.
            expected[rows] *= factors[rows, None]
            expected[rows] *= size / (expected[rows].sum() or 1.0)
        return expected

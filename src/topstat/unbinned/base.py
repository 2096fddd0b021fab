"""An unbinned likelihood's parameters, its table of events, and the rates that they give."""

import zlib
from dataclasses import replace
from typing import Self

import numpy as np

from topstat._jit.lanes import zeros
from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.model.base import Draws, Likelihood, WeightedRows
from topstat.model.cost import cost_of
from topstat.model.parameters import Parameters, check_within
from topstat.unbinned.assembly import Curves, UnbinnedDatasets, assemble
from topstat.unbinned.density import Axis
from topstat.unbinned.layout import UnbinnedKernel
from topstat.unbinned.splines import interpolation_weights, to_coefficients
from topstat.unbinned.subsample import (
    ASSIGNED,
    Amount,
    Subsample,
    assign,
)
from topstat.unbinned.tilts import noise_shift, shift_and_strength

# So many events are tabulated at once, or fewer if that makes more than so many numbers.
_CHUNK_EVENTS, _CHUNK_NUMBERS = 8192, 2**23
# Of the grid's spacing.
_STEP = 1e-3
# Each leaves a few per cent of what the last one missed.
_BEND_ROUNDS = 3


class UnbinnedLikelihood(Likelihood[UnbinnedDatasets, Curves]):
    """The part of a `Mixture` that follows from its subsamples and priors alone."""

    prefers_profile = True
    cost = cost_of

    def _set_up(self, subsamples: list[Subsample], priors: dict[str, Amount]) -> None:
        self.subsamples = tuple(subsamples)
        self.priors = priors
        self._assembly = assemble(subsamples, priors)
        self.parameters = self._assembly.parameters

    def with_parameters(self, parameters: Parameters) -> Self:
        widest = self._assembly.parameters
        for i, name in enumerate(parameters.names):
            check_within(
                name, (parameters.lower[i], parameters.upper[i]), (widest.lower[i], widest.upper[i])
            )
        return super().with_parameters(parameters)

    def search_ceilings(self) -> Floats:
        parameters, ceilings = self.parameters, np.zeros(len(self.parameters))
        chosen = [i for i in map(parameters.index, parameters.pois) if i < len(self.axes)]
        ceilings[chosen or 0] = np.inf
        return ceilings

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The signal's grid of hypotheses."""
        return self.subsamples[0].signal.axes

    @property
    def observables(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.subsamples for name in part.ranges))

    @property
    def cuts(self) -> list[str]:
        return [part.cut for part in self.subsamples if part.cut]

    def kernel(self, datasets: UnbinnedDatasets) -> UnbinnedKernel:
        return self._assembly.kernel(datasets)

    def subsample_of(self, events: Events) -> Ints:
        """Each event's subsample, or −1 if it fails the cuts or lies outside the ranges."""
        members = {}
        for index, part in enumerate(self.subsamples):
            labels = [index, index + len(self.subsamples) * self.takes_rejected]
            chosen = (
                np.isin(events[ASSIGNED], labels) if ASSIGNED in events else part.selects(events)
            )
            members[part.name] = part.kept(events, chosen & part.in_range(events))
        return assign(members)

    def encode(self, events: Events) -> Curves:
        subsample = self.subsample_of(events)
        table = zeros(len(events) + len(self.subsamples), self._assembly.columns, dtype=np.float32)
        log_scale = np.zeros(len(events))
        responses = np.zeros((len(events), len(self.subsamples[0].tilts)), dtype=np.float32)
        chunk = min(_CHUNK_EVENTS, _CHUNK_NUMBERS // self._assembly.grid.width)
        for index, part in enumerate(self.subsamples):
            integrals = part.integrals()
            table[len(events) + index, : len(integrals)] = integrals
            members = np.flatnonzero(subsample == index)
            for begin in range(0, len(members), chunk):
                rows = members[begin : begin + chunk]
                curves, log_scale[rows] = part.curves(own := events.take(rows))
                table[rows, : len(integrals)] = curves
                if part.responses:
                    responses[rows] = part.responses.of(part.signal, own, curves)
        return Curves(events, table, subsample, log_scale, responses, *self._moments())

    def _moments(self) -> tuple[Floats, Floats]:
        """The responses' means and covariances, as `Curves` holds them."""
        nodes, count = self.axes[0].size, len(self.subsamples)
        if not (own := [part.responses for part in self.subsamples if part.responses]):
            return np.zeros((count, nodes + 2, 0)), np.zeros((count, 0, 0))
        means = to_coefficients(nodes) @ [each.means for each in own]
        return means, np.array([each.covariance for each in own])

    def tilted(self, values: Floats) -> tuple[Floats, Floats]:
        """The hypothesis at which the signal is taken, and each tilt's amount."""
        tilts, hypothesis = self._assembly.tilts, np.array(values[: len(self.axes)])
        amounts = ((values[tilts.parameter] - tilts.origin) / tilts.unit) ** tilts.power
        grown = values[0] + (values[0] - tilts.learned_at[0]) * tilts.growth @ amounts
        if tilts.doubt.any():
            grown += (self.noise_shift(values) - tilts.moves[0, -1]) * amounts[-1]
        grown += amounts @ tilts.crossed @ (values - tilts.usual)
        hypothesis[0] = grown + tilts.moves[0] @ amounts
        for _ in range(_BEND_ROUNDS if tilts.bend @ amounts else 0):
            hypothesis[0] = grown + self._shifts_and_strengths(hypothesis[0])[0] @ amounts
        return hypothesis, amounts

    def noise_shift(self, values: Floats) -> float:
        """That for one unit of the variations' noise, if a term has a doubt."""
        return noise_shift(self._assembly.tilts, values)

    def _shifts_and_strengths(self, best: float) -> Floats:
        tilts = self._assembly.tilts
        rows = [shift_and_strength(tilts, term, best) for term in range(len(tilts.power))]
        return np.reshape(rows, (-1, 2)).T

    def _faded(self, values: Floats) -> tuple[Floats, Floats]:
        """`tilted`, with each amount times its tilt's strength at that hypothesis."""
        hypothesis, amounts = self.tilted(values)
        return hypothesis, amounts * self._shifts_and_strengths(hypothesis[0])[1]

    def tilts(self, encoded: Curves, values: Floats) -> Floats:
        """c·(g − μ) of each event, for data that these values fit."""
        hypothesis, amounts = self._faded(values)
        means = encoded.means @ amounts @ interpolation_weights(self.axes[:1], hypothesis[:1])
        return encoded.responses @ amounts - means[encoded.subsample]

    def gather(self, encoded: Curves, draws: Draws, auxiliary: Floats) -> UnbinnedDatasets:
        return UnbinnedDatasets(encoded, draws, auxiliary)

    def auxiliary(self, truth: Floats, toys: int, rng: np.random.Generator | None) -> Floats:
        noise, first = np.zeros((toys, len(truth))), len(self._assembly.tilts.moves)
        if rng is not None:
            noise[:, :first] = rng.standard_normal((toys, first))
        if rng is not None and first < len(truth):
            # Models that fit the same toys get the same centres for a systematic that they share.
            seed = int(rng.spawn(1)[0].integers(2**63))
            for i, name in enumerate(self.parameters.names[first:], start=first):
                own = np.random.default_rng([seed, zlib.crc32(name.encode())])
                noise[:, i] = own.standard_normal(toys)
        return truth + noise * self._assembly.widths

    def with_true_centres(
        self, datasets: UnbinnedDatasets, truth: Floats, places: Ints
    ) -> UnbinnedDatasets:
        centres = datasets.centres.copy()
        centres[:, places] = truth[places]
        return replace(datasets, centres=centres)

    def toy_rows(self, truth: Floats) -> float:
        return float(sum(self.expected_events(i, truth).sum() for i in range(len(self.subsamples))))

    def prefit(self) -> tuple[Floats, Floats]:
        missing = np.where(self._assembly.widths > 0, 0.0, np.nan)
        return self._assembly.centres + missing, self._assembly.widths + missing

    def centres(self, dataset: UnbinnedDatasets) -> Floats:
        return np.where(self.parameters.constrained, dataset.centres[0], np.nan)

    def expected_events(self, subsample: int, values: Floats, size: float | None = None) -> Floats:
        """A toy's events of each process in a subsample. `size` replaces its `events`."""
        part, amounts = self.subsamples[subsample], self.shares(subsample, values).copy()
        amounts[0] *= part.acceptance_at(self.tilted(values)[0])
        if part.extended:
            return amounts
        if (size := part.events if size is None else size) is None:
            raise InputError(
                "the model does not say how many events a toy has; give it Mixture(events=N)"
            )
        return amounts * size / amounts.sum()

    def weighted_rows(self, dataset: UnbinnedDatasets) -> WeightedRows | None:
        return dataset.weighted_rows

    def constraint_weights(self, rows: WeightedRows) -> Floats:
        return self._assembly.constraint_weights(rows)

    def with_mean_weight(self, asimov: UnbinnedDatasets, weight: float) -> UnbinnedDatasets:
        counts = np.asarray(asimov.draws.weights)
        return replace(asimov, weighted_rows=WeightedRows(asimov.curves, counts, weight * counts))

    def shares(self, subsample: int, values: Floats) -> Floats:
        """The coefficient of each of a subsample's densities in its rate, signal first."""
        part = self.subsamples[subsample]
        terms = self._assembly.terms
        amounts = values[terms.parameter[terms.first[subsample] : terms.first[subsample + 1]]]
        shares = amounts if part.extended else np.concatenate([[1 - amounts.sum()], amounts])
        return part.with_rates(shares, self.tilted(values)[1])

    def densities(self, encoded: Curves, values: Floats) -> Floats:
        """Each row's density of each process, over the row's scale, before any tilt.

        The subsamples' integrals follow the events, as rows of their own.
        """
        signal = self.subsamples[0].signal_at(encoded.table, self.tilted(values)[0])
        backgrounds = encoded.table[:, self._assembly.grid.width :]
        most = max(len(part.backgrounds) for part in self.subsamples)
        return np.column_stack([signal, backgrounds[:, :most]])

    def rates(self, encoded: Curves, values: Floats) -> Floats:
        """`densities`, times each process's share."""
        densities = self.densities(encoded, values)
        # The spare last row serves the masked events, whose subsample is −1.
        shares = np.zeros((len(self.subsamples) + 1, densities.shape[1]))
        for index, part in enumerate(self.subsamples):
            shares[index, : len(part.processes)] = self.shares(index, values)
        return densities * shares[np.append(encoded.subsample, np.arange(len(self.subsamples)))]

    def log_rates(self, encoded: Curves, values: Floats) -> Floats:
        logs, (hypothesis, amounts) = self._untilted(encoded, values), self._faded(values)
        if not amounts.any():
            return logs
        spreads = encoded.covariances @ amounts @ amounts
        tilts = self.tilts(encoded, values) - spreads[encoded.subsample] / 2
        # An event also moves the best hypothesis, by its score, and the mean of g follows that.
        step = np.eye(len(values))[0] * _STEP * self.axes[0].spacing
        below, above = (
            interpolation_weights(self.axes, hypothesis + each[0]) for each in (-step, step)
        )
        leverages = [part.responses.leverage for part in self.subsamples if part.responses]
        following = leverages @ (encoded.means @ amounts) @ (above - below) / (2 * step[0])
        scores = (self._untilted(encoded, values + step) - logs) / step[0]
        return logs + (encoded.subsample >= 0) * tilts - following * scores

    def _untilted(self, encoded: Curves, values: Floats) -> Floats:
        rates, totals = np.split(self.rates(encoded, values).sum(axis=1), [len(encoded.subsample)])
        norms = np.where(self._assembly.terms.extended, 1.0, totals)[encoded.subsample]
        return np.log(rates / norms, out=np.zeros(len(rates)), where=encoded.subsample >= 0)

    def pool_truth(
        self, encoded: Curves, expected: Floats, processes: Ints, values: Floats
    ) -> Floats:
        truth = values.copy()
        for index, part in enumerate(self.subsamples):
            rows = encoded.subsample == index
            # Processes that the model does not know count as its last background.
            known = np.minimum(processes[rows], len(part.backgrounds))
            amounts = np.bincount(known, expected[rows], len(part.processes)).astype(np.float64)
            amounts[0] /= part.acceptance_at(values)
            if not amounts.any():
                continue
            amounts /= 1.0 if part.extended else amounts.sum()
            for process, amount in zip(part.processes, amounts, strict=True):
                if process in part.amounts:
                    truth[self.parameters.index(part.parameter_name(process))] = amount
        return truth

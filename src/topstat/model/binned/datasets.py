"""The datasets of a binned model: observed, expected, drawn, or filled from events."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import block_diag, csr_array
from scipy.special import ndtr

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError
from topstat.events.reading import as_events
from topstat.events.table import Events, TableLike, is_table
from topstat.model.base import Draws, Likelihood, SharedRows, WeightedRows
from topstat.model.binned import two_widths
from topstat.model.binned.binning import ChannelBinning, check_within
from topstat.model.binned.configuration import configure
from topstat.model.binned.overlap import Overlap
from topstat.model.binned.specification import Specification
from topstat.model.binned.uses import uses_of
from topstat.model.parameters import Values

MOST_EVENTS = 1e15


class BinnedLikelihood(Likelihood[Floats, Ints]):
    """A batch of datasets is an array with a row per dataset: counts, then auxiliary data.

    Their order is pyhf's. `channels` gives each channel's slice of a row. The row of weighted data
    ends with each bin's sum of squared weights. `named` puts the model's file into messages.
    """

    def __init__(
        self,
        specification: Specification,
        named: Callable[[], AbstractContextManager] = nullcontext,
    ) -> None:
        self._named = named
        self._configure(specification)

    def _configure(self, specification: Specification) -> None:
        self.specification = specification
        vars(self).pop("acts_on", None)
        self.configuration = configure(specification)
        self.parameters = self.configuration.parameters
        if not len(self.parameters):
            raise InputError("the model has no parameters; give a sample a normfactor")
        self.binnings = {c.name: c.binning for c in specification.channels if c.binning}
        self.channels = specification.slices
        self.bins = sum(channel.bins for channel in specification.channels)
        self._columns = self.bins + len(self.configuration.auxiliary)
        self.shares_events = bool(specification.overlapping)
        self.overlap = Overlap(specification, self.configuration) if self.shares_events else None
        # An ensemble asks for the same cells in every block.
        self._last_cells: tuple[bytes, Floats] = b"", np.empty(0)

    @abstractmethod
    def yields(self, values: Values) -> dict[str, dict[str, Floats]]:
        """The expected counts by channel and sample."""

    @abstractmethod
    def expected(self, values: Values) -> Floats:
        """What the model expects at some values of its parameters.

        Parameters
        ----------
        values
            A dict of those that differ from the start, or all of them in order.

        Returns
        -------
        ndarray
            The expected counts of every channel's bins, followed by the expected auxiliary data.
        """

    @abstractmethod
    def saturated(self, datasets: Floats) -> Floats:
        """Each dataset's −2 ln L if every count and auxiliary datum equalled its expectation."""

    @abstractmethod
    def _fillable(self) -> Bools:
        """The bins whose rate can be above zero."""

    @abstractmethod
    def _lowest_rates(self) -> Floats:
        """How far below zero a fit may leave each bin's rate."""

    @property
    def observables(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.binnings.values() for name in each.edges))

    @property
    def cuts(self) -> list[str]:
        return [each.cut for each in self.binnings.values() if each.cut]

    @property
    def auxiliary_parameters(self) -> Ints:
        """The position of the parameter that each auxiliary datum measures."""
        return self.configuration.constraints.parameter

    @property
    def counted_parameters(self) -> Ints:
        return self.auxiliary_parameters[self.configuration.constraints.poisson]

    def auxiliary_counts(self, dataset: Floats) -> Floats:
        return self._checked(dataset)[0, self.bins :][self.configuration.constraints.poisson]

    def constraint_curvatures(self, dataset: Floats, values: Floats) -> Floats:
        found, counted = super().constraint_curvatures(dataset, values), self.counted_parameters
        constraints = self.configuration.constraints
        squares = (values[counted] - constraints.origin[constraints.poisson]) ** 2
        counts = self.auxiliary_counts(dataset)
        found[counted] = np.divide(counts, squares, out=0 * counts, where=squares > 0)
        return found

    @property
    def named_sets(self) -> dict[str, list[int]]:
        """Without the members that have gone with their channels."""
        every = range(len(self.parameters))
        places = {name: every[place] for name, place in self.configuration.places.items()}
        places |= {name: every[i : i + 1] for i, name in enumerate(self.parameters.names)}
        return {
            group: sorted({i for name in members for i in places.get(name, ())})
            for group, members in self.specification.groups.items()
        }

    @property
    def toy_work(self) -> float:
        return super().toy_work + (self.overlap.cells if self.overlap else 0)

    def independent_means(self, values: Values, totals: Floats) -> Floats:
        """The means of independent counts that add up to the bins' `totals`.

        They are the bins' own, unless channels share events. The samples then share them in the
        proportions that they have at `values`.
        """
        if not self.overlap:
            return totals
        x, (key, means) = self.parameters.ordered(values), self._last_cells
        if key != (wanted := x.tobytes() + totals.tobytes()):
            means = self.overlap.means(self.yields(x), totals)
            self._last_cells = wanted, means
        return means

    def draw_counts(self, means: Floats, toys: int, rng: np.random.Generator) -> Floats:
        """The bins' counts in toys, from `independent_means`."""
        if self.overlap:
            return self.overlap.draw(means, toys, rng)
        return rng.poisson(means, (toys, self.bins)).astype(np.float64)

    def poisson_means(self, values: Values) -> Floats:
        """The expected counts of the bins, and then of the floating Poisson constraints."""
        counts, auxiliary = np.split(self.expected(values), [self.bins])
        counted = self.configuration.constraints.poisson
        floating = ~self.parameters.fixed[self.auxiliary_parameters]
        return np.maximum(np.append(counts, auxiliary[counted & floating]), 0.0)

    def prefit(self) -> tuple[Floats, Floats]:
        return self._centres(self.configuration.auxiliary), self.configuration.errors.copy()

    def prior_moments(self) -> tuple[Floats, Floats]:
        """A factor that a count measures has a gamma distribution, whose mean is one event more."""
        (centre, width), setup = super().prior_moments(), self.configuration
        is_single = np.isin(self.parameters.names, list(setup.places))[self.auxiliary_parameters]
        counted = setup.constraints.poisson & is_single
        centre[self.auxiliary_parameters[counted]] += 1 / setup.constraints.factor[counted]
        return centre, width

    def skews(self) -> Floats:
        found = np.zeros(len(self.parameters))
        found[self.auxiliary_parameters] = self.configuration.constraints.skew
        return found

    def centres(self, dataset: Floats) -> Floats:
        return self._centres(self._checked(dataset)[0, self.bins :])

    def observed(self, events: TableLike = None) -> Floats:
        """The observed counts, as a dataset.

        Parameters
        ----------
        events
            Events to put into the model's bins; by default, its own observations are taken.

        Returns
        -------
        ndarray
            One row: the counts, followed by the auxiliary data.
        """
        auxiliary = self.configuration.auxiliary[None]
        if events is None:
            channels = self.specification.ordered
            dataset = np.concatenate([*(c.observed for c in channels), auxiliary[0]])[None]
            squares = np.concatenate(
                [c.observed if c.squared_weights is None else c.squared_weights for c in channels]
            )
        else:
            events = self.prepared(as_events(events))
            encoded = self.encode(events)
            dataset, squared = (
                self.gather(encoded, Draws.whole(len(events), events.weights**power), auxiliary)
                for power in (1, 2)
            )
            squares = squared[0, : self.bins]
            check_within([self._binning(name) for name in self.channels], events)
        with self._named():
            for i in np.flatnonzero((dataset[0, : self.bins] > 0) & ~self._fillable()).tolist():
                raise InputError(
                    f"{self.bin_name(i)} has {dataset[0, i]:g} observed events, but no sample "
                    "can have any there; merge it with a neighbour, or add the missing process"
                )
        if is_unweighted(dataset[0, : self.bins], squares):
            return dataset
        return np.hstack([dataset, squares[None]])

    def asimov(self, truth: Values) -> Floats:
        """The Asimov dataset: counts that equal their expectation, with no fluctuations.

        Its fit gives the true values back, with the errors to expect.

        Parameters
        ----------
        truth
            The true values: a dict of those that differ from the start, or all of them in order.

        Returns
        -------
        ndarray
            One row, which `topstat.fit` and the other tools take as `data`.
        """
        expected = self.expected(truth)
        rates = expected[: self.bins]
        with self._named():
            for i in np.flatnonzero(~(rates > self._lowest_rates())).tolist():
                raise InputError(
                    f"{self.bin_name(i)} expects {expected[i]:g} events at these parameter "
                    "values, so no data can be generated; choose others, or merge the bin"
                )
        rates[rates < 0] = 0.0
        return expected[None]

    def generate(self, truth: Values, toys: int, rng: np.random.Generator) -> Floats:
        """Draw pseudo-experiments: Poisson counts, and new auxiliary data for the constraints.

        Parameters
        ----------
        truth
            The true values: a dict of those that differ from the start, or all of them in order.
        toys
            The number of pseudo-experiments.
        rng
            The source of random numbers.

        Returns
        -------
        ndarray
            A row for each toy: its counts, followed by its auxiliary data.
        """
        means = self.asimov(truth)[0, : self.bins]
        if not means.max() < MOST_EVENTS:
            raise InputError(f"toys cannot have over {MOST_EVENTS:g} events in a bin")
        counts = self.draw_counts(self.independent_means(truth, means), toys, rng)
        return np.hstack([counts, self.auxiliary(truth, toys, rng)])

    def auxiliary(self, truth: Values, toys: int, rng: np.random.Generator | None) -> Floats:
        parameter, poisson, factor, origin, width, skew, _ = self.configuration.constraints
        mean = factor * (self.parameters.ordered(truth)[parameter] - origin)
        data = np.tile(mean, (toys, 1))
        if rng is not None:
            if not poisson.all():
                deviates = rng.standard_normal(data.shape)
                if self.overlap:
                    self.overlap.correlate_centres(deviates)
                # Seen from the truth, the centre has the opposite skew.
                own = skew != 0
                deviates[:, own] = two_widths.quantile(ndtr(deviates[:, own]), -skew[own])
                data += width * deviates
            data[:, poisson] = rng.poisson(mean[poisson], (toys, poisson.sum()))
        return data

    def with_true_centres(self, datasets: Floats, truth: Floats, places: Ints) -> Floats:
        held, found = np.flatnonzero(np.isin(self.auxiliary_parameters, places)), datasets.copy()
        found[:, self.bins + held] = self.auxiliary(truth, 1, None)[:, held]
        return found

    def encode(self, events: Events) -> Ints:
        """Each event's bins, or −1: an array with as many rows as one event has channels."""
        found = np.full((1, len(events)), -1, dtype=np.int32)
        filled = np.zeros(len(events), dtype=np.intp)
        for name, bins in self.channels.items():
            place = self._binning(name).bin_of(events)
            inside = np.flatnonzero(place >= 0)
            if (filled[inside] == len(found)).any():
                found = np.vstack([found, np.full_like(found[:1], -1)])
            found[filled[inside], inside] = bins.start + place[inside]
            filled[inside] += 1
        return found

    def gather(self, encoded: Ints, draws: Draws, auxiliary: Floats) -> Floats:
        # Each dataset has one extra bin, its first, for the events that are in no bin.
        size = self.bins + 1
        first_bin = np.repeat(np.arange(len(draws)) * size + 1, np.diff(draws.offsets))
        counts = np.zeros(len(draws) * size)
        for bins in encoded:
            counts += np.bincount(first_bin + bins[draws.rows], draws.weights, len(counts))
        return np.hstack([counts.reshape(-1, size)[:, 1:], auxiliary])

    def weighted_rows(self, dataset: Floats) -> WeightedRows | None:
        if len(dataset) != 1 or np.shape(dataset)[-1] != self._columns + self.bins:
            return None
        row = np.asarray(dataset)[0]
        return WeightedRows(np.arange(self.bins)[None], row[: self.bins], row[self._columns :])

    def shared_rows(self, dataset: Floats, values: Floats) -> SharedRows | None:
        if not self.overlap:
            return None
        if self.weighted_rows(dataset):
            raise InputError(
                "the data have weights, so their correlation between channels that hold the same "
                "events is not that of the simulation; fit unweighted data, or only one channel"
            )
        rates = np.maximum(self.expected(values)[: self.bins], 0.0)
        between = self.overlap.count_correlations(self.independent_means(values, rates))
        return SharedRows(
            WeightedRows(np.arange(self.bins)[None], rates, rates),
            self._checked(dataset)[0, : self.bins],
            csr_array(block_diag([between, self.overlap.centre_correlations])),
            1 + float(np.sqrt(rates) @ between @ np.sqrt(rates) / (rates.sum() or 1.0)),
        )

    def constraint_weights(self, rows: WeightedRows) -> Floats:
        sizes = [channel.bins for channel in self.specification.ordered]
        return rows.mean_weights(np.repeat(np.arange(len(sizes)), sizes), self.acts_on)

    @cached_property
    def acts_on(self) -> csr_array:
        """A row for each parameter, which marks its channels."""
        pairs: list[tuple[int, int]] = []
        for name, use in uses_of(self.specification).items():
            own = range(len(self.parameters))[self.configuration.places[name]]
            places = sorted(use.channels)
            if use.kind == "staterror":
                sizes = [channel.bins for channel in use.carriers]
                pairs += zip(own, np.repeat(places, sizes).tolist(), strict=True)
            else:
                pairs += product(own, places)
        shape = len(self.parameters), len(self.channels)
        return csr_array((np.ones(len(pairs)), np.transpose(pairs)), shape)

    def with_mean_weight(self, asimov: Floats, weight: float) -> Floats:
        return np.hstack([asimov, weight * asimov[:, : self.bins]])

    def bin_name(self, index: int) -> str:
        """A bin's place in words, from its position in a dataset."""
        name = next(name for name, bins in self.channels.items() if index < bins.stop)
        return f"bin {index - self.channels[name].start} of channel {name!r}"

    def _centres(self, auxiliary: Floats) -> Floats:
        setup, centres = self.configuration, np.full(len(self.parameters), np.nan)
        measured = np.where(setup.placeholders, np.nan, auxiliary) / setup.constraints.factor
        centres[self.auxiliary_parameters] = setup.constraints.origin + measured
        return centres

    def as_dataset(self, data: Any) -> Floats:
        """One row, as pyhf's `workspace.data` gives it, serves as a dataset too."""
        is_array = isinstance(data, list | tuple) or hasattr(data, "__array__")
        plain = is_array and not is_table(data) and np.ndim(data) == 1
        return super().as_dataset(self._checked([data]) if plain else data)

    def _checked(self, datasets: Any) -> Floats:
        rows = np.asarray(datasets, np.float64)
        if rows.shape == (1, self._columns + self.bins):
            if not (rows[0, self._columns :].min() >= 0 < rows[0, self._columns :].max() < np.inf):
                raise InputError("the sums of squared weights must be finite, and not negative")
            rows = rows[:, : self._columns]
        rows = np.require(rows, requirements=["C", "W"])
        poisson = self.configuration.constraints.poisson
        if rows.ndim != 2 or rows.shape[1] != self.bins + len(poisson):
            raise InputError(
                f"expected a row per dataset, of {self.bins} counts and {len(poisson)} auxiliary "
                f"data, but got an array of shape {rows.shape}"
            )
        if not np.isfinite(rows).all():
            raise InputError("the data must be finite numbers, not NaN or infinity")
        negative = (rows < 0).any(axis=0) if rows.min(initial=0.0) < 0 else np.zeros(0, np.bool_)
        for i in np.flatnonzero(negative).tolist():
            if i < self.bins or poisson[i - self.bins]:
                place = self.bin_name(i) if i < self.bins else "a Poisson constraint"
                raise InputError(f"{place} has a negative count; a Poisson likelihood has none")
        return rows

    def _binning(self, channel: str) -> ChannelBinning:
        with self._named():
            if channel not in self.binnings:
                raise InputError(
                    f"events cannot be put into the bins of channel {channel!r}: a workspace holds "
                    "no bin edges, and no .bins.json file beside it gives them"
                )
        return self.binnings[channel]


def is_unweighted(counts: Floats, squares: Floats) -> bool:
    """Whether these sums of weights and of their squares are those of plain counts."""
    # Histograms are often stored in single precision.
    return not squares.any() or np.allclose(counts, squares, rtol=1e-6, atol=0)

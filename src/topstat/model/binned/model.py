"""The likelihood of a pyhf workspace."""

from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from topstat._jit.lanes import WIDTH
from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError
from topstat._support.recent import Recent
from topstat.events.reading import as_events
from topstat.events.table import Events, TableLike, is_table
from topstat.formats.pyhf.checks import Spec
from topstat.formats.pyhf.provenance import is_unweighted
from topstat.model.base import Draws, Likelihood, Original, WeightedRows
from topstat.model.binned import curvature, inverse  # noqa: F401 (they register hooks)
from topstat.model.binned import local_minima as rivals  # noqa: F401 (they register hooks)
from topstat.model.binned.ambiguities import Ambiguities
from topstat.model.binned.amounts import normfactor_name, total_name, true_factors
from topstat.model.binned.barriers import THICKNESS
from topstat.model.binned.binning import ChannelBinning, check_within
from topstat.model.binned.configuration import configure
from topstat.model.binned.interpolation import Interpolation
from topstat.model.binned.layout import lay_out
from topstat.model.binned.limits import can_rise, limits_of
from topstat.model.binned.rates import ZERO_RATE
from topstat.model.binned.state import BinnedKernel, new_kernel
from topstat.model.binned.value import fill_rates, fill_saturated
from topstat.model.parameters import Parameters, Values
from topstat.plotting.comparison import Comparison

if TYPE_CHECKING:
    from topstat.formats.pyhf.workspace import Workspace

_MOST_EVENTS = 1e15
# A fit that presses a bin's rate against its wall leaves it within this of zero.
NO_EVENTS = 1e-6


class BinnedModel(Likelihood[Floats, Ints]):
    """One measurement of a workspace; make it with `Workspace.model`.

    A batch of datasets is an array with a row per dataset: the bins' counts and then the
    auxiliary data, in pyhf's order. `channels` gives each channel's slice of a row. The row of
    weighted data ends with each bin's sum of squared weights.
    """

    # With millions of events the Hessian changes by 1% within 0.01σ of the minimum.
    tolerance = 1e-5
    costly_hessian = True

    def __init__(self, workspace: "Workspace", config: Spec, interpolation: Interpolation) -> None:
        channels = sorted(workspace.spec["channels"], key=lambda channel: channel["name"])
        physical = workspace.binning.poi if workspace.binning else None
        self.workspace, self._interpolation = workspace, interpolation
        self.preparation = workspace.binning and workspace.binning.provenance.get("preparation")
        self._configuration = configure(channels, config, physical)
        self.parameters = self._configuration.parameters
        self.original = Original(workspace.spec, self.parameters)
        self._layout = lay_out(channels, self._configuration.first, len(self.parameters))
        self._ambiguities = Ambiguities.of(self._layout, len(self.parameters))
        self.channels: dict[str, slice] = {}
        self.bins = 0
        for name, size in workspace.channels.items():
            self.channels[name] = slice(self.bins, self.bins + size)
            self.bins += size
        self._columns = self.bins + len(self._configuration.auxiliary)
        # An ensemble asks for the same limits and the same expectation in every block.
        self._limits = Recent(partial(limits_of, self._layout, self._configuration))
        self._last_expected: tuple[bytes, Floats] = b"", np.empty(0)

    def __repr__(self) -> str:
        return (
            f"<BinnedModel: {len(self.channels)} channels, {self.bins} bins, "
            f"{len(self.parameters)} parameters, POI {self.parameters.poi}>"
        )

    @property
    def observables(self) -> list[str]:
        channels = self.workspace.binning.channels if self.workspace.binning else {}
        return list(dict.fromkeys(name for channel in channels.values() for name in channel.edges))

    @property
    def cuts(self) -> list[str]:
        channels = self.workspace.binning.channels if self.workspace.binning else {}
        return [channel.cut for channel in channels.values() if channel.cut]

    def with_parameters(self, parameters: Parameters) -> Self:
        binning, widest = self.workspace.binning, self._configuration.parameters
        # Beyond its generated values, a morphing is a polynomial that nothing has tested.
        if binning and binning.poi and "valid_range" in binning.provenance:
            ranges = binning.provenance["valid_range"]
            stretched = self.auxiliary_parameters[self._configuration.dummies]
            names = {binning.poi.name, *(widest.names[i] for i in stretched)}
            parameters.check_within(widest, names.union(ranges if isinstance(ranges, dict) else ()))
        return super().with_parameters(parameters)

    def search_ceilings(self) -> Floats:
        parameters = self.parameters
        chosen = ~parameters.constrained
        chosen[[parameters.index(name) for name in parameters.pois]] = True
        return np.where(chosen & self._ambiguities.non_linear & ~parameters.fixed, np.inf, 0.0)

    def elusive_factors(self) -> Bools:
        return self._ambiguities.elusive & ~(self.parameters.fixed | self.parameters.constrained)

    def sides(self) -> Floats:
        return self._ambiguities.sides(self.parameters.constrained & ~self.parameters.fixed)

    def kernel(self, datasets: Floats) -> BinnedKernel:
        rows, limits = self._checked(datasets), self._limits(self.parameters)
        made = new_kernel(self._layout, self._configuration, self._interpolation, limits, rows)
        if weighted := self.weighted_rows(datasets):
            for strengths in (made.precision, made.tau):
                strengths *= weighted.mean_weight
        return made

    def expected(self, values: Values) -> Floats:
        """The expected counts, followed by the expected auxiliary data."""
        x, (key, expected) = self.parameters.ordered(values), self._last_expected
        if key != x.tobytes():
            rates = _flushed(self._rates(x).point.rate[self._layout.in_use])
            expected = np.concatenate([rates, self.auxiliary(x, 1, None)[0]])
            self._last_expected = x.tobytes(), expected
        return expected.copy()

    def yields(self, values: Values) -> dict[str, dict[str, Floats]]:
        """The expected counts by channel and sample."""
        part_rates = _flushed(self._rates(values).point.part_rate)
        yields: dict[str, dict[str, Floats]] = {}
        first = 0
        for (name, bins), templates in zip(
            self.channels.items(), self._layout.templates, strict=True
        ):
            size = bins.stop - bins.start
            last = first + len(templates) * len(range(0, size, WIDTH))
            rates = part_rates[first:last].reshape(-1, len(templates), WIDTH)
            samples = yields[name] = {}
            for i, template in enumerate(templates):
                samples[template.name] = samples.get(template.name, 0) + rates[:, i].ravel()[:size]
            first = last
        return yields

    def saturated(self, datasets: Floats) -> Floats:
        """Each dataset's −2 ln L if every count and auxiliary datum equalled its expectation."""
        kernel = self.kernel(datasets)
        out = np.empty(len(kernel.datasets))
        fill_saturated(kernel, out)
        return out

    @property
    def auxiliary_parameters(self) -> Ints:
        """The position of the parameter that each auxiliary datum measures."""
        return self._configuration.constraints.parameter

    @property
    def counted_parameters(self) -> Ints:
        """The positions of the parameters whose constraints are Poisson counts."""
        return self.auxiliary_parameters[self._configuration.constraints.poisson]

    def poisson_means(self, values: Values) -> Floats:
        """The expected counts of the bins, and then of the floating Poisson constraints."""
        counts, auxiliary = np.split(self.expected(values), [self.bins])
        counted = self._configuration.constraints.poisson
        floating = ~self.parameters.fixed[self.auxiliary_parameters]
        return np.maximum(np.append(counts, auxiliary[counted & floating]), 0.0)

    def prefit(self) -> tuple[Floats, Floats]:
        setup, width = self._configuration, np.full(len(self.parameters), np.nan)
        width[self.auxiliary_parameters] = np.where(setup.dummies, np.nan, setup.constraints.width)
        return self._centres(setup.auxiliary), setup.unit * width

    def centres(self, dataset: Floats) -> Floats:
        return self._centres(self._checked(dataset)[0, self.bins :])

    def observed(self, events: TableLike = None) -> Floats:
        auxiliary = self._configuration.auxiliary[None]
        if events is None:
            counts = {entry["name"]: entry["data"] for entry in self.workspace.spec["observations"]}
            row = np.concatenate([*(counts[name] for name in self.channels), auxiliary[0]])
            dataset, known = row[None], self.workspace.squared_weights
            squares = np.concatenate([known.get(name, counts[name]) for name in self.channels])
        else:
            events = self.prepared(as_events(events))
            encoded = self.encode(events)
            dataset, squared = (
                self.gather(encoded, Draws.whole(len(events), events.weights**power), auxiliary)
                for power in (1, 2)
            )
            squares = squared[0, : self.bins]
            check_within([self._binning(name) for name in self.channels], events)
        with self.workspace.named():
            for i in np.flatnonzero(
                (dataset[0, : self.bins] > 0) & ~can_rise(self._layout)
            ).tolist():
                raise InputError(
                    f"{self.bin_name(i)} has {dataset[0, i]:g} observed events, but no sample "
                    "can have any there; merge it with a neighbour, or add the missing process"
                )
        if is_unweighted(dataset[0, : self.bins], squares):
            return dataset
        return np.hstack([dataset, squares[None]])

    def asimov(self, truth: Values) -> Floats:
        expected = self.expected(truth)
        rates, sinks = (
            expected[: self.bins],
            self._limits(self.parameters).sink[self._layout.in_use],
        )
        with self.workspace.named():
            for i in np.flatnonzero(~(rates > -NO_EVENTS - THICKNESS * sinks)).tolist():
                raise InputError(
                    f"{self.bin_name(i)} expects {expected[i]:g} events at these parameter "
                    "values, so no data can be generated; choose others, or merge the bin"
                )
        rates[rates < 0] = 0.0
        return expected[None]

    def generate(self, truth: Values, toys: int, rng: np.random.Generator) -> Floats:
        means = self.asimov(truth)[0, : self.bins]
        if not means.max() < _MOST_EVENTS:
            raise InputError(f"toys cannot have over {_MOST_EVENTS:g} events in a bin")
        counts = rng.poisson(means, (toys, self.bins))
        return np.hstack([counts, self.auxiliary(truth, toys, rng)])

    def auxiliary(self, truth: Values, toys: int, rng: np.random.Generator | None) -> Floats:
        setup = self._configuration
        parameter, poisson, factor, width, _ = setup.constraints
        mean = factor * ((self.parameters.ordered(truth) - setup.origin) / setup.unit)[parameter]
        data = np.tile(mean, (toys, 1))
        if rng is not None:
            if not poisson.all():
                data += width * rng.standard_normal(data.shape)
            data[:, poisson] = rng.poisson(mean[poisson], (toys, poisson.sum()))
        return data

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

    def log_rates(self, encoded: Ints, values: Floats) -> Floats:
        logs = np.log(np.maximum(self.expected(values)[: self.bins], ZERO_RATE))
        return np.append(logs, 0.0)[encoded].sum(axis=0)

    def pool_truth(
        self, encoded: Ints, expected: Floats, processes: Ints, values: Floats
    ) -> Floats:
        parameters, truth = self.parameters, values.copy()
        order = {
            c["name"]: [s["name"] for s in c["samples"]] for c in self.workspace.spec["channels"]
        }
        known = {total_name(channel) for channel in order}
        known |= {normfactor_name(c, s) for c in order for s in ("signal", *order[c])}
        free = np.flatnonzero(~(parameters.fixed | parameters.constrained)).tolist()
        factors = {parameters.names[i]: i for i in free if parameters.names[i] in known}
        if not factors:
            return truth
        at_one = values.copy()
        at_one[list(factors.values())] = 1.0
        for channel, samples in self.yields(at_one).items():
            bins = self.channels[channel]
            inside = ((bins.start <= encoded) & (encoded < bins.stop)).any(axis=0)
            drawn = np.bincount(processes[inside], expected[inside], 1).astype(np.float64)
            sums = {name: float(np.sum(samples.get(name, 0.0))) for name in order[channel]}
            for name, factor in true_factors(channel, sums, drawn, factors).items():
                truth[factors[name]] = factor
        return truth

    def weighted_rows(self, dataset: Floats) -> WeightedRows | None:
        if len(dataset) != 1 or np.shape(dataset)[-1] != self._columns + self.bins:
            return None
        row = np.asarray(dataset)[0]
        return WeightedRows(np.arange(self.bins)[None], row[: self.bins], row[self._columns :])

    def with_mean_weight(self, asimov: Floats, weight: float) -> Floats:
        return np.hstack([asimov, weight * asimov[:, : self.bins]])

    def compare(self, dataset: Floats, values: Floats) -> list[Comparison]:
        binning = self.workspace.binning.channels if self.workspace.binning else {}
        comparisons = []
        for name, samples in self.yields(values).items():
            data = self._checked(dataset)[0, self.channels[name]]
            observable, edges = "bin", np.arange(len(data) + 1) - 0.5
            if (
                name in binning
                and binning[name].shape == data.shape
                and binning[name].cells is None
            ):
                ((observable, edges),) = binning[name].edges.items()
            comparisons.append(Comparison(name, observable, edges, data, samples))
        return comparisons

    def bin_name(self, index: int) -> str:
        """A bin's place in words, from its position in a dataset."""
        name = next(name for name, bins in self.channels.items() if index < bins.stop)
        return f"bin {index - self.channels[name].start} of channel {name!r}"

    def _centres(self, auxiliary: Floats) -> Floats:
        setup, centres = self._configuration, np.full(len(self.parameters), np.nan)
        measured = np.where(setup.dummies, np.nan, auxiliary)
        centres[self.auxiliary_parameters] = measured / setup.constraints.factor
        return setup.origin + setup.unit * centres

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
        poisson = self._configuration.constraints.poisson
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
                place = self.bin_name(i) if i < self.bins else "a shapesys constraint"
                raise InputError(f"{place} has a negative count; a Poisson likelihood has none")
        return rows

    def _rates(self, values: Values) -> BinnedKernel:
        kernel = self.kernel(np.empty((0, self._columns)))
        fill_rates(kernel, self.parameters.ordered(values))
        return kernel

    def _binning(self, channel: str) -> ChannelBinning:
        binning = self.workspace.binning
        with self.workspace.named():
            if binning is None or channel not in binning.channels:
                raise InputError(
                    f"events cannot be put into the bins of channel {channel!r}: a workspace holds "
                    "no bin edges, and no .bins.json file beside it gives them"
                )
        return binning.channels[channel]


def _flushed(rates: Floats) -> Floats:
    return np.where(np.abs(rates) < ZERO_RATE, 0.0, rates)

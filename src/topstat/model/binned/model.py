"""The likelihood of a specification."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Self

import numpy as np

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.recent import Recent
from topstat.model.base import Original
from topstat.model.binned import holding, inverse, local_minima, quantities  # noqa: F401 (hooks)
from topstat.model.binned.ambiguities import Ambiguities, plain_inputs
from topstat.model.binned.amounts import true_amounts
from topstat.model.binned.barriers import THICKNESS
from topstat.model.binned.binning import Projection
from topstat.model.binned.coefficients import numbered
from topstat.model.binned.cost import binned_cost_of
from topstat.model.binned.datasets import BinnedLikelihood
from topstat.model.binned.interpolation import interpolation_of
from topstat.model.binned.layout import lay_out
from topstat.model.binned.many_rates import fill_many_rates
from topstat.model.binned.rate_ranges import can_rise, limits_of
from topstat.model.binned.rates import ZERO_RATE
from topstat.model.binned.specification import Declaration, Specification
from topstat.model.binned.state import BinnedKernel, new_kernel
from topstat.model.binned.uses import SIMULATION_ERRORS, SIMULATION_GROUP
from topstat.model.binned.value import fill_rates, fill_saturated
from topstat.model.hessian import Local
from topstat.model.parameters import Parameters, Values, check_within
from topstat.plotting.comparison import Comparison

# A fit that presses a bin's rate against its barrier leaves it within this of zero.
NO_EVENTS = 1e-6
# What costs as much as one event of a toy: so many products in the Hessian, or stored counts.
_PRODUCTS, _COUNTS = 2**16, 32


class BinnedModel(BinnedLikelihood):
    """A specification's expected events and its kernel."""

    # With millions of events the Hessian changes by 1% within 0.01σ of the minimum.
    tolerance = 1e-5
    costly_hessian = True
    cost = binned_cost_of

    def __init__(
        self,
        specification: Specification,
        named: Callable[[], AbstractContextManager] = nullcontext,
    ) -> None:
        super().__init__(specification, named)
        self.original = Original(specification, self.parameters)
        self.preparation = specification.notes.get("preparation")
        # The Hessian knows nothing of the range that limits a flat prior.
        self.prefers_profile = bool(self.parameters.flat.any())
        self._interpolation = interpolation_of(specification.histosys, specification.normsys)
        self._lay_out()

    def _lay_out(self, alike: "BinnedModel | None" = None) -> None:
        """Pack the templates, unless a model that has them and the same parameters has done so."""
        parameters, source = self.parameters, self.specification
        if alike is None:
            independent = len(parameters) - len(source.derived)
            self._layout = lay_out(*numbered(source, self.configuration), independent)
            self._own_ambiguities = Ambiguities.of(self._layout, independent)
        self._ambiguities = self._own_ambiguities.padded(len(parameters))
        plain = plain_inputs(source, {*compress(parameters.names, parameters.constrained)})
        self._unambiguous = np.isin(parameters.names, list(plain))
        # An ensemble asks for the same limits and the same expectation in every block.
        self._limits = Recent(partial(limits_of, self._layout))
        self._last_expected: tuple[bytes, Floats] = b"", np.empty(0)

    def __repr__(self) -> str:
        return (
            f"<BinnedModel: {len(self.channels)} channels, {self.bins} bins, "
            f"{len(self.parameters)} parameters, POI {', '.join(self.parameters.pois) or None}>"
        )

    @property
    def local(self) -> Local:
        return self._layout.local

    def local_curvature(self, kernel: BinnedKernel) -> tuple[Floats, Floats]:
        work, (layer, lane) = kernel.curvature, self._layout.local_lanes
        return work.local[layer, :, lane], work.coupling[
            : len(layer), self._layout.derived : len(kernel.shared)
        ]

    @property
    def groups(self) -> list[str | None]:
        setup, found = self.configuration, list[str | None]()
        for name, place in setup.places.items():
            usual = SIMULATION_GROUP if setup.kinds[name] in SIMULATION_ERRORS else None
            found += [self.specification.declared(name).group or usual] * (place.stop - place.start)
        return found

    @property
    def toy_work(self) -> float:
        return max(
            super().toy_work,
            self.bins * max(len(self._layout.shared) ** 2 / _PRODUCTS, 1 / _COUNTS),
        )

    def with_parameters(self, parameters: Parameters) -> Self:
        for name, widest in self.configuration.confined.items():
            i = parameters.index(name)
            check_within(name, (parameters.lower[i], parameters.upper[i]), widest)
        return super().with_parameters(parameters)

    def with_derived(
        self, formulas: Mapping[str, str] | Iterable[str] | str, *, poi: bool = True
    ) -> Self:
        """This model with more derived quantities: formulas that get an error and an interval.

        Parameters
        ----------
        formulas
            New formulas by name, or the names of some that the model has.
        poi
            Whether they are added to the parameters of interest.

        Returns
        -------
        HistogramModel
            A model with the same likelihood and datasets.
        """
        names = [formulas] if isinstance(formulas, str) else list(formulas)
        new = formulas if isinstance(formulas, Mapping) else {}
        pois = tuple(dict.fromkeys([*self.parameters.pois, *names * poi]))
        source = quantities.with_derived(self._with_formulas_as_set(), new, names)
        return self._respecified(replace(source, pois=pois))

    def without_derived(self, keep: Collection[str] = ()) -> Self:
        """This model without its derived quantities. Measured, fixed and bounded ones stay.

        Parameters
        ----------
        keep
            The names of others that stay.

        Returns
        -------
        HistogramModel
            A model with the same fits. If all its parameters of interest were derived, those that
            they were derived from take their place.
        """
        if not self.specification.derived:
            return self
        return self._respecified(quantities.without_derived(self._with_formulas_as_set(), keep))

    def without_penalties(self) -> Self:
        """This model without its regularisation.

        Returns
        -------
        HistogramModel
            A model with the same datasets.
        """
        if not (penalties := self.specification.penalties):
            return self
        source = quantities.without_formulas(self._with_formulas_as_set(), penalties)
        return self._respecified(source)

    def _with_formulas_as_set(self) -> Specification:
        """`as_set`, for the derived quantities alone. Each stays one, POI or not."""
        now, first, source = self.parameters, self.configuration.parameters, self.specification
        fields = "start", "lower", "upper", "fixed"
        own = {f: np.where(now.derived, getattr(now, f), getattr(first, f)) for f in fields}
        changes = self.configuration.declarations(source, replace(first, **own))
        changed = replace(source, parameters={**source.parameters, **changes}, pois=now.pois)
        return quantities.with_derived(changed, {}, source.derived)

    def _respecified(self, source: Specification) -> Self:
        """With other formulas on the same templates. Independent parameters stay as they are."""
        changed, old = copy.copy(self), self.parameters
        changed._configure(source)
        new = changed.parameters
        kept = [*compress(new.names, ~new.derived)]
        changed._lay_out(self if kept == [*compress(old.names, ~old.derived)] else None)
        changed.parameters = new.set_like(old)
        return changed

    def as_set(self) -> Specification:
        """The specification, with the parameters' present starts, bounds and fixed flags."""
        source, known = self.specification, {*self.parameters.names, *self.configuration.places}
        changes = self._declarations()
        notes = (
            {**source.notes, "preparation": self.preparation} if self.preparation else source.notes
        )
        return replace(
            source,
            parameters={**source.parameters, **changes},
            pois=self.parameters.pois,
            notes=notes,
            groups={name: [n for n in own if n in known] for name, own in source.groups.items()},
        )

    def _declarations(self) -> dict[str, Declaration]:
        """One flag fixes all of a name's bins, so bins with their own names are held by bounds."""
        own, source = self.parameters, self.specification
        pinned = np.zeros(len(own), dtype=np.bool_)
        for name, place in self.configuration.places.items():
            if source.declared(name).bins and not own.fixed[place].all():
                pinned[place] = own.fixed[place] & ~self.configuration.parameters.fixed[place]
        lower, upper = np.where(pinned, own.start, [own.lower, own.upper])
        changed = replace(own, lower=lower, upper=upper, fixed=own.fixed & ~pinned)
        return self.configuration.declarations(source, changed)

    def search_ceilings(self) -> Floats:
        parameters = self.parameters
        chosen = ~parameters.constrained | self._ambiguities.derived_from
        chosen[self._unambiguous] = False
        chosen[[parameters.index(name) for name in parameters.pois]] = True
        return np.where(chosen & self._ambiguities.non_linear & ~parameters.fixed, np.inf, 0.0)

    def formula_inputs(self) -> Bools:
        parameters = self.parameters
        return self._ambiguities.derived_from & ~(parameters.fixed | parameters.constrained)

    def elusive_factors(self) -> Bools:
        return self._ambiguities.elusive & ~(self.parameters.fixed | self.parameters.constrained)

    def sides(self) -> Floats:
        return self._ambiguities.sides(self.parameters.constrained & ~self.parameters.fixed)

    def kernel(self, datasets: Floats) -> BinnedKernel:
        rows, limits = self._checked(datasets), self._limits(self.parameters)
        made = new_kernel(self._layout, self.configuration, self._interpolation, limits, rows)
        if weighted := self.weighted_rows(datasets):
            for strengths in (made.precision, made.precision_below, made.tau):
                strengths[: len(self.parameters)] *= self.constraint_weights(weighted)
            made.terms.precision[:] *= weighted.mean_weight
        return made

    def expected(self, values: Values) -> Floats:
        x, (key, expected) = self.parameters.ordered(values), self._last_expected
        if key != x.tobytes():
            rates = _flushed(self._rates(x).point.rate[self._layout.in_use])
            expected = np.concatenate([rates, self.auxiliary(x, 1, None)[0]])
            self._last_expected = x.tobytes(), expected
        return expected.copy()

    def rates_at(self, points: Floats) -> Floats:
        """The bins' expected counts, for each row of parameter values."""
        rates = np.empty((len(points), *self._layout.in_use.shape))
        kernel = self.kernel(np.empty((0, self._columns)))
        fill_many_rates(kernel, np.require(points, np.float64, ["C", "W"]), rates)
        return _flushed(rates[:, self._layout.in_use])

    def yields(self, values: Values) -> dict[str, dict[str, Floats]]:
        """The expected counts by channel and sample."""
        stacked, first, found = self._stacked(values), 0, {}
        for channel in self.specification.ordered:
            rows = stacked[first : (first := first + len(channel.templates) * channel.bins)]
            names = (template.name for template in channel.templates)
            found[channel.name] = dict(zip(names, rows.reshape(-1, channel.bins), strict=True))
        return found

    def process_yields(self, values: Values) -> dict[str, dict[str, Floats]]:
        """As `yields`, with the pieces of each process added up."""
        yields, found = self.yields(values), {}
        for channel in self.specification.ordered:
            own = found[channel.name] = dict[str, Floats]()
            for template in channel.templates:
                name = template.process or template.name
                own[name] = own.get(name, 0.0) + yields[channel.name][template.name]
        return found

    def stacked_yields(self, dataset: Floats, values: Floats) -> Floats:
        channels = self.process_yields(values).values()
        return np.concatenate([each for own in channels for each in own.values()])

    def saturated(self, datasets: Floats) -> Floats:
        kernel = self.kernel(datasets)
        out = np.empty(len(kernel.datasets))
        fill_saturated(kernel, out)
        return out

    def log_rates(self, encoded: Ints, values: Floats) -> Floats:
        logs = np.log(np.maximum(self.expected(values)[: self.bins], ZERO_RATE))
        return np.append(logs, 0.0)[encoded].sum(axis=0)

    def pool_truth(
        self, encoded: Ints, expected: Floats, processes: Ints, values: Floats
    ) -> Floats:
        parameters, truth, channels = self.parameters, values.copy(), self.specification.ordered
        free = ~(parameters.fixed | parameters.constrained)
        places = {name: parameters.index(name) for channel in channels for name in channel.amounts}
        places = {name: i for name, i in places.items() if free[i]}
        if not places:
            return truth
        at_one = values.copy()
        at_one[list(places.values())] = 1.0
        for channel, yields in zip(channels, self.yields(at_one).values(), strict=True):
            bins = self.channels[channel.name]
            inside = ((bins.start <= encoded) & (encoded < bins.stop)).any(axis=0)
            drawn = np.bincount(processes[inside], expected[inside], 1).astype(np.float64)
            for name, factor in true_amounts(channel, yields, drawn, places).items():
                truth[places[name]] = factor
        return parameters.completed(truth)

    def compare(self, dataset: Floats, values: Floats) -> list[Comparison]:
        """A channel that has several observables is projected on each of them."""
        weighted, panels = self.weighted_rows(dataset), []
        for whole in self.compare_bins(dataset, values):
            squares = weighted.squares[self.channels[whole.channel]] if weighted else None
            panels += [
                replace(whole, data_variances=squares).projected(name, *projection)
                for name, projection in self.projections(whole.channel).items()
            ] or [whole]
        return panels

    def projections(self, channel: str) -> dict[str, Projection]:
        """Those that a channel is drawn in: none, unless it has several observables."""
        binning, bins = self.binnings.get(channel), self.channels[channel]
        if binning and len(binning.edges) > 1 and binning.bins == bins.stop - bins.start:
            return binning.projections()
        return {}

    def compare_bins(self, dataset: Floats, values: Floats) -> list[Comparison]:
        """Each channel in the likelihood's own bins, which are those of `stacked_yields`."""
        counts, comparisons = self._checked(dataset)[0], []
        for name, samples in self.process_yields(values).items():
            data, binning = counts[self.channels[name]], self.binnings.get(name)
            observable, edges = "bin", np.arange(len(data) + 1) - 0.5
            if binning and binning.shape == data.shape and binning.cells is None:
                ((observable, edges),) = binning.edges.items()
            comparisons.append(Comparison(name, observable, edges, data, samples))
        return comparisons

    def _fillable(self) -> Bools:
        return can_rise(self._layout)

    def _lowest_rates(self) -> Floats:
        return -NO_EVENTS - THICKNESS * self._limits(self.parameters).sink[self._layout.in_use]

    def _stacked(self, values: Values) -> Floats:
        rates = _flushed(self._rates(values).point.part_rate).ravel()
        return np.bincount(self._layout.yield_places + 1, rates)[1:].astype(np.float64)

    def _rates(self, values: Values) -> BinnedKernel:
        kernel = self.kernel(np.empty((0, self._columns)))
        fill_rates(kernel, self.parameters.ordered(values))
        return kernel


def _flushed(rates: Floats) -> Floats:
    return np.where(np.abs(rates) < ZERO_RATE, 0.0, rates)

"""The unbinned likelihood."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from topstat._jit.lanes import zeros
from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat._support.storage.files import AnyPath, write_json
from topstat.events.checks import nothing_passes
from topstat.events.reading import as_events
from topstat.events.table import Events, TableLike, is_table
from topstat.model.base import Draws, Likelihood, WeightedRows
from topstat.model.parameters import Parameters, Values
from topstat.plotting.comparison import Comparison
from topstat.unbinned.assembly import Curves, UnbinnedDatasets, assemble
from topstat.unbinned.density import Axis, Density
from topstat.unbinned.lattice import Lattice
from topstat.unbinned.layout import UnbinnedKernel
from topstat.unbinned.soundness import check_densities
from topstat.unbinned.stored import to_stored
from topstat.unbinned.subsample import (
    ASSIGNED,
    Amount,
    AmountLike,
    Subsample,
    as_amount,
    assign,
    on_common_ranges,
)

if TYPE_CHECKING:
    from topstat.formats.pyhf.workspace import Workspace

_ENCODING_CHUNK = 8192
_MOST_OUTSIDE = 0.2


class Mixture(Likelihood[UnbinnedDatasets, Curves]):
    """An unbinned likelihood: signal plus backgrounds, in one or more subsamples.

    Give either `background_fraction` or, for an extended likelihood, `yields` (of "signal"
    and of each background). Each is `(value, error)` for a Gaussian constraint,
    `(value, None)` to float freely, or a number to stay fixed. One background is named
    "background"; several come as mappings by name. `priors` constrain or fix the signal's
    own parameters in the same way. The first of those is the parameter of interest, unless
    `poi` names another, such as "signal_yield".

    `events` is a toy's expected size. `acceptance` is the signal's efficiency at each of its
    grid's nodes, where that matters. `name` and `cut` mark out a subsample for `combine`.
    """

    prefers_profile = True

    def __init__(
        self,
        signal: Density,
        background: Density | Mapping[str, Density] | None = None,
        *,
        background_fraction: AmountLike | Mapping[str, AmountLike] | None = None,
        yields: Mapping[str, AmountLike] | None = None,
        priors: Mapping[str, AmountLike] | None = None,
        poi: str | None = None,
        events: float | None = None,
        acceptance: Floats | None = None,
        name: str = "",
        cut: str | None = None,
    ) -> None:
        if yields is not None and background_fraction is not None:
            raise InputError("give either background_fraction or yields, not both")
        for density in (signal, *_by_name(background).values()):
            if not isinstance(density, Density):
                raise InputError(
                    f"a mixture is made of densities, not of {type(density).__name__}; "
                    "fit one first, as in NeuralSurface(observables).fit(events)"
                )
        amounts = _by_name(background_fraction if yields is None else yields)
        subsample = Subsample(
            name=name,
            signal=signal,
            backgrounds=_by_name(background),
            amounts={process: as_amount(amount) for process, amount in amounts.items()},
            extended=yields is not None,
            cut=cut,
            events=events,
            acceptance=None if acceptance is None else np.asarray(acceptance, dtype=np.float64),
        )
        constraints = {name: as_amount(prior) for name, prior in (priors or {}).items()}
        check_densities(subsample := on_common_ranges(subsample))
        self._set_up([subsample], constraints)
        if poi is not None:
            self.parameters = self.parameters.with_poi(poi)

    @classmethod
    def combine(cls, mixtures: Iterable["Mixture"]) -> Self:
        """One likelihood of several named subsamples, whose cuts must not overlap."""
        parts = list(mixtures)
        whole = cls.of(
            [subsample for part in parts for subsample in part.subsamples],
            _agreed("prior", [part.priors for part in parts]),
        )
        whole.parameters = whole.parameters.with_bounds(
            _agreed("bounds", [part._changed_bounds() for part in parts])
        ).with_fixed(_agreed("fixed value", [part._newly_fixed() for part in parts]))
        chosen = {part.parameters.poi for part in parts} - {whole.parameters.poi}
        if len(chosen) > 1:
            raise InputError(f"the mixtures have different parameters of interest: {chosen}")
        if chosen:
            whole.parameters = whole.parameters.with_poi(str(chosen.pop()))
        if any(part.preparation != parts[0].preparation for part in parts):
            raise InputError(
                "these models come from analyses that prepare their events differently"
            )
        whole.preparation, whole._prepare = parts[0].preparation, parts[0]._prepare
        return whole

    @classmethod
    def of(cls, subsamples: list[Subsample], priors: dict[str, Amount]) -> Self:
        """The mixture of ready-made subsamples."""
        mixture = cls.__new__(cls)
        mixture._set_up(subsamples, priors)
        return mixture

    def save(self, path: AnyPath) -> None:
        """Write the model as JSON, for `topstat.load` and the command line."""
        stored = to_stored(self.subsamples, self.priors, self.parameters)
        write_json(path, stored | {"preparation": self.preparation}, indent=None)

    def _changed_bounds(self) -> dict[str, tuple[float, float]]:
        now, made = self.parameters, self._assembly.parameters
        changed = np.flatnonzero((now.lower != made.lower) | (now.upper != made.upper))
        return {now.names[i]: (float(now.lower[i]), float(now.upper[i])) for i in changed}

    def _newly_fixed(self) -> dict[str, float]:
        now, made = self.parameters, self._assembly.parameters
        changed = np.flatnonzero(now.fixed & (~made.fixed | (now.start != made.start)))
        return {now.names[i]: float(now.start[i]) for i in changed}

    def _set_up(self, subsamples: list[Subsample], priors: dict[str, Amount]) -> None:
        self.subsamples = tuple(subsamples)
        self.priors = priors
        self._assembly = assemble(subsamples, priors)
        self.parameters = self._assembly.parameters

    def with_parameters(self, parameters: Parameters) -> Self:
        parameters.check_within(self._assembly.parameters, parameters.names)
        return super().with_parameters(parameters)

    def search_ceilings(self) -> Floats:
        names = self.parameters.names[: len(self.axes)]
        axis = names.index(self.parameters.poi) if self.parameters.poi in names else 0
        return np.where(np.arange(len(self.parameters)) == axis, np.inf, 0.0)

    def __repr__(self) -> str:
        return f"<Mixture of {', '.join(self.parameters.names)}>"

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
        for index, part in enumerate(self.subsamples):
            integrals = part.integrals()
            table[len(events) + index, : len(integrals)] = integrals
            members = np.flatnonzero(subsample == index)
            for begin in range(0, len(members), _ENCODING_CHUNK):
                rows = members[begin : begin + _ENCODING_CHUNK]
                table[rows, : len(integrals)], log_scale[rows] = part.curves(events.take(rows))
        return Curves(events, table, subsample, log_scale)

    def gather(self, encoded: Curves, draws: Draws, auxiliary: Floats) -> UnbinnedDatasets:
        return UnbinnedDatasets(encoded, draws, auxiliary)

    def auxiliary(self, truth: Floats, toys: int, rng: np.random.Generator | None) -> Floats:
        noise = np.zeros((toys, 1)) if rng is None else rng.standard_normal((toys, len(truth)))
        return truth + noise * self._assembly.widths

    def observed(self, events: TableLike = None) -> UnbinnedDatasets:
        if events is None:
            raise InputError("this model holds no events: give it data (--data), or use --asimov")
        events = self.prepared(as_events(events, self.observables or None))
        curves = self.encode(events)
        kept = np.count_nonzero(curves.subsample >= 0)
        passing = [part.kept(events, part.selects(events)) for part in self.subsamples]
        selected = np.count_nonzero(np.any(passing, axis=0))
        if selected == 0:
            raise nothing_passes(events, self.cuts)
        if kept < (1 - _MOST_OUTSIDE) * selected:
            ranges = self.subsamples[0].ranges.items()
            inside = " and ".join(f"{low:g} <= {name} <= {high:g}" for name, (low, high) in ranges)
            raise InputError(
                f"{selected - kept} of {selected} events lie outside the model's ranges; check the "
                f'units or, to leave those events out, give the Mixture cut="{inside}"'
            )
        for index, part in enumerate(self.subsamples):
            part.signal.check_data(events.take(curves.subsample == index))
        weights, centres = (
            np.where(curves.subsample >= 0, events.weights, 0.0),
            self._assembly.centres,
        )
        if np.all(weights == (curves.subsample >= 0)):
            return self.gather(curves, Draws.whole(len(events)), centres[None])
        if not weights.sum() > 0:
            raise InputError(f"the data's weights add up to {weights.sum():g}, not to above zero")
        whole = Draws.whole(len(events), weights)
        return UnbinnedDatasets(
            curves, whole, centres[None], WeightedRows(curves, weights, weights**2)
        )

    def as_dataset(self, data: Any) -> UnbinnedDatasets:
        """A plain array is taken as events, with a column for each of `observables`."""
        plain = isinstance(data, list | tuple) or (
            hasattr(data, "__array__") and not is_table(data)
        )
        return super().as_dataset(self.observed(data) if plain else data)

    def asimov(self, truth: Values) -> UnbinnedDatasets:
        return self.lattice.asimov(self.parameters.ordered(truth))

    def generate(self, truth: Values, toys: int, rng: np.random.Generator) -> UnbinnedDatasets:
        return self.lattice.generate(self.parameters.ordered(truth), toys, rng)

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
        amounts[0] *= part.acceptance_at(values)
        if part.extended:
            return amounts
        if (size := part.events if size is None else size) is None:
            raise InputError(
                "the model does not say how many events a toy has; give it Mixture(events=N)"
            )
        return amounts * size / amounts.sum()

    def weighted_rows(self, dataset: UnbinnedDatasets) -> WeightedRows | None:
        return dataset.weighted_rows

    def with_mean_weight(self, asimov: UnbinnedDatasets, weight: float) -> UnbinnedDatasets:
        counts = np.asarray(asimov.draws.weights)
        return replace(asimov, weighted_rows=WeightedRows(asimov.curves, counts, weight * counts))

    def compare(self, dataset: UnbinnedDatasets, values: Floats) -> list[Comparison]:
        if self.is_ratio and dataset.curves.events is not self.lattice.points:
            curves = replace(dataset.curves, events=self.with_summaries(dataset.curves.events))
            dataset = replace(dataset, curves=curves)
        return self.lattice.compare(dataset, values)

    @property
    def is_ratio(self) -> bool:
        """Whether its densities are only ratios, so that summaries stand in for them."""
        return any(part.signal.projection is not part.signal for part in self.subsamples)

    def projected(self) -> "Mixture":
        """The same model of the events' summaries, if it is only a ratio, and else itself."""
        if not self.is_ratio:
            return self
        parts = [
            replace(
                part,
                signal=part.signal.projection,
                backgrounds={name: each.projection for name, each in part.backgrounds.items()},
            )
            for part in self.subsamples
        ]
        model = self.of(parts, self.priors).with_parameters(self.parameters)
        model.takes_rejected = self.takes_rejected
        return model

    def with_summaries(self, events: TableLike) -> Events:
        """The events, with the columns that `projected` takes."""
        events = self.prepared(as_events(events, self.observables or None))
        columns: dict[str, Floats] = {}
        if self.is_ratio:
            subsample = self.subsample_of(events)
            for index, part in enumerate(self.subsamples):
                rows = subsample == index
                for name, values in part.signal.summaries(events.take(rows)).items():
                    own = events.numbers(name).copy() if name in events else np.zeros(len(events))
                    columns.setdefault(name, own)[rows] = values
        return events.with_columns(columns)

    def to_workspace(self, data: TableLike = None, **options: Any) -> "Workspace":
        """A workspace in which stock pyhf fits the POI: see `export.workspaces.to_workspace`."""
        from topstat.unbinned.export.workspaces import to_workspace

        workspace = to_workspace(self.projected(), self._summarised(data), **options)
        return workspace.with_preparation(self.preparation)

    def to_workspaces(self, data: TableLike = None, **options: Any) -> dict[float, "Workspace"]:
        """A workspace for each value of the POI: see `export.workspaces.to_workspaces`."""
        from topstat.unbinned.export.workspaces import to_workspaces

        made = to_workspaces(self.projected(), self._summarised(data), **options)
        return {value: each.with_preparation(self.preparation) for value, each in made.items()}

    def _summarised(self, data: TableLike) -> Events | None:
        return None if data is None else self.with_summaries(data)

    @cached_property
    def lattice(self) -> Lattice:
        """Weighted points that stand for the model's own densities, or for its summaries'."""
        return Lattice(self.projected())

    def shares(self, subsample: int, values: Floats) -> Floats:
        """The coefficient of each of a subsample's densities in its rate, signal first."""
        part = self.subsamples[subsample]
        terms = self._assembly.terms
        amounts = values[terms.parameter[terms.first[subsample] : terms.first[subsample + 1]]]
        return amounts if part.extended else np.concatenate([[1 - amounts.sum()], amounts])

    def densities(self, encoded: Curves, values: Floats) -> Floats:
        """Each row's density of each process, over the row's scale.

        The subsamples' integrals follow the events, as rows of their own.
        """
        signal = self.subsamples[0].signal_at(encoded.table, values)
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


def _by_name(given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    return dict(given) if isinstance(given, Mapping) else {"background": given}


def _agreed(what: str, mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for name, value in (item for each in mappings for item in each.items()):
        if merged.setdefault(name, value) != value:
            raise InputError(f"the mixtures disagree on the {what} of {name}; give it once")
    return merged

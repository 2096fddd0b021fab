"""The unbinned model that users make, fit, draw and save."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.storage.files import AnyPath, write_json
from topstat.events.checks import nothing_passes
from topstat.events.reading import as_events
from topstat.events.table import Events, TableLike, is_table
from topstat.formats.pyhf.names import VARIATION_NOISE
from topstat.model.base import Draws, WeightedRows
from topstat.model.binned.uses import SIMULATION_GROUP
from topstat.model.parameters import Values
from topstat.plotting.comparison import Comparison
from topstat.unbinned.assembly import UnbinnedDatasets
from topstat.unbinned.base import UnbinnedLikelihood
from topstat.unbinned.density import Density
from topstat.unbinned.lattice import Lattice
from topstat.unbinned.responses import INFLUENCE
from topstat.unbinned.soundness import Biases, biases_of, check_densities, check_precision
from topstat.unbinned.stored import to_stored
from topstat.unbinned.subsample import (
    Amount,
    AmountLike,
    Subsample,
    as_amount,
    on_common_ranges,
)

if TYPE_CHECKING:
    from topstat.formats.pyhf.workspace import Workspace

_MOST_OUTSIDE = 0.2


class Mixture(UnbinnedLikelihood):
    """An unbinned likelihood: the events are a mixture of a signal and backgrounds.

    With one background of fraction f, each event contributes (1 − f) s(x | θ) + f b(x), where s and
    b are probability densities and θ is what is measured. Use it when the events are too few to bin
    without loss. With `yields` the likelihood is extended: the number of events counts too.

    A fraction, a yield or a prior is `(value, error)` for a Gaussian constraint, `(value, None)` to
    float freely, or a number to stay fixed.

    Parameters
    ----------
    signal
        The signal's density, which depends on one parameter or more, such as a fitted
        `NeuralSurface`.
    background
        A density with no parameter, which is then named "background"; or several, by name.
    background_fraction
        The background's share of the events; with several backgrounds, each one's by name.
    yields
        In place of fractions, the expected numbers of events of "signal" and of each background.
    priors
        By name, constraints on the signal's own parameters, or values to fix them at.
    poi
        The parameter of interest, such as "signal_yield", or several. By default, the signal's
        first parameter.
    events
        The expected number of events in a toy or an Asimov dataset, if there are no `yields`.
    acceptance
        The signal's selection efficiency at each node of its grid, if that depends on the
        parameters. Only its ratio to that at the reference matters.
    name
        The name of this subsample, for `combine`. It goes in front of its fractions' and yields'
        names.
    cut
        An expression, such as "tags == 1", that picks this subsample's events from the data.

    Examples
    --------
    400 events of a peak at 172 with a width of 20 give an error of 20/√400:

    >>> import numpy as np, topstat
    >>> rng, mass = np.random.default_rng(0), np.repeat([160.0, 170, 180, 190], 20_000)
    >>> training = {"mass": mass, "x": rng.normal(mass, 20)}
    >>> signal = topstat.GaussGamma.fit(training, "x", (80, 270), parameter="mass")
    >>> result = topstat.fit(topstat.Mixture(signal), {"x": rng.normal(172, 20, 400)})
    >>> print(f"{result['mass'].value:.0f} ± {result['mass'].error:.1f}")
    172 ± 1.0
    """

    def __init__(
        self,
        signal: Density,
        background: Density | Mapping[str, Density] | None = None,
        *,
        background_fraction: AmountLike | Mapping[str, AmountLike] | None = None,
        yields: Mapping[str, AmountLike] | None = None,
        priors: Mapping[str, AmountLike] | None = None,
        poi: str | Iterable[str] | None = None,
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
        self._biases = [check_densities(subsample := on_common_ranges(subsample))]
        self._set_up([subsample], constraints)
        if poi is not None:
            self.parameters = self.parameters.with_poi(poi)

    @classmethod
    def combine(cls, mixtures: Iterable["Mixture"]) -> Self:
        """One likelihood of several subsamples: the product of theirs.

        They share the signal's parameters, and each keeps its own fractions or yields.

        Parameters
        ----------
        mixtures
            One for each subsample, with its own `name`, and a `cut` that overlaps no other's.

        Returns
        -------
        Mixture
            The combined model. It takes one table of data, and sorts the events by the cuts.

        Examples
        --------
        >>> import numpy as np, topstat
        >>> rng, mass = np.random.default_rng(0), np.repeat([160.0, 170, 180, 190], 20_000)
        >>> training = {"mass": mass, "x": rng.normal(mass, 20)}
        >>> signal = topstat.GaussGamma.fit(training, "x", (80, 270), parameter="mass")
        >>> one = topstat.Mixture(signal, name="one", cut="tags == 1", events=300)
        >>> two = topstat.Mixture(signal, name="two", cut="tags == 2", events=100)
        >>> both = topstat.Mixture.combine([one, two])
        >>> print(f"{topstat.fit(both, both.asimov({}))['mass'].error:.1f}")  # 20/√400
        1.0
        """
        parts = list(mixtures)
        whole = cls.of(
            [subsample for part in parts for subsample in part.subsamples],
            _agreed("prior", [part.priors for part in parts]),
        )
        whole.parameters = whole.parameters.with_bounds(
            _agreed("bounds", [part._changed_bounds() for part in parts])
        ).with_fixed(_agreed("fixed value", [part._newly_fixed() for part in parts]))
        chosen = {part.parameters.pois for part in parts} - {whole.parameters.pois}
        if len(chosen) > 1:
            names = "; ".join(sorted(map(", ".join, chosen)))
            raise InputError(f"the mixtures have different parameters of interest: {names}")
        if chosen:
            whole.parameters = whole.parameters.with_poi(chosen.pop())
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

    def with_subsamples(
        self, subsamples: list[Subsample], priors: Mapping[str, Amount] | None = None
    ) -> Self:
        """The same model of other subsamples, which may bring further parameters and `priors`."""
        other = self.of(subsamples, self.priors | dict(priors or {}))
        changed = other.parameters.with_bounds(self._changed_bounds())
        other.parameters = changed.with_fixed(self._newly_fixed()).with_poi(self.parameters.pois)
        other.takes_rejected = self.takes_rejected
        other.preparation, other._prepare = self.preparation, self._prepare
        return other

    def save(self, path: AnyPath) -> None:
        """Write the model as JSON, for `topstat.load` and the command line.

        Parameters
        ----------
        path
            The file to write.
        """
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

    def __repr__(self) -> str:
        return f"<Mixture of {', '.join(self.parameters.names)}>"

    def observed(self, events: TableLike = None) -> UnbinnedDatasets:
        """Evaluate the densities at some events, once, so that several fits can share that work.

        Parameters
        ----------
        events
            The data, with a column for each of `observables`. Events outside the observables'
            ranges are left out; if those are over a fifth, the data are refused.

        Returns
        -------
        UnbinnedDatasets
            One dataset, which `topstat.fit` and the other tools take as `data`.
        """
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
            dataset = self.gather(curves, Draws.whole(len(events)), centres[None])
        elif weights.sum() > 0:
            whole, rows = (
                Draws.whole(len(events), weights),
                WeightedRows(curves, weights, weights**2),
            )
            dataset = UnbinnedDatasets(curves, whole, centres[None], rows)
        else:
            raise InputError(f"the data's weights add up to {weights.sum():g}, not to above zero")
        check_precision(self, dataset, self._biases)
        return dataset

    @cached_property
    def _biases(self) -> list[Biases]:
        return [biases_of(part) for part in self.subsamples]

    def as_dataset(self, data: Any) -> UnbinnedDatasets:
        """A plain array is taken as events, with a column for each of `observables`."""
        plain = isinstance(data, list | tuple) or (
            hasattr(data, "__array__") and not is_table(data)
        )
        return super().as_dataset(self.observed(data) if plain else data)

    def asimov(self, truth: Values) -> UnbinnedDatasets:
        """The Asimov dataset: weighted points that equal the expectation, with no fluctuations.

        Its fit gives the true values back, with the errors to expect.

        Parameters
        ----------
        truth
            The true values: a dict of those that differ from the start, or all of them in order.

        Returns
        -------
        UnbinnedDatasets
            One dataset, which `topstat.fit` and the other tools take as `data`.
        """
        return self.lattice.asimov(self.parameters.ordered(truth))

    def generate(self, truth: Values, toys: int, rng: np.random.Generator) -> UnbinnedDatasets:
        """Draw pseudo-experiments from the model's own densities, and new centres for constraints.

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
        UnbinnedDatasets
            A batch of datasets. A batch of one can be fitted as `data`.
        """
        return self.lattice.generate(self.parameters.ordered(truth), toys, rng)

    def compare(self, dataset: UnbinnedDatasets, values: Floats) -> list[Comparison]:
        if self.is_ratio and dataset.curves.events is not self.lattice.points:
            curves = replace(dataset.curves, events=self.with_summaries(dataset.curves.events))
            dataset = replace(dataset, curves=curves)
        return self.lattice.compare(dataset, values)

    @property
    def groups(self) -> list[str | None]:
        return [SIMULATION_GROUP if n == VARIATION_NOISE else None for n in self.parameters.names]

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
                responses=part.responses and (part.responses.projection or part.responses),
            )
            for part in self.subsamples
        ]
        model = self.of(parts, self.priors).with_parameters(self.parameters)
        model.takes_rejected = self.takes_rejected
        return model

    def with_summaries(self, events: TableLike) -> Events:
        """Add the one or two numbers per event that stand for a model of many inputs.

        A model that is only a ratio of densities is drawn and binned in these summaries. One that
        profiles systematics also gives each event's `influence` on the fitted value, and its
        `influence_slope` by the parameter.

        Parameters
        ----------
        events
            Events with the columns that the model reads.

        Returns
        -------
        Events
            The same events, with the columns that `projected` takes.
        """
        events = self.prepared(as_events(events, self.observables or None))
        columns: dict[str, Floats] = {}
        if self.is_ratio or self.subsamples[0].tilts:
            subsample = self.subsample_of(events)
            for index, part in enumerate(self.subsamples):
                rows = subsample == index
                found = part.signal.summaries(inside := events.take(rows))
                if part.responses and part.responses.influence and len(inside):
                    curves, _ = part.curves(inside)
                    own = part.responses.of(part.signal, inside, curves)
                    found |= part.responses.influences(part.signal, curves, own)
                for name, values in found.items():
                    own = events.numbers(name).copy() if name in events else np.zeros(len(events))
                    columns.setdefault(name, own)[rows] = values
        return events.with_columns(columns)

    def deciding_columns(self, events: Events, truth: Floats) -> list[Floats]:
        """A ratio has too many inputs, so an event's score, rate and influence stand for them."""
        if self.observables or not self.is_ratio:
            return super().deciding_columns(events, truth)
        curves, step = self.encode(events), np.eye(len(truth))[0] * self.axes[0].spacing / 100
        below, above = (self.log_rates(curves, truth + each) for each in (-step, step))
        summaries = self.with_summaries(events) if self.subsamples[0].tilts else events
        influence = [summaries.numbers(INFLUENCE)] if INFLUENCE in summaries else []
        return [above - below, *influence, above + curves.log_scale]

    def to_workspace(self, data: TableLike = None, **options: Any) -> "Workspace":
        """Bin the model into a workspace, in which stock pyhf fits the parameter of interest.

        Each subsample becomes a channel. The signal's first parameter is stored as (parameter −
        reference)/unit, and is bounded to the range in which the workspace follows the mixture.

        Parameters
        ----------
        data
            The events that become its observations; by default, Asimov data.
        **options
            `bins`, the most bins in a channel, by default 40; and `reference`, the value around
            which the workspace holds best, by default the start, or near the data's best fit if
            that is far away.

        Returns
        -------
        Workspace
            Ready to `save`.
        """
        from topstat.unbinned.export.workspaces import to_workspace

        workspace = to_workspace(self.projected(), self._summarised(data), **options)
        return workspace.with_preparation(self.preparation)

    def to_workspaces(self, data: TableLike = None, **options: Any) -> dict[float, "Workspace"]:
        """Bin the model into one workspace for each value of the signal's first parameter.

        They share their bins and observations, so their minima of −2 ln L form a likelihood scan.

        Parameters
        ----------
        data
            The events that become their observations; by default, Asimov data.
        **options
            `values`, by default the grid's nodes; and `bins` and `reference`, as for
            `to_workspace`.

        Returns
        -------
        dict
            By value, a `Workspace` with no parameter of interest.
        """
        from topstat.unbinned.export.workspaces import to_workspaces

        made = to_workspaces(self.projected(), self._summarised(data), **options)
        return {value: each.with_preparation(self.preparation) for value, each in made.items()}

    def _summarised(self, data: TableLike) -> Events | None:
        return None if data is None else self.with_summaries(data)

    @cached_property
    def lattice(self) -> Lattice:
        """Weighted points that stand for the model's own densities, or for its summaries'."""
        return Lattice(self.projected())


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

"""The method `discriminant`."""

from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt

from topstat._support.errors import InputError, located
from topstat.binning.edges import quantile_edges
from topstat.events.kinematics import with_variables
from topstat.events.table import Events
from topstat.formats.pyhf.workspace import Workspace
from topstat.learn.columns import check_columns
from topstat.learn.perceptron import Examples, Perceptron, effective_size, train
from topstat.methods.base import Needs, Offer, Simulation, SubsampleEvents
from topstat.methods.densities import mixture_of
from topstat.methods.discriminant.histograms import background_shares, signal_shares, workspace_of
from topstat.methods.discriminant.model import COLUMN, DiscriminantModel, with_discriminant
from topstat.methods.observable_ranking import rank_observables
from topstat.methods.one_observable import OneObservable
from topstat.methods.sizes import BinCount
from topstat.methods.training import hypotheses, span_around_points, usable
from topstat.model.base import Likelihood
from topstat.model.binned.binning import ChannelBinning
from topstat.plotting.densities import plot_curves
from topstat.plotting.sections import Plot, Section

_HIDDEN = (5,)
_NODES = 13
# A polynomial strays near its ends, which must therefore lie well beyond the tested values.
_MARGIN = 0.8
_MOST_SIGNAL_ROWS = 40_000
_SHOWN_BINS = 20


class Discriminant(OneObservable):
    """Histograms of `bins` bins in the observable × `slices` slices of a classifier's output.

    The classifier sees `variables`, which should hardly depend on the parameter. Fits stay
    within `span`: by default, the tested values and 80% of their range more on each side.
    """

    variables: Annotated[list[str], Field(min_length=1)]
    bins: Annotated[BinCount, Field(ge=2)] = 16
    slices: BinCount = 3
    span: tuple[float, float] | None = None
    random_state: NonNegativeInt = 0

    @property
    def needs(self) -> Needs:
        return Needs(columns=frozenset(self.variables))

    def obstacle(self, offer: Offer) -> str | None:
        if not offer.background:
            return "its classifier needs a background sample"
        if "variables" not in self.model_fields_set and not offer.reconstruction:
            return "its default variables need leptons and jets; name other columns in `variables`"
        return super().obstacle(offer)

    def train(self, training: Simulation, *, workers: int | None, label: str) -> DiscriminantModel:
        ranges, parameter, span = (
            self.ranges(training),
            training.parameter,
            span_around_points(training, self.span, _MARGIN),
        )
        parts = []
        for part in training.subsamples:
            with located(f"subsample {part.name!r}"):
                signal = usable(part.signal, ranges, parameter, span)
                signal = with_variables(signal, self.variables)
                check_columns(signal, [*ranges, *self.variables], parameter)
                background = part.background and usable(part.background, ranges)
            parts.append(replace(part, signal=signal, background=background))
        network = self._classifier(parts)
        axis = hypotheses(parts[0].signal, parameter, span, training.reference, _NODES)
        shares = []
        for part in parts:
            events = [with_discriminant(each, network) for each in _weighted(part)]
            binning = self._binning(Events.concatenate(events), ranges)
            others = [background_shares(each, binning) for each in events[1:]]
            shares.append((signal_shares(events[0], binning, axis), next(iter(others), None)))
        workspace = workspace_of(mixture_of(training, shares))
        assert workspace.binning is not None
        notes = {**workspace.binning.provenance, COLUMN: network.to_dict()}
        workspace = Workspace(workspace.spec, replace(workspace.binning, provenance=notes))
        return DiscriminantModel(workspace, network, [part.name for part in parts])

    def sections(self, model: Likelihood, test: Simulation) -> list[Section]:
        assert isinstance(model, DiscriminantModel)
        edges, panels, signals = np.linspace(0, 1, _SHOWN_BINS + 1), [], []
        for part in test.subsamples:
            events = [
                with_discriminant(with_variables(each, self.variables), model.network)
                for each in _weighted(part)
            ]
            shapes = {
                name: np.histogram(each[COLUMN], edges, weights=each.weights, density=True)[0]
                for name, each in zip(("signal", "background"), events, strict=False)
            }
            centres, labels = (edges[1:] + edges[:-1]) / 2, (COLUMN, "density")
            panels.append(partial(plot_curves, centres, shapes, labels, title=part.name))
            signals.append(events[0])
        candidates = [*model.observables, *self.variables, COLUMN]
        (table,) = rank_observables(
            Events.concatenate(signals), test.parameter, candidates
        ).tables()
        note = f"The larger RMS/slope is, the less a variable depends on {test.parameter}."
        table = replace(table, title="How blind the variables are", note=note)
        caption = "The classifier's output for held-out events, each process of unit area."
        text = f"A network of {', '.join(self.variables)} separates signal from background."
        return [Section("Discriminant", text, [Plot.grid(COLUMN, caption, panels, 4), table])]

    def _classifier(self, parts: list[SubsampleEvents]) -> Perceptron:
        """One network for all subsamples, each of which counts as much as its background."""
        pairs = [_weighted(part) for part in parts if part.background]
        if not pairs:
            raise InputError("no subsample has a background, so there is nothing to discriminate")
        signal = Events.concatenate([_scaled(s, b.weights.sum()) for s, b in pairs])
        background = Events.concatenate([b for _, b in pairs])
        # The background's size limits the network, and more signal would only slow it.
        signal = signal.take(slice(None, None, -(-len(signal) // _MOST_SIGNAL_ROWS)))
        examples = Examples.of(
            [signal, background], self.variables, [effective_size(background)] * 2
        )
        return train(examples, self.variables, _HIDDEN, self.random_state)

    def _binning(self, events: Events, ranges: dict[str, tuple[float, float]]) -> ChannelBinning:
        """Along each axis, the bins expect equal numbers of events."""
        ((name, limits),) = ranges.items()
        axes, weights = (
            {name: (limits, self.bins), COLUMN: ((0.0, 1.0), self.slices)},
            events.weights,
        )
        return ChannelBinning(
            {
                n: quantile_edges(events.numbers(n), *axis, np.abs(weights))
                for n, axis in axes.items()
            }
        )


def _weighted(part: SubsampleEvents) -> list[Events]:
    """The signal and, if there is one, the background, each weighted to its expected events."""
    fraction = part.background_fraction.value
    background = [_scaled(part.background, part.events * fraction)] if part.background else []
    return [_scaled(part.signal, part.events * (1 - fraction)), *background]


def _scaled(events: Events, total: float) -> Events:
    weights = events.weights * total / events.weights.sum()
    return events.with_columns({"weight": weights, "event_id": events.identifiers})

"""The method `matrix-element`."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat._support.parallel import map_blocks
from topstat.events.expressions import columns_in, passes
from topstat.events.table import Events
from topstat.methods.base import Method, Needs, Offer, Simulation, SubsampleEvents
from topstat.methods.densities import mixture_of
from topstat.methods.exhibits import density_sections
from topstat.methods.ratios import Ratio, calibrate_subsample
from topstat.methods.training import generated_span
from topstat.model.base import Likelihood
from topstat.plotting.sections import Section
from topstat.top.matrix_element.acceptance import accepted_cross_sections, envelope
from topstat.top.matrix_element.grid import Grid
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.matrix_element.signal import MatrixElement
from topstat.top.matrix_element.tables import table_of
from topstat.top.matrix_element.transfer import MATCHING_COLUMNS
from topstat.top.methods.full_event.examples import generated_values, usable_events
from topstat.top.methods.matrix_element.background import BackgroundProbability, thinned
from topstat.top.methods.matrix_element.blend import Evidence, LabelledEvidence, fit_blends
from topstat.top.methods.matrix_element.closure import transfer_section
from topstat.top.methods.matrix_element.densities import SignalDensity
from topstat.top.methods.matrix_element.options import SignalOptions
from topstat.top.methods.matrix_element.ratio import MatrixElementRatio, evidence_of
from topstat.top.methods.matrix_element.sensitivity import Sensitivity
from topstat.unbinned.density import Axis
from topstat.unbinned.mixture import Mixture

_DRAWN_COLUMNS = {
    *(f"{kind}_{name}" for kind in ("lepton", "jet") for name in ("pt", "eta", "phi")),
    *("met", "met_phi"),
}
# A background counts as this many generated values' signal, and is thinned to as many events.
_BACKGROUND_VALUES = 6


class MatrixElementMethod(SignalOptions, Method):
    """Each event's probability from the leading-order matrix element, calibrated on simulation.

    The calibration uses up to `events` training events for each subsample and generated value.
    """

    learns_bins = True

    rejected: bool = True
    events: Annotated[int, Field(ge=100)] = 2000
    nodes: Annotated[int, Field(ge=4, le=200)] = 23
    random_state: NonNegativeInt = 0

    @property
    def needs(self) -> Needs:
        return Needs(self.rejected, whole_events=True, optional=frozenset(MATCHING_COLUMNS))

    @property
    def files(self) -> list[str]:
        return self.own_files

    def beside(self, folder: Path) -> Self:
        return self.with_paths_from(folder)

    def obstacle(self, offer: Offer) -> str | None:
        if not offer.background:
            return "it needs a background sample, from which to learn the background's probability"
        return self.missing(offer)

    def prepare(
        self, training: Simulation, upcoming: Iterable[Events], *, workers: int | None, label: str
    ) -> None:
        own = [events for part in self._thinned(training) for events in _samples(part)]
        model, samples = self.model(training), [*map(LeptonAndJets.of, [*own, *upcoming])]
        table_of(model, self._grid(training)).fill(samples, workers=workers, label=label)
        if training.further:
            slopes = Sensitivity(model, training.reference)
            slopes.fill(samples[len(own) :], workers=workers, label=label)

    def train(self, training: Simulation, *, workers: int | None, label: str) -> Mixture:
        model, grid = self.model(training), self._grid(training)
        return self.calibrated(model, grid, training, workers=workers, label=label)

    def calibrated(
        self,
        model: MatrixElement,
        grid: Grid,
        training: Simulation,
        *,
        workers: int | None,
        label: str,
    ) -> Mixture:
        """The likelihood of this matrix element's top masses, calibrated on the simulation."""
        parts = self._thinned(training)
        own = [LeptonAndJets.of(events) for part in parts for events in _samples(part)]
        table_of(model, grid).fill(own, workers=workers, label=label)
        cuts = [partial(passes, _drawn_cut(part)) for part in parts]
        accepted = accepted_cross_sections(model, grid, cuts)
        signals = [SignalDensity(model, grid, each) for each in accepted]
        backgrounds = self._backgrounds(parts)
        evidence = [
            [evidence_of(LeptonAndJets.of(events), signal, background) for events in _samples(part)]
            for part, signal, background in zip(parts, signals, backgrounds, strict=True)
        ]
        values, (axis,) = generated_values(training), grid.axes
        examples = [_examples(*pair, axis, values) for pair in zip(parts, evidence, strict=True)]
        to_values = np.array([np.interp(values, axis.nodes, row) for row in np.eye(axis.size)])
        blends = fit_blends(examples, to_values)

        def finish(index: int) -> tuple[Ratio, Ratio | None]:
            part, logs = parts[index], [blends[index](each) for each in evidence[index]]
            correction = calibrate_subsample(part, axis, *logs)
            ratio = MatrixElementRatio(
                signals[index],
                backgrounds[index],
                blends[index],
                correction,
                bool(training.further),
            )
            with located(f"subsample {part.name!r}"):
                signal, *others = (
                    Ratio.learn(ratio, events, correction(own), signal=events is part.signal)
                    for events, own in zip(_samples(part), logs, strict=True)
                )
            return signal, next(iter(others), None)

        pairs = map_blocks(finish, range(len(parts)), workers=workers, label=label)
        return mixture_of(training, pairs)

    def sections(self, model: Likelihood, test: Simulation) -> list[Section]:
        assert isinstance(model, Mixture)
        # Only the events that toys are drawn from have been integrated.
        parts = [
            replace(part, signal=_generated_at(part.signal, test.parameter, test.points))
            for part in test.subsamples
        ]
        ratio = model.subsamples[0].signal
        assert isinstance(ratio, Ratio)
        assert isinstance(ratio.ratio, MatrixElementRatio)
        signals = [part.signal.at(test.parameter, test.reference) for part in parts]
        samples = {"tt̄": signals, "background": [p.background for p in parts if p.background]}
        merged = {name: Events.concatenate(tables) for name, tables in samples.items()}
        return [
            transfer_section(ratio.ratio.signal.model.transfer, merged),
            *density_sections(model, replace(test, subsamples=parts)),
        ]

    def _grid(self, training: Simulation) -> Grid:
        """Top masses that span the generated values."""
        low, high = generated_span(training)
        if not low <= np.median(training.subsamples[0].signal.numbers("mrec")) <= high:
            raise InputError(
                f"the fitted masses lie outside {training.parameter} = {low:g} to {high:g}; the "
                "parameter must be the top mass in GeV"
            )
        return Grid(Axis(training.parameter, low, high, self.nodes, training.reference))

    def _thinned(self, training: Simulation) -> list[SubsampleEvents]:
        parts, values = [], generated_values(training)
        for part in training.subsamples:
            signal = usable_events(part.signal, f"the signal of {part.name!r}")
            each = [thinned(signal.at(training.parameter, value), self.events) for value in values]
            if (background := part.background) is not None:
                background = usable_events(background, f"the background of {part.name!r}")
                background = thinned(background, _BACKGROUND_VALUES * self.events)
            parts.append(replace(part, signal=Events.concatenate(each), background=background))
        return parts

    def _backgrounds(self, parts: Sequence[SubsampleEvents]) -> list[BackgroundProbability]:
        """A subsample with no background borrows another's, which only the blend then uses."""
        samples = {part.name: part.background for part in parts if part.background is not None}
        if not samples:
            raise InputError("no subsample has any background; give one a background fraction")
        learned = BackgroundProbability.fit(
            list(samples.values()), tags=self.tags, seed=self.random_state
        )
        found = dict(zip(samples, learned, strict=True))
        return [found.get(part.name, learned[0]) for part in parts]


def _samples(part: SubsampleEvents) -> list[Events]:
    return [part.signal] if part.background is None else [part.signal, part.background]


def _generated_at(events: Events, parameter: str, values: Sequence[float]) -> Events:
    return Events.concatenate([events.at(parameter, value) for value in values] or [events])


def _drawn_cut(part: SubsampleEvents) -> str:
    """Those of a subsample's conditions that apply to events drawn from the matrix element.

    The rest, on tags or on the kinematic fit, are left to the calibration.
    """

    def conditions(node: ast.expr) -> list[str]:
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return [each for value in node.values for each in conditions(value)]
        return [f"({ast.unparse(node)})"]

    whole = ast.parse(f"({part.cut or 'true'}\n)", mode="eval").body
    kept = [each for each in conditions(whole) if columns_in(each) <= _DRAWN_COLUMNS]
    return " and ".join([envelope(part.signal), *kept])


def _examples(
    part: SubsampleEvents, evidence: Sequence[Evidence], axis: Axis, values: Floats
) -> LabelledEvidence:
    """Each class is weighted to its number of events."""
    classes = np.searchsorted(values, part.signal.numbers(axis.name))
    classes = np.append(classes, np.full(len(part.background or ()), len(values)))
    weights = np.hstack([events.weights for events in _samples(part)])
    weights = weights * np.bincount(classes)[classes] / np.bincount(classes, weights)[classes]
    shapes, traits = zip(*evidence, strict=True)
    return LabelledEvidence(Evidence(np.hstack(shapes), np.vstack(traits)), classes, weights)

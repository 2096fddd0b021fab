"""An analysis's simulation, split for training and testing, and the pools that it gives."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from topstat.analysis.preparation import Prepared, Preparer, reweigh
from topstat.analysis.schema import Variation
from topstat.ensembles.pool import Component, Pool
from topstat.ensembles.shifts import Systematic
from topstat.errors import InputError, located
from topstat.events.identity import split
from topstat.events.table import Events
from topstat.likelihood.unbinned.subsample import ASSIGNED, Amount
from topstat.methods.base import Simulation, SubsampleEvents

_MOST_POINTS = 100


@dataclass(frozen=True)
class Expectation:
    """A subsample's expected events of each sample, and its constraint on their background."""

    yields: Mapping[str, float]
    background_fraction: Amount


class Samples:
    """Reads, selects and splits every sample. Toys are drawn from the test half only."""

    def __init__(self, preparer: Preparer) -> None:
        self._preparer, self._analysis = preparer, preparer.analysis
        analysis = self._analysis
        self._raw: dict[str, Events] = {}
        for name, spec in analysis.samples.items():
            with located(f"samples.{name}"):
                self._raw[name] = preparer.read(spec, self._variations_of(name))
        self.points = self._points()
        self.prepared: dict[str, Prepared] = {}
        for name, spec in analysis.samples.items():
            with located(f"samples.{name}"):
                self.prepared[name] = preparer.prepare(self._raw[name], spec, label=name)
                self.prepared[name].check_survivors()
        halves = {name: self._split(each.events) for name, each in self.prepared.items()}
        self._training = {name: training for name, (training, _) in halves.items()}
        self._test = {name: test for name, (_, test) in halves.items()}
        self.expectations = {}
        for index, name in enumerate(analysis.subsamples):
            with located(f"subsamples.{name}"):
                self.expectations[name] = self._expectation(index, name)

    def simulation(self, *, test: bool) -> Simulation:
        """The test half, or the training half, as methods take it."""
        analysis, half = self._analysis, self._test if test else self._training
        parts = []
        for index, (name, expected) in enumerate(self.expectations.items()):
            members = {
                sample: _flat(_in_subsample(events, index)) for sample, events in half.items()
            }
            backgrounds = [
                _weighted_to(members[sample], expected.yields[sample], number)
                for number, sample in enumerate(analysis.backgrounds)
                if expected.yields[sample] and members[sample].weights.sum() > 0
            ]
            cuts = filter(None, [*analysis.cuts(), analysis.subsamples[name].cut])
            parts.append(
                SubsampleEvents(
                    name=name,
                    cut=" and ".join(f"({cut})" for cut in cuts),
                    signal=members[analysis.signal],
                    background=Events.concatenate(backgrounds) if backgrounds else None,
                    events=sum(expected.yields.values()),
                    background_fraction=expected.background_fraction,
                )
            )
        parameter, observables = analysis.parameter, analysis.observables
        labels = {name: spec.label or name for name, spec in observables.items()}
        labels[parameter.name] = parameter.name + f" [{parameter.unit}]" * bool(parameter.unit)
        ranges = {name: spec.range for name, spec in observables.items()}
        return Simulation(
            parameter.name, parameter.reference, ranges, labels, parts, analysis.extended
        )

    def pool(self, value: float, *, whole_events: bool = False) -> Pool:
        """The nominal pool at a true value. With `whole_events`, its jets are kept too."""
        samples = {name: self._at(name, events, value) for name, events in self._test.items()}
        return self._pool(value, samples, {}, whole_events)

    def systematics(self) -> list[Systematic]:
        """Every systematic's pools, at the reference."""
        found = []
        for name, spec in self._analysis.systematics.items():
            with located(f"systematics.{name}"):
                up, *down = (self._varied_pool(name, side) for side in spec.sides)
            found.append(Systematic(name, up, down[0] if down else None))
        return found

    def _varied_pool(self, systematic: str, variation: Variation) -> Pool:
        analysis, reference = self._analysis, self._analysis.parameter.reference
        nominal = {name: self._at(name, events, reference) for name, events in self._test.items()}
        varied, changes_rate = {}, analysis.systematics[systematic].changes_rate
        for name in analysis.varied_samples(systematic):
            events = nominal[name]
            if variation.needs_selection:
                spec = analysis.samples[name]
                events = self._preparer.prepare(
                    self._held_out(name, variation, changes_rate), spec, variation
                ).events
            varied[name] = reweigh(events, variation)
        rates = {}
        for name, events in varied.items() if changes_rate else ():
            before, after = self._sums(nominal[name]), self._sums(events)
            rates[name] = np.divide(after, before, out=np.ones(len(before)), where=before > 0)
        return self._pool(reference, nominal | varied, rates)

    def _held_out(self, sample: str, variation: Variation, for_rate: bool) -> Events:
        """A variation's events before selection, without any that training could have seen.

        An independent sample is used whole, unless its sum of weights must match the test half.
        """
        spec, parameter = self._analysis.samples[sample], self._analysis.parameter
        events = self._raw[sample]
        if variation.files:
            files = variation.files
            if spec.role == "signal" and None not in spec.files and None in files:
                files = {parameter.reference: files[None]}
            events = self._preparer.read(spec.model_copy(update={"files": files}), [variation])
        events = self._at(sample, events, parameter.reference)
        independent = not np.isin(events.identifiers, self._raw[sample].identifiers).any()
        return events if independent and not for_rate else self._split(events)[1]

    def _pool(
        self,
        value: float,
        samples: Mapping[str, Events],
        rates: Mapping[str, np.ndarray],
        whole_events: bool = False,
    ) -> Pool:
        analysis = self._analysis
        components = [
            Component(
                sample=name,
                events=_in_subsample(events if whole_events else _flat(events), index),
                expected=expected.yields[name] * (rates[name][index] if name in rates else 1.0),
                process=int(name != analysis.signal),
                subsample=subsample,
            )
            for index, (subsample, expected) in enumerate(self.expectations.items())
            for name, events in samples.items()
        ]
        counts = analysis.ensemble.counts or ("poisson" if analysis.extended else "binomial")
        return Pool(components, {analysis.parameter.name: value}, counts)

    def _expectation(self, index: int, name: str) -> Expectation:
        analysis, spec = self._analysis, self._analysis.subsamples[name]
        reference = analysis.parameter.reference
        sums = {
            sample: max(float(self._sums(self._at(sample, each.events, reference))[index]), 0.0)
            for sample, each in self.prepared.items()
        }
        if not sums[analysis.signal]:
            raise InputError(f"no signal event at {reference:g} passes its cut")
        shares = {
            b: sums[b] and (analysis.samples[b].share or sums[b]) for b in analysis.backgrounds
        }
        fraction, error = spec.background_fraction or (
            1 - sums[analysis.signal] / sum(sums.values()),
            "free",
        )
        if fraction and not any(shares.values()):
            raise InputError("it has a background fraction, but no background event passes its cut")
        total = spec.events or sum(sums.values())
        yields = {b: total * fraction * s / (sum(shares.values()) or 1) for b, s in shares.items()}
        amount = Amount(fraction, None if error == "free" else float(error))
        return Expectation({analysis.signal: total * (1 - fraction), **yields}, amount)

    def _points(self) -> list[float]:
        analysis = self._analysis
        parameter, pseudo = analysis.parameter, analysis.data.pseudo if analysis.data else None
        generated = np.unique(self._raw[analysis.signal].numbers(parameter.name)).tolist()
        if not 2 <= len(generated) <= _MOST_POINTS:
            raise InputError(
                f"samples.{analysis.signal}: it needs from 2 to {_MOST_POINTS} values of "
                f"{parameter.name}, but has {len(generated)}"
            )
        chosen = analysis.ensemble.points or generated[1:-1]
        wanted = {"parameter.reference": [parameter.reference], "ensemble.points": chosen}
        for key, values in (wanted | {"data.pseudo": [] if pseudo is None else [pseudo]}).items():
            for value in values:
                if not np.isclose(generated, value, rtol=1e-6, atol=0).any():
                    listed = ", ".join(f"{each:g}" for each in generated)
                    raise InputError(f"{key}: no sample has {value:g}; the choices are {listed}")
        return sorted(
            {
                *(v for v in chosen if not np.isclose(v, parameter.reference, 1e-6, 0)),
                parameter.reference,
            }
        )

    def _variations_of(self, sample: str) -> list[Variation]:
        analysis = self._analysis
        names = [name for name in analysis.systematics if sample in analysis.varied_samples(name)]
        return [side for n in names for side in analysis.systematics[n].sides if not side.files]

    def _at(self, sample: str, events: Events, value: float) -> Events:
        """The signal's events at one generated value, or all of a background's."""
        if sample != self._analysis.signal:
            return events
        # The column may be single precision.
        generated = events.numbers(self._analysis.parameter.name)
        return events.take(np.isclose(generated, value, rtol=1e-6, atol=0))

    def _split(self, events: Events) -> tuple[Events, Events]:
        return split(events, self._analysis.ensemble.test_fraction)

    def _sums(self, events: Events) -> np.ndarray:
        return np.bincount(events[ASSIGNED], events.weights, len(self._analysis.subsamples))


def _in_subsample(events: Events, index: int) -> Events:
    return events.take(events[ASSIGNED] == index)


def _flat(events: Events) -> Events:
    return events.keep_columns(
        name for name in events.columns if isinstance(events[name], np.ndarray)
    )


def _weighted_to(events: Events, total: float, number: int) -> Events:
    """A background with its weights summing to `total`, and identifiers apart from others'."""
    weights = events.weights * total / events.weights.sum()
    return events.with_columns({"weight": weights, "event_id": events.identifiers ^ (number << 56)})

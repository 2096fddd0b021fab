"""An analysis's simulation, split for training and testing, and the pools that it gives."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import chain, product

import numpy as np

from topstat._support.arrays import among
from topstat._support.errors import InputError, located
from topstat.analysis.config.problems import Problems
from topstat.analysis.config.systematics import Variation
from topstat.analysis.samples.changes import changes_events, changes_nothing
from topstat.analysis.samples.filling import Filler
from topstat.analysis.samples.normalisation import (
    normalisation,
    normalised,
    survey,
    varied_spec,
    within,
)
from topstat.analysis.samples.other_values import (
    can_be_made,
    changing_the_signal,
    other_values,
    sides_at,
)
from topstat.analysis.samples.preparer import Half, Preparer, reweigh, with_others_nominal
from topstat.analysis.samples.processes import renormalising_factor
from topstat.analysis.samples.ranges import check_grid, check_pool
from topstat.analysis.samples.rejected import (
    reassigned,
    rejected_per_accepted,
    signal_growth,
    widened,
)
from topstat.analysis.samples.selection import Part, Selected, select, with_columns_for
from topstat.analysis.samples.varied_pools import piece_of, symmetrised
from topstat.analysis.samples.yields import Expectation, expectations
from topstat.ensembles.pool import Component, Pool, default_counts
from topstat.ensembles.shifts import Systematic
from topstat.events.fingerprints import Fingerprints
from topstat.events.identity import split
from topstat.events.table import Events, same_value
from topstat.methods.base import Needs, Simulation, SubsampleEvents
from topstat.model.binned.binning import ChannelBinning
from topstat.unbinned.subsample import ASSIGNED


class Samples:
    """Reads, selects and splits every sample. Toys are drawn from the test half only.

    With `totals_fitted`, a model learns from the subsamples' totals. Their shares of the signal
    are then their own at each generated value, and toys have Poisson counts by default.
    """

    def __init__(self, preparer: Preparer, *, totals_fitted: bool = False) -> None:
        self._totals_fitted = totals_fitted
        self._preparer, self._analysis = preparer, preparer.analysis
        analysis, problems = self._analysis, Problems()
        self.prepared: dict[str, Selected] = {}
        self._extended: dict[tuple[str, float | None], Events] = {}
        self._elsewhere: dict[tuple[str, float], list[Systematic]] = {}
        for name, spec in analysis.samples.items():
            with problems.at(f"samples.{name}"):
                selected = select(preparer, spec, label=name)
                selected.check_survivors()
                events = normalised(preparer, spec, selected.events, normalisation(preparer, name))
                self.prepared[name] = replace(selected, events=events)
        problems.raise_any()
        self.generated = survey(preparer, analysis.samples[analysis.signal]).values
        check_grid(analysis, self.generated, {})
        self.points = analysis.points_among(self.generated)
        halves = {name: self._split(each.events) for name, each in self.prepared.items()}
        self.training = {name: training for name, (training, _) in halves.items()}
        self._test = {name: test for name, (_, test) in halves.items()}
        reference = analysis.parameter.reference
        sums = {n: self._sums(self._at(n, e.events, reference)) for n, e in self.prepared.items()}
        self.expectations = expectations(analysis, sums)
        for value in self.points:
            with problems.at("samples"):
                check_pool(self.pool(value), problems)
        problems.raise_any()

    def simulation(self, *, test: bool, needs: Needs | None = None) -> Simulation:
        """The test half, or the training half, as a method with these needs takes it."""
        return self._simulation(self._test if test else self.training, needs or Needs())

    def _simulation(self, half: Mapping[str, Events], needs: Needs) -> Simulation:
        analysis, parts = self._analysis, []
        half = half if needs.whole_events else {n: _flat(events) for n, events in half.items()}
        taken = {
            sample: reassigned(events, len(self.expectations)) if needs.rejected else events
            for sample, events in half.items()
        }
        for index, (name, expected) in enumerate(self.expectations.items()):
            members = {sample: _in_subsample(events, index) for sample, events in taken.items()}
            if needs.rejected:
                with located(f"subsamples.{name}"):
                    expected = self._with_rejected(expected, half, index)
            backgrounds = [
                _weighted_to(members[sample], expected.yields[sample], number)
                for number, sample in enumerate(analysis.backgrounds)
                if expected.yields[sample] and members[sample].weights.sum() > 0
            ]
            parts.append(
                SubsampleEvents(
                    name=name,
                    cut=analysis.cut_of(name, rejected=needs.rejected),
                    signal=members[analysis.signal],
                    background=Events.concatenate(backgrounds) if backgrounds else None,
                    events=sum(expected.yields.values()),
                    background_fraction=expected.background_fraction,
                    acceptance=expected.acceptance,
                )
            )
        parameter, observables = analysis.parameter, analysis.observables
        ranges = {name: spec.range for name, spec in observables.items()}
        return Simulation(
            parameter.name,
            parameter.reference,
            ranges,
            analysis.labels,
            parts,
            analysis.extended,
            needs.rejected,
            self.points,
            [*analysis.varied_parameters],
        )

    def _with_rejected(
        self, expected: Expectation, half: Mapping[str, Events], index: int
    ) -> Expectation:
        analysis, count = self._analysis, len(self.expectations)
        growth = signal_growth(half[analysis.signal], analysis.parameter.name, index, count)
        signal = expected.yields[analysis.signal] * np.exp(growth(analysis.parameter.reference))
        backgrounds = {
            name: expected.yields[name] * (1 + rejected_per_accepted(half[name], index, count))
            for name in analysis.backgrounds
        }
        fraction = widened(
            expected.background_fraction,
            float(signal),
            sum(backgrounds.values()),
            extended=analysis.extended,
        )
        yields = {analysis.signal: float(signal), **backgrounds}
        return Expectation(yields, fraction, lambda values: np.exp(growth(values)))

    def yields(self, value: float) -> dict[str, dict[str, float]]:
        """Each sample's expected events in each subsample, at a true value."""
        signal, parts = self._analysis.signal, self.expectations
        samples = next(iter(parts.values())).yields
        yields = {s: {name: each.yields[s] for name, each in parts.items()} for s in samples}
        if self._totals_fitted and not same_value(value, self._analysis.parameter.reference):
            events = self.prepared[signal].events
            own = same_value(events.numbers(self._analysis.parameter.name), value)
            sums = np.bincount(events[ASSIGNED][own], events.weights[own], len(parts))
            sums = np.maximum(sums[: len(parts)], 0)
            shared = sum(yields[signal].values()) * sums / (sums.sum() or 1.0)
            yields[signal] = dict(zip(parts, shared.tolist(), strict=True))
        return yields

    def fingerprints(self, fitted: Collection[str], needs: Needs) -> list[Fingerprints]:
        """Those of the training half's signal and background, by the `fitted` observables."""
        training = self.simulation(test=False, needs=needs)
        columns = [name for name in training.ranges if name in fitted] or training.ranges
        signal = [part.signal for part in training.subsamples]
        background = [part.background for part in training.subsamples if part.background]
        return [
            Fingerprints.joined([Fingerprints.of(events, columns) for events in tables])
            for tables in (signal, background)
            if tables
        ]

    def pool(self, value: float, *, whole_events: bool = False) -> Pool:
        """The nominal pool at a true value. With `whole_events`, its jets are kept too."""
        return self._pool(value, self._all_at(self._test, value), {}, whole_events)

    def pool_at(self, truth: Mapping[str, float]) -> Pool:
        """Whole events at these values. Variations apply together, and their rates multiply."""
        analysis, value = self._analysis, truth[self._analysis.parameter.name]
        nominal, changes, rates = (
            self._nominal("test", value),
            dict[str, list[Variation]](),
            dict[str, np.ndarray](),
        )
        for name, place in sides_at(analysis, truth).items():
            if value != analysis.parameter.reference and not can_be_made(
                self._preparer, name, value
            ):
                raise InputError(f"the variations of {name} cannot be made at {value:g}")
            for sample in analysis.varied_samples(name):
                changes.setdefault(sample, []).append(analysis.systematics[name].sides[place])
            for sample, own in self._variations(name, "test", value)[place][1].items():
                rates[sample] = rates.get(sample, 1.0) * own
        varied = {
            sample: self._half(
                sample,
                reduce(Variation.followed_by, own),
                Part(value if sample == analysis.signal else None, "test"),
                is_split=True,
            )
            for sample, own in changes.items()
        }
        return replace(self._pool(value, nominal | varied, rates, whole_events=True), truth=truth)

    def pools(self, half: Half) -> list[Pool]:
        """Those of one half, at every generated value. They hold one copy of the backgrounds."""
        events, signal = self._test if half == "test" else self.training, self._analysis.signal
        reference = self._analysis.parameter.reference
        whole = self._pool(reference, self._all_at(events, reference), {})
        backgrounds = [part for part in whole.components if part.sample != signal]
        own = (
            self._pool(v, {signal: self._at(signal, events[signal], v)}, {}) for v in self.generated
        )
        return [replace(pool, components=[*pool.components, *backgrounds]) for pool in own]

    def systematics(self, names: Iterable[str], half: Half = "test") -> list[Systematic]:
        """The pools of these systematics' independent pieces, at the reference."""
        found, problems, reference = [], Problems(), self._analysis.parameter.reference
        for name in names:
            spec = self._analysis.systematics[name]
            with problems.at(self._analysis.place_of(name)):
                pools, own = self._varied_pools(name, half, reference), Problems()
                for pool, side in zip(pools, spec.variations, strict=True):
                    if side.needs_selection or side.cut:
                        check_pool(pool, own)
                own.raise_any()
                if half == "test":
                    self._check_changes(name, pools)
                found += self._pieces(name, pools, half, reference)
        problems.raise_any()
        return found

    def taught(self, names: Sequence[str]) -> list[Systematic]:
        """Those of the training half: at the reference and, if they can be, on either side too."""
        found = self.systematics(names, "training")
        for value in other_values(self._analysis.parameter.reference, self.generated):
            own = changing_the_signal(self._preparer, names, value)
            found += [each for name in own for each in self._made_at(name, "training", value)]
        return found

    def shifts_at(self, value: float, names: Sequence[str]) -> list[Systematic]:
        """Those of the test half at another generated value, with their nominal pools."""
        for name in names:
            if (name, value) not in self._elsewhere:
                self._elsewhere[name, value] = self._made_at(name, "test", value)
        nominal, own = self.pool(value), (self._elsewhere[name, value] for name in names)
        return [replace(each, nominal=each.nominal or nominal) for each in chain(*own)]

    def _made_at(self, name: str, half: Half, value: float) -> list[Systematic]:
        with located(f"{self._analysis.place_of(name)}, at {value:g}"):
            return self._pieces(name, self._varied_pools(name, half, value), half, value)

    def _pieces(
        self, name: str, pools: Sequence[Pool], half: Half, value: float
    ) -> list[Systematic]:
        spec, found = self._analysis.systematics[name], []
        nominal = cache(lambda: self._pool(value, self._nominal(half, value), {}))
        for piece_name, piece in self._analysis.pieces_of(name).items():
            own = (
                pools if piece == ("both", None) else [piece_of(p, nominal(), piece) for p in pools]
            )
            sides, base = own[: len(spec.sides)], own[-1] if spec.reference else None
            if half == "training" and spec.symmetrise:
                sides = symmetrised(sides, base or nominal())
            found.append(spec.shift(piece_name, sides, base))
        return found

    def _check_changes(self, systematic: str, pools: Iterable[Pool]) -> None:
        """Refuse a systematic whose pools are all the nominal."""
        if any(side.scale for side in self._analysis.systematics[systematic].variations):
            return
        nominal = self.pool(self._analysis.parameter.reference).components
        for pool in pools:
            pairs = zip(pool.components, nominal, strict=True)
            if any(changes_events(self._preparer, a.events, b.events) for a, b in pairs):
                return
        raise changes_nothing()

    def _varied_pools(self, systematic: str, half: Half, value: float) -> list[Pool]:
        return [self._pool(value, *each) for each in self._variations(systematic, half, value)]

    def _variations(
        self, systematic: str, half: Half, value: float
    ) -> list[tuple[dict[str, Events], dict[str, np.ndarray]]]:
        """For each, every sample's events, and the factors on their yields in each subsample."""
        analysis, nominal, found = self._analysis, self._nominal(half, value), []
        spec, factors = analysis.systematics[systematic], self._renormalising(systematic, value)
        is_split = spec.changes_rate or systematic in analysis.fitted()
        for place, variation in enumerate(spec.variations):
            varied, rates = {}, {}
            for name in analysis.varied_samples(systematic):
                part = Part(value if name == analysis.signal else None, half)
                own = self._half(name, variation, part, is_split)
                if factor := factors.get((name, place)):
                    own = own.with_columns({"weight": factor * own.weights})
                varied[name] = with_others_nominal(analysis, variation, own, nominal[name])
            for name, events in varied.items() if spec.changes_rate else ():
                before, after = self._sums(nominal[name]), self._sums(events)
                rates[name] = np.divide(after, before, out=np.ones(len(before)), where=before > 0)
            found.append((nominal | varied, rates))
        return found

    def _renormalising(self, systematic: str, value: float) -> dict[tuple[str, int], float]:
        """By sample and variation. Filling histograms adds up the weights before any cut."""
        preparer = self._preparer.at(value)
        analysis, spec = preparer.analysis, preparer.analysis.systematics[systematic]
        if not (spec.renormalise and spec.changes_rate):
            return {}
        name, observable = next(iter(analysis.observables.items()))
        bins = dict.fromkeys(
            analysis.subsamples, ChannelBinning({name: np.array(observable.range)})
        )
        filled = Filler(preparer, bins, strict=False).fill([systematic], every_value=False)
        keys = product(analysis.varied_samples(systematic), range(len(spec.variations)))
        return {(s, i): renormalising_factor(analysis, filled, s, systematic, i) for s, i in keys}

    def _nominal(self, half: Half, value: float) -> dict[str, Events]:
        return self._all_at(self._test if half == "test" else self.training, value)

    def _half(self, sample: str, variation: Variation, part: Part, is_split: bool) -> Events:
        """A variation's events in one half. The test half has none that training could see.

        An independent sample is all for testing, unless it `is_split`: a method learns from it, or
        its sum of weights must match the nominal's half.
        """
        if is_split or not (variation.files or variation.tree):
            return self._varied(sample, variation, part)
        events = self._varied(sample, variation, Part(part.value))
        shared = among(events.identifiers, self.prepared[sample].events.identifiers).any()
        return self._split(events)[1] if shared else events

    def _varied(self, sample: str, variation: Variation, part: Part) -> Events:
        """Part of a sample, after all of a variation's changes."""
        preparer, spec = self._preparer, self._analysis.samples[sample]
        if variation.needs_selection or variation.subsamples:
            spec = within(preparer, spec, variation)
            if variation.files or variation.tree:
                preparer = preparer if part.value is None else preparer.at(part.value)
                spec = varied_spec(preparer, sample, variation)
            events = select(preparer, spec, variation, part).events
            events = normalised(preparer, spec, events, normalisation(preparer, sample, variation))
            return reweigh(events, variation)
        if (key := (sample, part.value)) not in self._extended:
            selected, sides = self.prepared[sample], self._reweighings(sample, part.value)
            self._extended[key] = with_columns_for(preparer, spec, selected, sides, part.value)
        return reweigh(self._split(self._extended[key])[part.half == "test"], variation)

    def _pool(
        self,
        value: float,
        samples: Mapping[str, Events],
        rates: Mapping[str, np.ndarray],
        whole_events: bool = False,
    ) -> Pool:
        analysis, needs, count = self._analysis, self._preparer.needs, len(self.expectations)
        if not (whole_events or needs.whole_events):
            samples = {name: _flat(events) for name, events in samples.items()}
        yields = self.yields(value)
        components = [
            Component(
                sample=name,
                events=_in_subsample(events, index),
                expected=yields[name][subsample] * (rates[name][index] if name in rates else 1.0),
                process=int(name != analysis.signal),
                subsample=subsample,
            )
            for index, subsample in enumerate(self.expectations)
            for name, events in samples.items()
        ]
        for part in list(components) if needs.rejected else ():
            events, index = samples[part.sample], list(self.expectations).index(part.subsample)
            failing = _in_subsample(events, count + index)
            size = part.expected * rejected_per_accepted(events, index, count)
            components.append(replace(part, events=failing, expected=size, rejected=True))
        extended = analysis.extended or self._totals_fitted
        counts = analysis.ensemble.counts or default_counts(extended=extended)
        return Pool(components, {analysis.parameter.name: value}, counts)

    def _all_at(self, half: Mapping[str, Events], value: float) -> dict[str, Events]:
        return {name: self._at(name, events, value) for name, events in half.items()}

    def _reweighings(self, sample: str, value: float | None) -> list[Variation]:
        """The variations whose columns are read together, from all of a sample's files."""
        analysis = self._analysis
        names = [name for name in analysis.systematics if sample in analysis.varied_samples(name)]
        if value not in (None, analysis.parameter.reference):
            names = [name for name in names if can_be_made(self._preparer, name, value)]
        sides = (side for name in names for side in analysis.systematics[name].variations)
        return [side for side in sides if not (side.needs_selection or side.subsamples)]

    def _at(self, sample: str, events: Events, value: float) -> Events:
        """The signal's events at one generated value, or all of a background's."""
        if sample != self._analysis.signal:
            return events
        return events.at(self._analysis.parameter.name, value)

    def _split(self, events: Events) -> tuple[Events, Events]:
        return split(events, self._analysis.ensemble.test_fraction)

    def _sums(self, events: Events) -> np.ndarray:
        count = len(self._analysis.subsamples)
        return np.bincount(events[ASSIGNED], events.weights, count)[:count]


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

"""From filled histograms to the samples and uncertainties of a workspace."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

from topstat._support.errors import InputError, located
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.systematics import Variation
from topstat.analysis.samples.histograms import Channels, Filled, Key
from topstat.events.expressions import columns_in
from topstat.histograms.histogram import Histogram
from topstat.histograms.same_events import JointSums
from topstat.histograms.terms.base import Terms
from topstat.histograms.terms.response import Response
from topstat.histograms.uncertainty import Uncertainty
from topstat.methods.binned_simulation import BACKGROUND
from topstat.model.binned.joint_counts import JointCounts
from topstat.unbinned.subsample import SIGNAL


@dataclass(frozen=True, eq=False)
class Processes:
    """Samples, scaled and merged as a workspace has them.

    `members` gives, for each process, its samples' factors by subsample. With `rates`, every
    variation changes the yields unless it says otherwise.
    """

    analysis: Analysis
    filled: Filled
    members: Mapping[str, Mapping[str, Mapping[str, float]]]
    rates: bool

    @cached_property
    def nominal(self) -> dict[str, Channels]:
        """Every process at the reference."""
        return {process: self.merged(process, {}) for process in self.members}

    @cached_property
    def terms(self) -> dict[str, Terms]:
        """The processes that have hypotheses or truth bins."""
        analysis, found = self.analysis, dict[str, Terms]()
        for process, samples in self.members.items():
            spec = analysis.samples[next(iter(samples))]
            if spec.hypotheses:
                own = analysis.hypotheses_of(spec)
                found[process] = replace(own, histograms=self.nominal[process])
            elif analysis.is_unfolded(spec):
                found[process] = self.response(process, self.nominal[process], None, 0)
        return found

    def response(
        self, process: str, channels: Channels, systematic: str | None, place: int
    ) -> Response:
        """An unfolded process with these histograms, and the truth of one of its variations."""
        analysis, generated, spec = self.analysis, self.filled.generated, self.analysis.unfolding
        assert spec
        parts = (
            analysis.samples[name].scale
            * generated.get(Key(name, None, systematic, place), generated[Key(name)])
            for name in self.members[process]
        )
        with located("unfolding"):
            return Response(
                channels,
                Histogram(spec.binning, reduce(add, parts)),
                luminosity=analysis.luminosity,
                outside=spec.outside,
                regularisation=spec.regularisation,
            )

    def merged(self, process: str, changed: Mapping[str, Channels]) -> Channels:
        """A process, with other histograms for some of its samples."""
        parts, subsample = [], self.filled.channels.subsample
        for sample, factors in self.members[process].items():
            channels = (
                changed.get(sample) or self.filled.histograms[central_key(self.analysis, sample)]
            )
            if self.analysis.samples[sample].statistics == "unweighted":
                channels = {name: each.unweighted() for name, each in channels.items()}
            elif not self.analysis.samples[sample].statistics and len(self.members[process]) > 1:
                channels = {c: replace(h, variances=0 * h.values) for c, h in channels.items()}
            parts.append({name: each * factors[subsample(name)] for name, each in channels.items()})
        return {name: reduce(add, (part[name] for part in parts)) for name in parts[0]}

    @cached_property
    def same_events(self) -> tuple[JointCounts, ...]:
        """Each process's events in the bins of every subsample that has several channels."""
        return tuple(
            sums.counts(process, {c: self.nominal[process][c].binning for c in channels})
            for name, channels in self.filled.channels.shared.items()
            for process, sums in self._joint[name].items()
            if sums.weights.any()
        )

    def yields(self, subsample: str) -> dict[str, float]:
        """Each process's expected events that are in any bin of a subsample's channels."""
        if subsample in self._joint:
            return {process: sums.total for process, sums in self._joint[subsample].items()}
        (channel,) = self.filled.channels.of(subsample)
        return {process: each[channel].total for process, each in self.nominal.items()}

    @cached_property
    def _joint(self) -> dict[str, dict[str, JointSums]]:
        return {
            name: {process: self._merged_joint(process, name) for process in self.members}
            for name in self.filled.channels.shared
        }

    def _merged_joint(self, process: str, subsample: str) -> JointSums:
        """With the variances that `merged` gives the histograms."""
        parts = []
        for sample, factors in self.members[process].items():
            sums = self.filled.joint[central_key(self.analysis, sample)][subsample]
            if (statistics := self.analysis.samples[sample].statistics) is not True:
                sums = replace(sums, squares=abs(sums.weights) * bool(statistics))
            parts.append(sums * factors[subsample])
        return reduce(add, parts)

    def uncertainties(self, systematics: Iterable[str], method: str) -> list[Uncertainty]:
        """These systematics, with their histograms, as a method treats them."""
        found, channels = [], self.filled.channels
        subsamples = {c: channels.subsample(c) for c in channels.of(*self.analysis.subsamples)}
        for name in systematics:
            spec = self.analysis.systematics[name]
            with located(self.analysis.place_of(name)):
                varied = [self._varied(name, place) for place in range(len(spec.variations))]
                rate = spec.rate is not False if self.rates else spec.changes_rate
                uncertainty = spec.uncertainty(name, varied, rate=rate)
                free = spec.treatments(method) == {"free"}
                found.append(replace(uncertainty, subsamples=subsamples, free=free))
        return found

    def _varied(self, systematic: str, place: int) -> dict[str, float | Channels]:
        spec, filled = self.analysis.systematics[systematic], self.filled
        variation, changed = spec.variations[place], {}
        for sample in self.analysis.varied_samples(systematic):
            key = _varied_key(self.analysis, sample, systematic, place)
            factor = (variation.scale or 1.0) * renormalising_factor(
                self.analysis, filled, sample, systematic, place
            )
            changed[sample] = {name: each * factor for name, each in filled.histograms[key].items()}
        varied: dict[str, float | Channels] = {}
        for process, samples in self.members.items():
            if variation.only_scales and samples.keys() <= changed.keys() and not spec.subsamples:
                varied[process] = variation.scale or 1.0
            elif samples.keys() & changed.keys():
                channels = self.merged(process, changed)
                if isinstance(nominal := self.terms.get(process), Response):
                    response = self.response(process, channels, systematic, place)
                    channels = dict(nominal.comparable(response))
                own = filled.channels.of(*self.analysis.subsamples_of(spec))
                varied[process] = {c: channels[c] for c in own}
        return varied


def renormalising_factor(
    analysis: Analysis, filled: Filled, sample: str, systematic: str, place: int
) -> float:
    """That which takes a variation to the nominal's sum of weights, if it asks for that."""
    spec, key = analysis.systematics[systematic], _varied_key(analysis, sample, systematic, place)
    if key not in filled.histograms:
        raise InputError(f"its files hold no event of {sample} at the reference")
    if key in filled.renormalisations or key in filled.generated or not spec.renormalise:
        return filled.renormalisations.get(key, 1.0)
    kind = int(_varies_generator(analysis, sample, spec.variations[place]))
    if not 0 < (total := filled.sums[key][kind]) < float("inf"):
        raise InputError(f"its sum of weights for {sample} is {total:g}")
    return float(filled.sums[central_key(analysis, sample)][kind] / total)


def _varied_key(analysis: Analysis, sample: str, systematic: str, place: int) -> Key:
    if analysis.systematics[systematic].variations[place].only_scales:
        return central_key(analysis, sample)
    return Key(sample, None, systematic, place)


def _varies_generator(analysis: Analysis, sample: str, variation: Variation) -> bool:
    """Scale factors then stay out of the sums, since they follow the kinematics as it does."""
    read = set().union(*(columns_in(analysis.define.get(n, n)) for n in variation.columns))
    return bool(variation.weight) and not read & analysis.samples[sample].scale_factors


def central_key(analysis: Analysis, sample: str) -> Key:
    """The key of a sample's nominal histograms at the reference."""
    generated = analysis.has_values(analysis.samples[sample])
    return Key(sample, analysis.parameter.reference if generated else None)


def signal_and_background(
    analysis: Analysis, factors: Mapping[str, Mapping[str, float]]
) -> dict[str, dict[str, Mapping[str, float]]]:
    """The `members` of a model that fits fractions, in which the backgrounds are one process."""
    members = {SIGNAL: {analysis.signal: factors[analysis.signal]}}
    backgrounds = {name: factors[name] for name in analysis.backgrounds}
    return members | ({BACKGROUND: backgrounds} if backgrounds else {})

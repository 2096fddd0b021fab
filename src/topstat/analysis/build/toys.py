"""What a model's toys are drawn from: held-out events, or its own bins."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from topstat._support.arrays import Floats
from topstat.analysis.build.built import Built
from topstat.analysis.build.from_histograms import TemplateBuilder
from topstat.analysis.build.parameters import true_points
from topstat.analysis.build.reweighted import reweighted_sources
from topstat.analysis.config.schema import Analysis
from topstat.analysis.samples.processes import Processes
from topstat.analysis.samples.train_and_test import Samples
from topstat.ensembles.counts import ExpectedCounts
from topstat.ensembles.fixed_totals import FixedTotals
from topstat.ensembles.pool import Pool
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import OwnModel, ToySource
from topstat.events.fingerprints import Fingerprints
from topstat.events.table import same_value
from topstat.fitting.template_noise import TemplateNoise
from topstat.histograms.changes import Change, Nominal, relative_rate, transferred
from topstat.histograms.histogram import GROUPS
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.noise import Noise, noise_of
from topstat.methods.base import Needs
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel

# By channel, then by process.
_Yields = Mapping[str, Mapping[str, Floats]]


@dataclass(frozen=True, eq=False)
class Toys:
    """`sources` are one for each true value. `reference` gives any model the same toys, at the
    reference, where `nominal` is the source among `sources`.

    `noises` are those of the external shifts that are made of histograms.
    `template_noise` is the noise of the model's templates that these toys cannot show.
    `unusable` are the fingerprints of events that the model has learned from. Toys in bins can
    be had `at` other values of the parameters. `shifts_at` makes the named systematics again at
    one of the `generated` values that lie inside the fit's range.
    """

    sources: Sequence[ToySource]
    systematics: Sequence[Systematic]
    reference: ToySource
    nominal: ToySource
    template_noise: TemplateNoise | None
    noises: Mapping[str, Noise] = field(default_factory=dict)
    unusable: Sequence[Fingerprints] = ()
    at: Callable[[Mapping[str, float]], "Toys"] | None = None
    generated: Sequence[float] = ()
    shifts_at: Callable[[float, Sequence[str]], Sequence[Systematic]] | None = None

    def encoded_by(self, model: Likelihood) -> "Toys":
        """For this model alone, which then need not encode the reference's events again."""
        nominal = self.nominal.encoded_by(model)
        reference = nominal if self.reference is self.nominal else self.reference
        return replace(self, nominal=nominal, reference=reference)


def from_events(
    analysis: Analysis,
    built: Built,
    samples: Samples,
    systematics: Sequence[Systematic],
    needs: Needs,
    generated: Sequence[float],
) -> Toys:
    """Toys of the test half. Every method gets the same ones. See `Toys` for `generated`.

    The variations of a parameter, among the `systematics`, are further true values.
    """
    model, points, noise = built.model, samples.points, None
    if isinstance(model, BinnedModel):
        noise = TemplateNoise.of(model, {each.name: each.spread for each in built.nuisances})
    # A binned form may hold over less than all the generated values.
    if built.nuisances or built.morphing:
        poi = model.parameters.poi_index
        low, high = model.parameters.lower[poi], model.parameters.upper[poi]
        points = [v for v in points if low <= v <= high or same_value([low, high], v).any()]
    pool = samples.pool(analysis.parameter.reference)
    sources, varied = [samples.pool(value) for value in points], analysis.varied_parameters
    for each in (each for each in systematics if each.name in varied):
        _, up, down = varied[each.name].values
        for side, value in ((each.down, down), (each.up, up)):
            assert isinstance(side, Pool)
            sources.append(replace(side, truth={**side.truth, each.name: value}).varied_from(pool))
    return Toys(
        sources=sources,
        systematics=[each for each in systematics if each.name not in varied],
        reference=pool,
        nominal=pool,
        template_noise=noise,
        unusable=samples.fingerprints(model.observables, needs),
        generated=_inside(model, generated),
        shifts_at=samples.shifts_at,
    )


def in_bins(
    analysis: Analysis,
    method: str,
    built: Built,
    templates: TemplateBuilder,
    truth: Mapping[str, float] | None = None,
) -> Toys:
    """Toys of the model itself. An external systematic changes its expectation at `truth`.

    With a `truth`, they serve only for shifts, and have no `sources`.
    """
    model, parameter, counts = built.model, analysis.parameter, analysis.ensemble.counts
    assert isinstance(model, BinnedModel)
    morph, truth = templates.morph, truth or {}
    spreads = {each.name: each.spread for each in built.nuisances}
    noise = TemplateNoise.of(
        model, spreads | ({parameter.name: _slope_spread(morph)} if morph else {})
    )

    def own(at: Mapping[str, float]) -> ToySource:
        if counts in (None, "poisson"):
            return OwnModel(at)
        return FixedTotals(at, by_sample=counts == "fixed")

    def shifts(
        processes: Processes, names: Sequence[str], at: Mapping[str, float]
    ) -> Iterator[tuple[Systematic, Noise]]:
        changed = partial(_changed, _yields(model, at), processes.nominal, at)
        for uncertainty in processes.uncertainties(names, method):
            spec = analysis.systematics[uncertainty.name]
            for name, changes in uncertainty.components(processes.nominal).items():
                sides = [replace(changed(change), templates=noise) for change in changes]
                yield spec.shift(name, sides, changed({})), noise_of(changes, processes.nominal)

    def shifts_at(value: float, names: Sequence[str]) -> list[Systematic]:
        found = shifts(templates.processes_at(value, names), names, {parameter.name: value})
        return [each for each, _ in found]

    external = list(shifts(templates.processes, analysis.external(method), truth))
    generated, reference = templates.generated, _changed(_yields(model, truth), {}, truth, {})
    sources = [] if truth else [own(at) for at in true_points(analysis, model, generated)]
    sources += (
        [] if truth else reweighted_sources(templates.filler, templates.processes, reference.counts)
    )
    return Toys(
        sources=sources,
        systematics=[each for each, _ in external],
        reference=reference,
        nominal=own({} if analysis.unfolding else {parameter.name: parameter.reference}),
        template_noise=noise,
        noises={each.name: its_noise for each, its_noise in external},
        at=partial(in_bins, analysis, method, built, templates),
        generated=_inside(model, generated),
        shifts_at=shifts_at,
    )


def _yields(model: BinnedModel, truth: Mapping[str, float]) -> _Yields:
    return model.process_yields(model.parameters.widened.values(truth))


def _changed(
    yields: _Yields, nominal: Nominal, truth: Mapping[str, float], change: Change
) -> ExpectedCounts:
    """A model's yields, with the same relative change as the nominal histograms'."""
    means = {channel: np.sum(list(each.values()), axis=0) for channel, each in yields.items()}
    spread = {channel: np.zeros((GROUPS, len(each))) for channel, each in means.items()}
    for (process, channel), rows in change.items():
        # A process that a channel does not expect is not in it.
        if process in yields[channel]:
            origin = nominal[process][channel].values
            moved = transferred(rows, origin, target := yields[channel][process])
            # A morph's pooled shape differs from the sample's, which must not change the rate.
            missing = relative_rate(rows, origin) - relative_rate(moved, target)
            moved += np.outer(missing, target)
            means[channel] += moved[0]
            spread[channel] += moved[1:]
    return ExpectedCounts(means, truth, spread if change else None)


def _inside(model: Likelihood, values: Sequence[float]) -> list[float]:
    parameters, poi = model.parameters, model.parameters.poi_index
    return [each for each in values if parameters.lower[poi] < each < parameters.upper[poi]]


def _slope_spread(morph: Morph) -> dict[str, Floats]:
    return {channel: rows[1:] for channel, rows in morph.slopes(morph.reference).items()}

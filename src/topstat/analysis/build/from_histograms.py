"""The model of `template`, which learns from histograms, whatever its toys are drawn from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from topstat._support.errors import InputError, located
from topstat.analysis.build.bootstrap import resampled_histograms
from topstat.analysis.build.built import Built, for_prepared_events
from topstat.analysis.build.growths import growths_of
from topstat.analysis.build.observations import Observed
from topstat.analysis.build.parameters import in_own_units, specification_of
from topstat.analysis.build.saved import saved_files
from topstat.analysis.config.plan import Plan
from topstat.analysis.config.problems import Problems
from topstat.analysis.samples.filling import Filler
from topstat.analysis.samples.histograms import Channels, Filled, Key
from topstat.analysis.samples.other_values import other_values
from topstat.analysis.samples.pilot import pilot_events
from topstat.analysis.samples.preparer import Half, Preparer
from topstat.analysis.samples.processes import Processes, central_key, signal_and_background
from topstat.analysis.samples.ready_made import stored_histograms
from topstat.analysis.samples.train_and_test import Samples
from topstat.analysis.samples.yields import Expectation, expectations
from topstat.events.table import Events
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.histograms.builder import Builder
from topstat.histograms.building import build_workspaces
from topstat.histograms.free import with_free
from topstat.histograms.morphs.growth import of_morph
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.morphs.templates import MorphedSample
from topstat.histograms.nuisances import Nuisance, free_among, nuisances_of
from topstat.histograms.samples import Sample
from topstat.histograms.terms.response import Response
from topstat.histograms.uncertainty import Uncertainty
from topstat.histograms.variation_noise import with_variation_noise
from topstat.methods.binned_simulation import BinnedSimulation, by_generated_value
from topstat.methods.morphing_section import morphing_section
from topstat.methods.morphing_test import morphs_among
from topstat.methods.template import Template
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.specification import Specification
from topstat.prepare.preparation import check_cutflow
from topstat.unbinned.subsample import ASSIGNED, SIGNAL


class TemplateBuilder:
    """Fills the simulation's histograms, and has the method make its samples of them.

    Where toys are drawn from events, `halves` holds those, and only the training half is filled.
    Otherwise no event is kept, and memory depends on the bins alone.

    In histograms that are only drawn, and not `fitted`, it does not matter which events they share,
    and not every systematic need change them.
    """

    def __init__(
        self,
        preparer: Preparer,
        plan: Plan,
        name: str,
        method: Template,
        halves: Samples | None,
        *,
        fitted: bool = True,
    ) -> None:
        self._preparer, self._analysis, self._name = preparer, preparer.analysis, name
        self._plan, self._halves, self._profiled = plan, halves, self._analysis.fitted(name)
        self._method, self._channels = method.by_channel(list(self._analysis.subsamples))
        own = self._analysis.samples[self._analysis.signal].merge or self._analysis.signal
        self._signal = SIGNAL if plan.typed_yields else own
        # The signal at every generated value, in narrow cells, and its morph there.
        self._narrow: Filled | None = None
        self._narrow_morph: Morph | None = None
        analysis, held_out = self._analysis, not halves and self._chooses_on_outputs()
        choosing: Half | None = "training" if halves or held_out else None
        self.half: Half | None = "test" if held_out else choosing
        binnings = self._choose_bins(choosing)
        self.filler = Filler(
            preparer, binnings, self.half, self._channels, joint=fitted, strict=fitted
        )
        # Toys of events shift by their own events, and need no histograms of the variations.
        names = self._profiled if halves or not fitted else list(analysis.systematics)
        self.filled = self._fill(self.filler, names, every_value=analysis.parameter.strength)
        self.cutflows = (self._narrow or self.filled).cutflows
        self.processes = self._processes(self.filled)
        self._check_filled(self.filled)
        self.samples, self._constraints = self._learn(self.filled, self._narrow, self._narrow_morph)

    @property
    def morph(self) -> Morph | None:
        """The signal's, unless the parameter is a strength."""
        histograms = self.samples[self._signal].histograms
        return histograms if isinstance(histograms, Morph) else None

    @property
    def _morphs(self) -> dict[str, Morph]:
        return morphs_among(self.samples) if self.morph else {}

    @property
    def generated(self) -> list[float]:
        """The signal's generated values, as far as every morphed sample reaches."""
        ends = np.array([[each.values[0], each.values[-1]] for each in self._morphs.values()])
        values = self.morph.values if self.morph else []
        return [each for each in values if ends[:, 0].max() <= each <= ends[:, 1].min()]

    def build(self, observed: Channels | None, *, of_events: bool, blind: bool) -> Built:
        """The likelihood. If it is `blind`, the data enter `Built.dataset` and nothing else."""
        terms: list[Uncertainty | Nuisance] = [*self._constraints, *self.nuisances]
        shown = None if blind else observed
        source, share = with_variation_noise(
            self._source(self.samples, shown, terms, of_events), self.nuisances
        )
        model = with_data = self._model(source)
        if blind and observed is not None:
            real = self._source(self.samples, observed, terms, of_events)
            with_data = HistogramModel(with_variation_noise(real, self.nuisances)[0])
        dataset = None if observed is None else with_data.observed()
        files, remarks = saved_files(source, has_morph=bool(self.morph))
        response = next((t for t in self.processes.terms.values() if isinstance(t, Response)), None)
        built = Built(model, dataset, files, [], self.nuisances, self._replica, noise_share=share)
        built = replace(built, response=response, remarks=remarks)
        if not self._narrow_morph:
            return built
        # Each of these holds one sample's own histograms, and nothing that a formula changes.
        alone = len(self._morphs) == 1 and not source.pois[1:] and not self._analysis.formulas
        for value, each in build_workspaces(self.samples, shown, terms).items() if alone else ():
            assert each.binning
            binning = replace(each.binning, same_events=source.same_events)
            files[f"workspaces/{value:g}.json"] = (
                replace(each, binning=binning) if binning.same_events else each
            )
        section = morphing_section(
            self.samples, self._narrow_morph, self._analysis.labels, source.same_events
        )
        return replace(built, exhibits=[section], morphing=section.test)

    def unfitted(self, observed: Channels | None, *, of_events: bool) -> BinnedModel:
        """A model to draw. A free systematic need not be measurable in it, so none is checked."""
        held = (replace(each, free=False) for each in self.nuisances)
        terms: list[Uncertainty | Nuisance] = [*self._constraints, *held]
        builder = Builder(self.samples, terms, of_events or None, self.processes.terms)
        source = specification_of(self._analysis, builder, observed, fitted=False)
        return BinnedModel(
            in_own_units(self._analysis, with_free(source, free_among(self.nuisances)))
        )

    def observations(self, events: Events | None) -> Observed | None:
        """The data's histograms: of these selected events, ready-made, or else a pseudo-dataset."""
        analysis = self._analysis
        if events is not None:
            return Observed.of_events(self.filler, events)
        if files := analysis.real_data:
            return Observed.ready_made(self.filler, files)
        if (truth := analysis.pseudo_truth) is None:
            return None
        model = BinnedModel(self._source(self.samples, None, []))
        with located("pseudo"):
            return Observed.drawn(self.filler, model, truth, self._signal, self.morph)

    @cached_property
    def nuisances(self) -> list[Nuisance]:
        """Those of the systematics that the method fits."""
        profiled = self.processes.uncertainties(self._profiled, self._name)
        morphs = {name: MorphedSample(each) for name, each in self._morphs.items()}
        found, growths = nuisances_of(profiled, self.processes.nominal, morphs), self._growths()
        return [replace(each, growth=growths.get(each.name, 0.0)) for each in found]

    def _growths(self) -> dict[str, float]:
        """Those of the profiled variations that can be made at other generated values too."""
        if not (morph := self.morph):
            return {}
        common = [x for x in morph.values if all(x in m.nodes for m in self._morphs.values())]
        others = other_values(morph.reference, common) if len(common) > 1 else []
        signal = self._signal, of_morph(morph)
        return growths_of(self._preparer, self._name, others, self.processes_at, *signal)

    def processes_at(self, value: float, systematics: Sequence[str]) -> Processes:
        """With the signal and these systematics' variations at another generated value."""
        if value == self._analysis.parameter.reference:
            return self.processes
        preparer = self._preparer.at(value)
        filler = replace(self.filler, preparer=preparer, strict=False)
        filled = filler.fill(systematics, every_value=False)
        return replace(self.processes, analysis=preparer.analysis, filled=filled)

    def _chooses_on_outputs(self) -> bool:
        """Whether a cut or bins in an output are chosen, on events that templates must avoid."""
        analysis, method = self._analysis, self._method
        if not analysis.classifiers:
            return False
        ranges = {name: spec.range for name, spec in analysis.observables.items()}
        grids = {
            name: method.grid(name, ranges, None)
            for name in self._channels.of(*analysis.subsamples)
        }
        return any(each.cut for each in analysis.classifiers.values()) or any(
            method.is_automatic(name, grid, ready_made=False)
            for name, grid in grids.items()
            if grid.edges.keys() & analysis.derived_from_outputs
        )

    def _fill(self, filler: Filler, systematics: Sequence[str], *, every_value: bool) -> Filled:
        analysis, problems = self._analysis, Problems()
        if self._halves:
            filled = (
                filler.fill(systematics, every_value=False)
                if systematics
                else Filled(channels=self._channels)
            )
            held = filler.of_selected(self._halves.training)
            filled.histograms = held.histograms | filled.histograms
            filled.selected.update(held.selected)
            filled.joint = held.joint | filled.joint
        else:
            filled = filler.fill(systematics, every_value=every_value)
        for name in analysis.samples:
            with problems.at(f"samples.{name}"):
                check_cutflow(filled.cutflows.get(name, {}) if every_value else {})
                if central_key(analysis, name) not in filled.histograms:
                    raise InputError(f"it has no event at {analysis.parameter.reference:g}")
        problems.raise_any()
        return filled

    def _choose_bins(self, half: Half | None) -> dict[str, ChannelBinning]:
        """Automatic bins are chosen on this half, or on all the simulation. Fits the morph too."""
        analysis, method, stored = self._analysis, self._method, stored_histograms(self._preparer)
        ranges = {name: spec.range for name, spec in analysis.observables.items()}
        grids = method.grids(self._channels.of(*analysis.subsamples), ranges, stored)
        subsample = self._channels.subsample
        if not stored:
            grids = {c: replace(g, cut=analysis.cut_of(subsample(c))) for c, g in grids.items()}
        automatic, morphed = method.automatic(grids, stored), not analysis.parameter.strength
        if not (automatic or morphed):
            return grids
        pilot = cache(partial(self._pilot, half))

        def some_events(channel: str) -> list[Events]:
            index = list(analysis.subsamples).index(subsample(channel))
            return [each.take(each[ASSIGNED] == index) for each in pilot()]

        cells = method.cells(grids, ranges, stored, some_events) if morphed else grids

        def fill(part: Half | None) -> BinnedSimulation:
            filler = Filler(self._preparer, cells, part, self._channels)
            filled = self._fill(filler, [], every_value=morphed)
            self._check_filled(filled)
            simulation = self._simulation(filled)
            if morphed:
                with located(f"samples.{analysis.signal}"):
                    self._narrow, self._narrow_morph = filled, method.morph(simulation)
                    self._narrow_morph.curves  # noqa: B018 (its errors belong to this sample)
            return simulation

        alone, chosen = not analysis.varied_parameters, {}
        if automatic:
            chosen = method.chosen_bins(automatic, fill(half), self._narrow_morph, alone)
        if morphed and not (automatic and half == self.half):
            fill(self.half)
        return grids | chosen

    def _pilot(self, half: Half | None) -> list[Events]:
        if not self._halves:
            return pilot_events(self._preparer, half)
        analysis, signal = self._analysis, self._halves.training[self._analysis.signal]
        kept = signal.keep_columns([ASSIGNED, analysis.parameter.name, *analysis.observables])
        return list(by_generated_value(kept, analysis.parameter.name).values())

    def _check_filled(self, filled: Filled) -> None:
        nominal, problems = self._processes(filled).nominal, Problems()
        for name in self._analysis.subsamples:
            own = self._channels.of(name)
            empty = [c for c in own if not any(each[c].values.any() for each in nominal.values())]
            if empty == own:
                problems.add(f"subsamples.{name}: is empty in every sample; loosen or remove it")
            elif empty:
                problems.add(f"methods.template: no sample is in {empty[0]}; change its edges")
        problems.raise_any()

    def _expectations(self, filled: Filled) -> Mapping[str, Expectation]:
        analysis = self._analysis
        if self._halves:
            return self._halves.expectations
        sums = {
            s: filled.selected[central_key(analysis, s)] / self._share for s in analysis.samples
        }
        return expectations(analysis, sums)

    @property
    def _share(self) -> float:
        return self._analysis.ensemble.test_fraction if self.half == "test" else 1.0

    def _factors(self, filled: Filled, key: Key) -> dict[str, float]:
        """What takes a sample's histograms to its expected events, in each subsample."""
        analysis = self._analysis
        if self._halves:
            value = analysis.parameter.reference if key.value is None else key.value
            return filled.factors_to(key, self._halves.yields(value)[key.sample])
        if self._plan.typed_yields:
            expected = self._expectations(filled).items()
            return filled.factors_to(key, {n: each.yields[key.sample] for n, each in expected})
        return dict.fromkeys(analysis.subsamples, analysis.samples[key.sample].scale / self._share)

    def _central_factors(self, filled: Filled) -> dict[str, dict[str, float]]:
        analysis = self._analysis
        return {
            name: self._factors(filled, central_key(analysis, name)) for name in analysis.samples
        }

    def _processes(self, filled: Filled) -> Processes:
        analysis, factors = self._analysis, self._central_factors(filled)
        if self._plan.typed_yields:
            return Processes(analysis, filled, signal_and_background(analysis, factors), False)
        members: dict[str, dict[str, dict[str, float]]] = {}
        for name, spec in analysis.samples.items():
            members.setdefault(spec.merge or name, {})[name] = factors[name]
        return Processes(analysis, filled, members, rates=True)

    def _nodes(self, filled: Filled, process: str, sample: str) -> dict[float, Channels]:
        """A sample's histograms at each of its generated values."""
        processes, nodes = self._processes(filled), {}
        for key, channels in filled.histograms.items():
            if key.sample == sample and key.value is not None:
                own = replace(processes, members={process: {sample: self._factors(filled, key)}})
                nodes[key.value] = own.merged(process, {sample: channels})
        return nodes

    def _learn(
        self, filled: Filled, narrow: Filled | None, morph: Morph | None
    ) -> tuple[dict[str, Sample], list[Uncertainty]]:
        """The method's samples. Backgrounds that have generated values are morphed too."""
        analysis, simulation = self._analysis, self._simulation(filled)
        if narrow is filled:
            simulation = simulation.rebinned(self.filler.binnings)
        samples, constraints = self._method.learn(simulation, morph)
        for name in (n for n in analysis.backgrounds if analysis.has_values(analysis.samples[n])):
            assert narrow
            spec = analysis.samples[name]
            nodes = self._nodes(narrow, process := spec.merge or name, name)
            # No free factor takes up its yield, which a cross-section gets right at each value.
            rate = self._method.rate or bool(spec.cross_section)
            method = self._method.model_copy(update={"rate": rate})
            with located(f"samples.{name}"):
                own = method.morph(replace(simulation, nodes=nodes)).rebinned(self.filler.binnings)
            samples[process] = replace(samples[process], histograms=own)
        return samples, constraints

    def _simulation(self, filled: Filled) -> BinnedSimulation:
        analysis, processes = self._analysis, self._processes(filled)
        nodes = self._nodes(filled, self._signal, analysis.signal)
        expected = self._expectations(filled) if self._plan.typed_yields else {}
        return BinnedSimulation(
            parameter=analysis.parameter.name,
            reference=analysis.parameter.reference,
            signal=self._signal,
            processes={name: self._sample(processes, name) for name in processes.members},
            nodes=None if analysis.parameter.strength else nodes,
            points=analysis.points_among(sorted(nodes)) if len(nodes) > 1 else [],
            fractions={name: each.background_fraction for name, each in expected.items()},
            extended=analysis.extended,
            channels=self._channels,
        )

    def _sample(self, processes: Processes, name: str) -> Sample:
        """A process at the reference, with the factors that the file gives it."""
        analysis = self._analysis
        first, *_ = specs = [analysis.samples[sample] for sample in processes.members[name]]
        if any((s.role, s.normfactors) != (first.role, first.normfactors) for s in specs):
            raise InputError(f"the samples merged into {name} need the same role and normfactors")
        factors = list(first.normfactors)
        if name == self._signal and analysis.scales_signal:
            factors.append(analysis.parameter.name)
        elif name == self._signal and not (self._method.rate or analysis.parameter.strength):
            factors = factors if "normfactors" in first.model_fields_set else [f"{name}_norm"]
        return Sample(processes.nominal[name], factors, statistics=any(s.statistics for s in specs))

    def _source(
        self,
        samples: Mapping[str, Sample],
        observed: Channels | None,
        terms: Sequence[Uncertainty | Nuisance],
        of_events: bool = False,
    ) -> Specification:
        builder = Builder(samples, terms, of_events or None, self.processes.terms)
        source = specification_of(self._analysis, builder, observed)
        return replace(source, same_events=self.processes.same_events)

    def _model(self, source: Specification) -> HistogramModel:
        if self._halves:
            return for_prepared_events(self._analysis, source, self._channels)
        return HistogramModel(source)

    def _replica(self, number: int) -> HistogramModel:
        again = resampled_histograms(self._analysis, self._narrow or self.filled, number)
        morph = self._method.morph(self._simulation(again)) if self._narrow else None
        samples, constraints = self._learn(again, again, morph)
        varied = [each for each in self.nuisances if each.name in self._analysis.parameters]
        return self._model(self._source(samples, None, [*constraints, *varied]))

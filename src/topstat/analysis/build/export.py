"""The workspace of a model that learned from events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from topstat._support.errors import InputError
from topstat.analysis.build.built import for_prepared_events
from topstat.analysis.build.growths import growths_of
from topstat.analysis.build.learned_bins import LearnedBins
from topstat.analysis.build.training import exported
from topstat.analysis.samples.filling import Filler
from topstat.analysis.samples.other_values import other_values
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.processes import Processes, central_key, signal_and_background
from topstat.analysis.samples.train_and_test import Samples
from topstat.events.table import Events
from topstat.fitting.batch import fit_batch
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.histograms.free import check_free, with_free
from topstat.histograms.nuisances import Nuisance, free_among, nuisances_of, with_nuisances
from topstat.histograms.shifting import signal_at, with_clean_shifts, with_growths
from topstat.histograms.variation_noise import with_variation_noise
from topstat.learn.perceptron import Perceptron
from topstat.methods.discriminant.model import DiscriminantModel
from topstat.model.base import Likelihood
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.specification import SIGNAL
from topstat.plotting.sections import Section
from topstat.unbinned.mixture import Mixture

# Models that are more than their workspaces: they save themselves, and take prepared events.
SelfContained = Mixture | DiscriminantModel

# Learned bins lose about as much.
_KEPT = 1.15


@dataclass(frozen=True, eq=False)
class Export:
    """Without `data`, the observations are Asimov data."""

    preparer: Preparer
    samples: Samples
    data: Events | None

    def plain(self, model: Likelihood) -> Workspace:
        """The model's own."""
        if isinstance(model, SelfContained):
            return exported(self.preparer.cache, model, self.data)
        assert isinstance(model, HistogramModel)
        if self.data is None:
            return model.workspace
        counted = for_prepared_events(self.preparer.analysis, model.as_set()).observed(self.data)
        return model.with_observations(counted)

    def with_total_error(self, model: Mixture) -> tuple[Workspace, list[Section]]:
        """That of a mixture with systematics, and anything that the report must say of it.

        It is in learned bins, unless those in the observables keep the error.
        """
        plain = None if model.is_ratio else self.plain(model)
        if plain and _expected_error(plain.model()) < _KEPT * _expected_error(model):
            return plain, []
        bins = LearnedBins(model, self.samples.pools("test"), self.preparer.workers)
        try:
            return bins.workspace(self.data), []
        except InputError as error:
            text = f"It is less precise than the fit, since it cannot be in the influence: {error}."
            return plain or self.plain(model), [Section("The workspace", text, [])]

    def with_nuisances(
        self, model: Likelihood, method: str
    ) -> tuple[Workspace, list[Nuisance], float]:
        """With the relative changes that each of a method's fitted variations makes in its bins.

        The share of the information that was their noise comes last.
        """
        analysis, workspace = self.preparer.analysis, self.plain(model)
        names = analysis.fitted(method)
        network = model.network if isinstance(model, DiscriminantModel) else None
        assert workspace.binning
        for channel in workspace.binning.channels.values():
            for name in () if network else channel.edges.keys() - analysis.observables.keys():
                raise InputError(
                    f"its bins are in {name}, which it learns, so variations cannot be filled "
                    f"into them; make {names[0]} and the other profiled systematics external"
                )
        processes_at = partial(self._processes_at, workspace.binning.channels, network)
        processes = processes_at(analysis.parameter.reference, names)
        nuisances = nuisances_of(processes.uncertainties(names, method), processes.nominal)
        free, varied = free_among(nuisances), with_nuisances(workspace.specification(), nuisances)
        varied, nuisances = with_clean_shifts(varied, nuisances)
        others = other_values(analysis.parameter.reference, self.samples.generated)
        growths = growths_of(self.preparer, method, others, processes_at, SIGNAL, signal_at(varied))
        varied = with_free(with_growths(varied, growths), free)
        check_free(varied, free)
        varied, share = with_variation_noise(varied, nuisances)
        return Workspace.of(varied, workspace.measurements[0]), nuisances, share

    def _processes_at(
        self,
        binnings: Mapping[str, ChannelBinning],
        network: Perceptron | None,
        value: float,
        systematics: Sequence[str],
    ) -> Processes:
        preparer, yields = self.preparer.at(value), self.samples.yields(value)
        analysis, filler = (
            preparer.analysis,
            Filler(preparer, binnings, "training", network=network),
        )
        filled = filler.fill(systematics, every_value=False)
        factors = {s: filled.factors_to(central_key(analysis, s), yields[s]) for s in yields}
        return Processes(analysis, filled, signal_and_background(analysis, factors), False)


def _expected_error(model: Likelihood) -> float:
    fits = fit_batch(model, model.asimov(model.parameters.start), errors="hessian")
    return float(fits.errors[0, model.parameters.poi_index])

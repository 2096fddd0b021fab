"""What building gives, whichever kind of method it is for."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import TypeAlias

from topstat.analysis.config.schema import Analysis
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.histograms.nuisances import Nuisance
from topstat.methods.discriminant.model import DiscriminantModel
from topstat.methods.morphing_test import MorphingTest
from topstat.model.base import Likelihood
from topstat.plotting.sections import Section
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.subsample import ASSIGNED

Saved: TypeAlias = Mixture | DiscriminantModel | Workspace


@dataclass(frozen=True, eq=False)
class Built:
    """A method's likelihood, the data as it takes them, and what is written and shown of it.

    `replica` builds it again from a numbered bootstrap replica of the simulation.
    """

    model: Likelihood
    dataset: Sized | None
    files: Mapping[str, Saved]
    exhibits: Sequence[Section]
    nuisances: Sequence[Nuisance]
    replica: Callable[[int], Likelihood]
    morphing: MorphingTest | None = None


def for_prepared_events(analysis: Analysis, workspace: Workspace) -> HistogramModel:
    """Prepared events know their subsample, and may have lost the columns that chose it."""
    assert workspace.binning
    channels = {
        name: replace(workspace.binning.channels[name], cut=f"{ASSIGNED} == {index}")
        for index, name in enumerate(analysis.subsamples)
    }
    return replace(workspace, binning=replace(workspace.binning, channels=channels)).model()

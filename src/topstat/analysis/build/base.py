"""What the pipeline needs of an analysis's samples, whether it holds their events or their bins."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import TypeAlias

from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.tables import Input
from topstat.analysis.samples.cache import Record
from topstat.analysis.samples.files import Source as File
from topstat.analysis.samples.preparer import Prepared, Preparer
from topstat.analysis.samples.ranges import Cutflow, check_data_range
from topstat.analysis.samples.selection import select
from topstat.ensembles.pool import Pool
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import Source
from topstat.ensembles.template_noise import TemplateNoise
from topstat.events.fingerprints import Fingerprints
from topstat.events.formats import open_events
from topstat.events.repeated_rows import check_rows
from topstat.events.table import Events
from topstat.formats.pyhf.workspace import Workspace
from topstat.histograms.noise import Noise
from topstat.histograms.nuisances import Nuisance
from topstat.methods.base import Method
from topstat.methods.discriminant.model import DiscriminantModel
from topstat.model.base import Likelihood
from topstat.plotting.sections import Section
from topstat.plotting.tables import Table
from topstat.unbinned.mixture import Mixture

Saved: TypeAlias = Mixture | DiscriminantModel | Workspace


@dataclass(frozen=True, eq=False)
class Trained:
    """A method's likelihood, with what tests it and what is written and shown of it.

    `calibrate` is False where the toys come from the model itself. `owners` gives the file's
    systematic for each external shift that is only a piece of one. `seconds` is the training's
    time. With toys of events, `pool` is the reference's, and `replica` trains a numbered
    bootstrap replica.
    """

    model: Likelihood
    sources: Sequence[Source]
    systematics: Sequence[Systematic]
    dataset: Sized | None
    files: Mapping[str, Saved]
    sections: Sequence[Section]
    calibrate: bool = True
    nuisances: Sequence[Nuisance] = ()
    owners: Mapping[str, str] = field(default_factory=dict)
    noises: Mapping[str, Noise] = field(default_factory=dict)
    template_noise: TemplateNoise | None = None
    tables: Sequence[Table] = ()
    seconds: float = 0.0
    pool: Pool | None = None
    replica: Callable[[int], Likelihood] | None = None
    trained_on: Sequence[Fingerprints] = ()


class Study(ABC):
    """An analysis's samples, ready for its methods. `data` holds any selected events.

    If it is `blind`, the data enter each `Trained.dataset` and nothing else.
    """

    data: Events | None = None
    blind: bool = False

    def check(self) -> None:
        """Refuse now whatever `train` would refuse, if that is quick to find."""
        return

    @abstractmethod
    def train(self, name: str, method: Method) -> Trained:
        """One method's likelihood."""

    @abstractmethod
    def selection(self) -> list[Table]:
        """The cutflow and the yields."""


def data_input(analysis: Analysis) -> Input:
    """The real data's files, and how they are read."""
    spec = analysis.data
    assert spec is not None
    layout = spec.layout or analysis.samples[analysis.signal].layout
    return Input(
        files={None: spec.files or []}, layout=layout, cut=spec.cut, histogram=spec.histogram
    )


def prepare_data(preparer: Preparer, simulated: Sequence[Cutflow]) -> Prepared:
    """The real data's events, after every cut. `simulated` are the samples' cutflows."""
    spec = data_input(preparer.analysis)
    prepared = select(preparer, spec)
    # Subsamples' cuts may keep apart the events that their files share.
    apart = any(part.cut for part in preparer.analysis.subsamples.values())
    together = defaultdict(list)
    for source in prepared.rows:
        together[apart and source.key].append(source)
    for sources in together.values():
        _check_rows(preparer, spec, sources)
    check_data_range(preparer.analysis, prepared.cutflow, simulated)
    prepared.check_survivors()
    return prepared


def _check_rows(preparer: Preparer, spec: Input, sources: Sequence[File]) -> None:
    """The cache remembers files that have passed."""
    layout, needed = preparer.layout(spec), preparer.needed(spec)
    names = [source.name for source in sources]

    def passed() -> Record:
        with open_events(names[0]) as file:
            converted = layout.needs(set(file.branches)) if layout else set()
        check_rows(names, needed | converted)
        preparer.inputs.check_unchanged(names)
        return {}

    others = preparer.cache.enabled and list(map(preparer.inputs.identity, sources))
    preparer.cached("distinct rows", sources[0], (layout, needed, others), passed)

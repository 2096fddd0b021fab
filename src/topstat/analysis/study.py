"""What the pipeline needs of an analysis's samples, whether it holds their events or their bins."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from topstat.analysis.preparation import Prepared, Preparer
from topstat.analysis.schema import Analysis, Input
from topstat.ensembles.pool import Pool
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import Source
from topstat.ensembles.template_noise import TemplateNoise
from topstat.errors import InputError
from topstat.events.table import Events
from topstat.likelihood.base import Likelihood
from topstat.methods.base import Method
from topstat.plotting.sections import Section
from topstat.plotting.tables import Table
from topstat.storage.files import AnyPath
from topstat.templates.noise import Noise
from topstat.templates.nuisances import Nuisance


class Saved(Protocol):
    """A model or a workspace."""

    def save(self, path: AnyPath) -> None:
        """Write it."""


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
    warning: str = ""
    seconds: float = 0.0
    pool: Pool | None = None
    replica: Callable[[int], Likelihood] | None = None


class Study(ABC):
    """An analysis's samples, ready for its methods. `data` holds any selected events."""

    data: Events | None = None

    @abstractmethod
    def train(self, name: str, method: Method) -> Trained:
        """One method's likelihood."""

    @abstractmethod
    def selection(self) -> list[Table]:
        """The cutflow and the yields."""


def draws_bins(analysis: Analysis, methods: Sequence[str]) -> bool:
    """Whether samples are kept as histograms and toys drawn bin by bin, or else as events."""
    plan = analysis.ensemble
    keys = {f"the method {name}": name != "template" for name in methods}
    keys["ensemble.draw"] = plan.draw == "events"
    keys["in_situ"] = analysis.in_situ is not None
    keys["ensemble.counts"] = plan.counts not in (None, "poisson")
    keys["ensemble.luminosities"] = bool(plan.luminosities)
    keys["ensemble.bootstrap"] = bool(plan.bootstrap)
    for name, part in analysis.subsamples.items():
        keys[f"subsamples.{name}.events"] = part.events is not None
        keys[f"subsamples.{name}.background_fraction"] = part.background_fraction is not None
    keys |= {f"samples.{name}.share": bool(s.share) for name, s in analysis.samples.items()}
    for_events = next((key for key, is_set in keys.items() if is_set), None)
    if for_events and (for_bins := analysis.key_needing_bins()):
        raise InputError(
            f"{for_events} needs toys drawn from events, and {for_bins} needs them drawn in "
            "bins, with yields from the weights; remove one of the two"
        )
    return for_events is None


def prepare_data(preparer: Preparer) -> Prepared:
    """The real data's events, after every cut."""
    analysis, spec = preparer.analysis, preparer.analysis.data
    assert spec is not None
    layout = spec.layout or analysis.samples[analysis.signal].layout
    source = Input(files={None: spec.files or []}, layout=layout, cut=spec.cut)
    prepared = preparer.prepare(preparer.read(source), source)
    prepared.check_survivors()
    if np.any(prepared.events.weights != 1):
        raise InputError("its events have weights, but data count once each; remove them")
    return prepared

"""What building gives, whichever kind of method it is for."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import TypeAlias

from topstat.analysis.config.schema import Analysis
from topstat.formats.pyhf.names import VARIATION_NOISE
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.histograms.nuisances import Nuisance
from topstat.histograms.terms.response import Response
from topstat.methods.channels import ChannelMap
from topstat.methods.discriminant.model import DiscriminantModel
from topstat.methods.morphing_test import MorphingTest
from topstat.model.base import Likelihood
from topstat.model.binned.specification import Specification
from topstat.plotting.sections import Section
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.subsample import ASSIGNED

Saved: TypeAlias = Mixture | DiscriminantModel | HistogramModel | Workspace


@dataclass(frozen=True, eq=False)
class Built:
    """A method's likelihood, the data as it takes them, and what is written and shown of it.

    `replica` builds it again from a numbered bootstrap replica of the simulation.
    `noise_share` of the information on the POI was its variations' noise, and is taken out.
    An unfolding has a `response`. `remarks` say what its files lack.
    """

    model: Likelihood
    dataset: Sized | None
    files: Mapping[str, Saved]
    exhibits: Sequence[Section]
    nuisances: Sequence[Nuisance]
    replica: Callable[[int], Likelihood]
    morphing: MorphingTest | None = None
    noise_share: float = 0.0
    response: Response | None = None
    remarks: Sequence[str] = ()

    @property
    def profiled(self) -> dict[str, list[str]]:
        """The parameters of each systematic, or each independent piece of one, that has any."""
        found = defaultdict[str, list[str]](list)
        for each in filter(lambda each: each.effects or each.residuals, self.nuisances):
            found[each.piece].append(each.name)
        terms = self.model.subsamples[0].tilts if isinstance(self.model, Mixture) else ()
        for term in (t for t in terms if t.power == 1 and t.parameter != VARIATION_NOISE):
            found[term.systematic].append(term.parameter)
        return {n: own for n, own in found.items() if n not in self.model.parameters.pois}

    def parameters_of(self, systematic: str) -> list[str]:
        """Those that stand for it, and for the noise of its simulation."""
        own = self.profiled.get(systematic, [])
        return own + [VARIATION_NOISE] * bool(
            own and VARIATION_NOISE in self.model.parameters.names
        )


def for_prepared_events(
    analysis: Analysis, source: Specification, owners: ChannelMap | None = None
) -> HistogramModel:
    """Prepared events know their subsample, and may have lost the columns that chose it."""
    cuts = {
        channel: f"{ASSIGNED} == {index}"
        for index, name in enumerate(analysis.subsamples)
        for channel in (owners or ChannelMap()).of(name)
    }
    channels = [
        replace(c, binning=c.binning and replace(c.binning, cut=cuts[c.name]))
        for c in source.channels
    ]
    return HistogramModel(replace(source, channels=channels))

"""Reading a saved mixture."""

from collections.abc import Mapping
from typing import Any

from topstat.likelihood.unbinned.mixture import Mixture
from topstat.likelihood.unbinned.stored import Readers, StoredMixture
from topstat.methods.full_event.ratio import EventRatio
from topstat.methods.gauss_gamma.template import GaussGamma
from topstat.methods.gluon.fraction import GluonBlend
from topstat.methods.in_situ.tilted import Tilted
from topstat.methods.multiclass.outputs import ClassRatios
from topstat.methods.ratios import Ratio
from topstat.methods.surface.neural import NeuralSurface

DENSITIES: Readers = {
    kind.__name__: kind.from_dict
    for kind in (NeuralSurface, Ratio, EventRatio, Tilted, GluonBlend, GaussGamma, ClassRatios)
}


def read_mixture(content: Mapping[str, Any]) -> Mixture:
    """The mixture that `Mixture.save` wrote."""
    stored = StoredMixture.read(content)
    mixture = Mixture.of(stored.build_subsamples(DENSITIES), stored.priors)
    return mixture.with_parameters(stored.restore(mixture.parameters))

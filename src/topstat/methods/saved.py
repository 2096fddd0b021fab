"""Reading a saved mixture."""

from collections.abc import Collection, Mapping
from typing import Any

from topstat._support.errors import InputError, unknown_name
from topstat.methods.gauss_gamma.template import GaussGamma
from topstat.methods.in_situ.tilted import Tilted
from topstat.methods.multiclass.outputs import ClassRatios
from topstat.methods.ratios import Ratio
from topstat.methods.surface.neural import NeuralSurface
from topstat.top.methods.full_event.ratio import EventRatio
from topstat.top.methods.gluon.fraction import GluonBlend
from topstat.top.methods.matrix_element.densities import BackgroundDensity, SignalDensity
from topstat.top.methods.matrix_element.ratio import MatrixElementRatio
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.stored import Readers, StoredMixture

DENSITIES: Readers = {
    kind.__name__: kind.from_dict
    for kind in (NeuralSurface, Ratio, EventRatio, Tilted, GluonBlend, GaussGamma, ClassRatios)
} | {
    kind.__name__: kind.from_dict for kind in (SignalDensity, BackgroundDensity, MatrixElementRatio)
}


def read_mixture(content: Mapping[str, Any], dropped: Collection[str] = ()) -> Mixture:
    """The mixture that `Mixture.save` wrote, without the `dropped` subsamples."""
    stored = StoredMixture.read(content)
    subsamples = stored.build_subsamples(DENSITIES)
    names = [subsample.name for subsample in subsamples]
    if unknown := sorted(set(dropped) - set(names)):
        raise unknown_name("channel", unknown[0], names)
    if not (kept := [subsample for subsample in subsamples if subsample.name not in dropped]):
        raise InputError("dropping every channel leaves nothing to fit")
    mixture = Mixture.of(kept, stored.priors)
    return mixture.with_parameters(stored.restore(mixture.parameters))

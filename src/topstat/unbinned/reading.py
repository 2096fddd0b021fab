"""Reading a saved mixture."""

from collections.abc import Collection, Mapping
from typing import Any

from topstat._support.errors import InputError, unknown_name
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.stored import StoredMixture


def read_mixture(content: Mapping[str, Any], dropped: Collection[str] = ()) -> Mixture:
    """The mixture that `Mixture.save` wrote, without the `dropped` subsamples."""
    stored = StoredMixture.read(content)
    subsamples = stored.build_subsamples()
    names = [subsample.name for subsample in subsamples]
    if unknown := sorted(set(dropped) - set(names)):
        raise unknown_name("channel", unknown[0], names)
    if not (kept := [subsample for subsample in subsamples if subsample.name not in dropped]):
        raise InputError("dropping every channel leaves nothing to fit")
    mixture = Mixture.of(kept, stored.priors)
    return mixture.with_parameters(stored.restore(mixture.parameters))

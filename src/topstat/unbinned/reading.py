"""Reading a saved mixture."""

from collections.abc import Collection, Mapping
from typing import Any

from topstat.model.binned.specification import check_dropped
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.stored import StoredMixture


def read_mixture(content: Mapping[str, Any], dropped: Collection[str] = ()) -> Mixture:
    """The mixture that `Mixture.save` wrote, without the `dropped` subsamples."""
    stored = StoredMixture.read(content)
    subsamples = stored.build_subsamples()
    check_dropped(dropped, [subsample.name for subsample in subsamples])
    kept = [subsample for subsample in subsamples if subsample.name not in dropped]
    mixture = Mixture.of(kept, stored.priors)
    return mixture.with_parameters(stored.restore(mixture.parameters))

"""What stands for the data of a file that has none."""

from dataclasses import replace

import numpy as np

from topstat.model.binned.model import BinnedModel
from topstat.model.binned.specification import Specification


def with_asimov_data(source: Specification) -> Specification:
    """With its own expectation as the observations."""
    model = BinnedModel(source)
    own, centres = model.parameters, model.prefit()[0]
    # A constraint that is centred elsewhere than the start would pull the fit away from it.
    values = np.where(own.constrained & ~own.fixed, centres.clip(own.lower, own.upper), own.start)
    counts = model.asimov(values)[0, : model.bins]
    return replace(source.with_observations(counts), asimov="Asimov data at the starting values")

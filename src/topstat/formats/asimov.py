"""What stands for the data of a file that has none."""

from dataclasses import replace

from topstat.model.binned.model import BinnedModel
from topstat.model.binned.specification import Specification


def with_asimov_data(source: Specification) -> Specification:
    """With its own expectation as the observations."""
    model = BinnedModel(source)
    counts = model.asimov(model.parameters.start)[0, : model.bins]
    return replace(source.with_observations(counts), asimov="Asimov data at the starting values")

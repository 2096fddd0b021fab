import numpy as np
import pytest
from workspace_examples import counting_spec

from topstat import Workspace
from topstat.ensembles.asimov import asimov_fits
from topstat.ensembles.counts import ExpectedCounts
from topstat.ensembles.toys import Point
from topstat.fitting.template_noise import TemplateNoise


def test_noise_that_the_counts_share_with_the_templates_cancels():
    """The counts are one more unit of the signal's own template, with that template's noise."""
    model = Workspace(counting_spec([0], [100], [100])).model()
    spread = {"region": np.array([[3.0], [4.0]])}
    errors = [
        asimov_fits([Point(model, ExpectedCounts({"region": [300.0]}, {}, spread, noise))])[0][
            1
        ].error
        for noise in (None, TemplateNoise.of(model, {"mu": spread}))
    ]
    assert errors == pytest.approx([5 / 100, 0], abs=1e-4)

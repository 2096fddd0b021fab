from types import SimpleNamespace

import numpy as np
import pytest

from topstat.ensembles.calibration import fit_line
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.pool_errors import Effects


@pytest.mark.parametrize(("wiggle", "misfit"), [(0.01, 0), (0.5, 0.5)])
def test_medians_that_miss_the_line_add_to_its_error(wiggle, misfit):
    truths = np.arange(160.0, 200)
    points = [
        SimpleNamespace(truth=x, median=Estimate(x + wiggle * (-1) ** x, 0.02)) for x in truths
    ]
    line, _ = fit_line(points, [Effects()] * len(points), 180)
    assert line.error_at(180) == pytest.approx(np.hypot(0.02 / np.sqrt(40), misfit), rel=0.05)

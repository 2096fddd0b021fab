import numpy as np
import pytest

from topstat.methods.surface.table import LogTable


def test_a_density_that_falls_steeply_between_grid_points_is_integrated():
    grid, slopes = np.linspace(0, 1, 4), np.array([1.0, 60.0])
    table = LogTable([grid], -np.outer(grid, slopes))
    # One four-point rule in each interval would miss an eighth of the steeper one.
    assert table.integrals([grid[[0, -1]]])[0] == pytest.approx(-np.expm1(-slopes) / slopes, 2e-4)

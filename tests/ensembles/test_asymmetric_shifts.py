import pytest

from topstat.ensembles.estimates import Estimate
from topstat.ensembles.shifts import Shift, sides_in_quadrature


@pytest.mark.parametrize(
    ("shift", "sides"),
    [
        (Shift(2, 0.1, up=Estimate(3, 0.1), down=Estimate(-1, 0.1)), (3, 1)),
        (Shift(-3, 0.1, up=Estimate(-3, 0.1), down=Estimate(-1, 0.1)), (0, 3)),
        (Shift(2, 1, up=Estimate(3, 1), down=Estimate(-1, 1)), (2, 2)),
        (Shift(-2, 0.1, up=Estimate(-2, 0.1)), (2, 2)),
    ],
)
def test_sides_differ_only_where_two_clearly_do(shift, sides):
    assert shift.sides == sides
    assert sides_in_quadrature([shift] * 4) == pytest.approx([2 * side for side in sides])

"""The bins' expected counts at many sets of parameter values."""

from topstat._jit.compiled import entry_point
from topstat._jit.lanes import store
from topstat._support.arrays import Floats
from topstat.model.binned.rates import block_rate, set_point
from topstat.model.binned.state import BinnedKernel


@entry_point("model")
def fill_many_rates(model: BinnedKernel, points: Floats, rates: Floats) -> None:
    """Write `rates[point, block, lane]`."""
    for row in range(len(points)):
        set_point(model, points[row])
        for block in range(len(model.point.rate)):
            store(rates, (row, block), block_rate(model, block))

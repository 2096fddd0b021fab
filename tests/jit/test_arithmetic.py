import numpy as np
import pytest

from topstat._jit.compiled import entry_point, is_finite


@entry_point()
def has_finite_sum(values):
    return is_finite(values[0] + values[1])


@pytest.mark.parametrize("value", [1.0, np.nan, np.inf, -np.inf])
def test_a_sum_that_is_not_finite_is_noticed(value):
    assert has_finite_sum(np.array([value, 1.0])) == np.isfinite(value)

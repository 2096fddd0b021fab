"""The fitted values of toys with few events, which lie on or near evenly spaced steps.

Their median jumps from step to step: it can miss the truth by half a step, and not move at all
under a systematic variation. Spreading each value evenly over its step makes it continuous.
"""

import math

import numpy as np

from topstat._support.arrays import Bools, Floats

# The values are histogrammed around their middle, in units of the fit's error.
_BINS_IN_AN_ERROR = 128
_BINS = 4096
_PADDING = 4
_SHORTEST_STEP = 1 / 32
# With no events, the error is half a step. Clusters farther apart are different minima.
_LONGEST_STEP = 2.5
# A peak of the spectrum must clear this many times its noise, and be large enough to matter.
_CLEARANCE = 3.5
_FAINTEST = 0.05
_GOLDEN = (math.sqrt(5) - 1) / 2


def step_of(values: Floats, on_bound: Bools, error: float) -> float | None:
    """What one more event adds to the fitted value, or None if the values are continuous.

    It is the period of the first peak of their Fourier spectrum.
    """
    values = values[np.isfinite(values) & ~on_bound]
    if len(values) < 2 or not 0 < error < math.inf:
        return None
    reach, middle = error * _BINS / _BINS_IN_AN_ERROR / 2, float(np.median(values))
    counts = np.histogram(values, _BINS, (middle - reach, middle + reach))[0]
    periods_in_range = _PADDING * _BINS / _BINS_IN_AN_ERROR
    spectrum = np.abs(np.fft.rfft(counts, _PADDING * _BINS)) / len(values)
    spectrum = spectrum[: int(periods_in_range / _SHORTEST_STEP)]
    rises = spectrum - np.minimum.accumulate(spectrum)
    (clear,) = np.nonzero(rises > max(_CLEARANCE / math.sqrt(len(values)), _FAINTEST))
    if not len(clear):
        return None
    # The peak's flank starts past half of its frequency, so this stops short of its overtone.
    peak = clear[0] + spectrum[clear[0] : 2 * clear[0]].argmax()
    step = float(periods_in_range / peak)
    return step * error if step <= _LONGEST_STEP else None


def spread_over(step: float | None, values: Floats, on_bound: Bools) -> Floats:
    """The values, each moved within its step. Toy k moves alike in every paired ensemble."""
    if step is None or not np.isfinite(values).any():
        return values
    moved = values + ~on_bound * step * (np.arange(len(values)) * _GOLDEN % 1 - 0.5)
    ends = np.nanmin(values), np.nanmax(values)
    low, high = (end if on_bound[values == end].any() else None for end in ends)
    return np.clip(moved, -math.inf if low is None else low, high)

"""How a systematic's shift of a morphed sample grows with the morph's parameter."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from topstat._support.arrays import Floats
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.noise import without_noise

# At a value of the parameter: by channel, the signal's yields and their slopes.
SignalAt: TypeAlias = Callable[[float], Mapping[str, tuple[Floats, Floats]]]


def of_morph(morph: Morph) -> SignalAt:
    """Its yields, and their slopes by its first parameter."""

    def at(value: float) -> dict[str, tuple[Floats, Floats]]:
        slopes = morph.slopes(value)
        return {c: (each.values, slopes[c][0]) for c, each in morph.at(value).items()}

    return at


def growth_of(signal_at: SignalAt, changes: Mapping[float, Mapping[str, Floats]]) -> float:
    """From its relative changes by generated value and channel: a row, and then its spread."""
    values = np.array(list(changes))
    weights = (values - values.mean()) / (len(values) * values.var())
    slope, *spread = weights @ [_shift(signal_at(value), own) for value, own in changes.items()]
    return without_noise(float(slope), float(np.linalg.norm(spread)))


def _shift(signal: Mapping[str, tuple[Floats, Floats]], changes: Mapping[str, Floats]) -> Floats:
    """That of the parameter, to first order, in a fit to the shapes alone."""
    moved, information = np.zeros(1), 0.0
    for channel, (contents, slope) in signal.items():
        yields = contents.clip(0)
        slope = slope - yields * slope.sum() / (yields.sum() or 1.0)
        slope *= yields > 0
        information += slope @ np.divide(slope, yields, out=0 * slope, where=yields > 0)
        moved = moved + changes[channel] @ slope
    return moved / (information or 1.0)

"""How well an output separates two weighted samples."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from topstat._support.arrays import Floats
from topstat._support.storage.files import LARGEST_NUMBER
from topstat._support.storage.settings import Settings

OUTPUT_EDGES = np.linspace(0, 1, 21)
# Every fit does a little better on its own events. A smaller excess than this costs nothing.
_HARMLESS_EXCESS = 0.005
_SIGMAS = 3

# Negative weights can take a share outside 0 to 1.
_Share = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
_Error = Annotated[float, Field(ge=0, le=LARGEST_NUMBER)]
_BINS = len(OUTPUT_EDGES) - 1
_Shares = Annotated[list[_Share], Field(min_length=_BINS, max_length=_BINS)]


class Scores(NamedTuple):
    """A sample's outputs, and its weights as shares of their sum."""

    values: Floats
    shares: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> Self:
        """From weights of any scale."""
        return cls(values, weights / weights.sum())

    def share_below(self, values: Floats) -> Floats:
        """The share of the sample below each value, with ties counted as half."""
        order = np.argsort(self.values)
        sums, ordered = (
            np.cumulative_sum(self.shares[order], include_initial=True),
            self.values[order],
        )
        under, up_to = (np.searchsorted(ordered, values, side) for side in ("left", "right"))
        return (sums[under] + sums[up_to]) / 2

    def spread(self, values: Floats) -> float:
        """The variance of the weighted mean of `values`, which has one for each event."""
        return float(np.sum((self.shares * (values - self.shares @ values)) ** 2))


def roc_area(signal: Scores, background: Scores) -> tuple[float, float]:
    """The chance that a signal event scores above a background event, and its error."""
    beaten, beating = background.share_below(signal.values), signal.share_below(background.values)
    variance = signal.spread(beaten) + background.spread(beating)
    return float(signal.shares @ beaten), variance**0.5


def squared_error(signal: Scores, background: Scores) -> tuple[float, float]:
    """χ² = ⟨(output − target)²⟩ for classes of equal size, and its error."""
    return _class_mean(signal, background, (1 - signal.values) ** 2, background.values**2)


def squared_error_change(
    scores: tuple[Scores, Scores], others: tuple[Scores, Scores]
) -> tuple[float, float]:
    """The difference of χ² between two outputs for the same signal and background events."""
    (signal, background), (other_signal, other_background) = scores, others
    misses = (1 - signal.values) ** 2 - (1 - other_signal.values) ** 2
    return _class_mean(
        signal, background, misses, background.values**2 - other_background.values**2
    )


def _class_mean(
    signal: Scores, background: Scores, misses: Floats, false_alarms: Floats
) -> tuple[float, float]:
    variance = signal.spread(misses) + background.spread(false_alarms)
    return float(signal.shares @ misses + background.shares @ false_alarms) / 2, variance**0.5 / 2


class Separation(Settings):
    """The ROC area and χ², each with its error, and both classes' shares in `OUTPUT_EDGES`."""

    area: tuple[_Share, _Error]
    chi2: tuple[_Share, _Error]
    signal: _Shares
    background: _Shares

    @classmethod
    def of(cls, signal: Scores, background: Scores) -> Self:
        """Measure it."""
        shares = [
            np.histogram(each.values, OUTPUT_EDGES, weights=each.shares)[0].tolist()
            for each in (signal, background)
        ]
        area, chi2 = roc_area(signal, background), squared_error(signal, background)
        return cls(area=area, chi2=chi2, signal=shares[0], background=shares[1])


class Overtraining(Settings):
    """The same events, scored by networks that `trained` on them and by those that did not."""

    trained: Separation
    held_out: Separation

    @property
    def overtrained(self) -> bool:
        """Whether the ROC area is clearly larger on training events.

        That costs separation. It biases nothing, since only held-out scores are ever used.
        """
        area, error = self.held_out.area
        return self.trained.area[0] - area > max(_SIGMAS * error, _HARMLESS_EXCESS)

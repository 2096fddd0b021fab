"""The error of a shift that carries the signal far from where its responses were learned.

The density and the responses' means follow the noise of each generated value's sample. So the fit's
answer to a shift bends by chance, and two sides show that bend only near the reference.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from topstat.methods.nuisances.scores import Scores
from topstat.unbinned.continued import Continued

# In units of a term: how far out the data may well put a free one.
FAR = 3.0


class CurvatureNoise(NamedTuple):
    """The bend's error at `half_range` from the reference, as a `share` of the data's error.

    It goes as the square of the distance, for shifts up to the `longest`.
    """

    share: float
    half_range: float
    longest: float

    @classmethod
    def of(cls, scores: Scores, values: Sequence[float]) -> Self:
        """For these generated values, each with as many signal events as the reference.

        Of three samples with one error each, the outer two's mean less the middle one has √1.5.
        """
        nominal, half_range = scores.nominal, (max(values) - min(values)) / 2
        weights = nominal.expected[nominal.processes(scores.model) == 0]
        data_per_simulated = weights @ weights / weights.sum()
        # If one line stands for the density, only the means bend, and only inside the range.
        signal = scores.model.subsamples[0].signal
        is_straight = isinstance(signal, Continued) and signal.chord == 1
        longest = half_range / FAR if is_straight else half_range
        return cls(math.sqrt(1.5 * data_per_simulated * 3 / len(values)), half_range, longest)

    def doubt(self, shift: float, error: float) -> float:
        """That of the square of a term with this shift, in a fit with this statistical error."""
        return self.share * error * (min(abs(shift), self.longest) / self.half_range) ** 2

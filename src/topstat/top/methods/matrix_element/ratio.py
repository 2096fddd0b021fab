"""One subsample's calibrated ratio of signal to background, and its form in a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.storage.settings import Settings
from topstat.events.table import Events
from topstat.learn.calibration import Correction
from topstat.methods.ratios import peak_summaries
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.methods.matrix_element.background import BackgroundProbability
from topstat.top.methods.matrix_element.blend import BLURS, POWERS, TERMS, TRAITS, Blend, Evidence
from topstat.top.methods.matrix_element.densities import SignalDensity
from topstat.top.methods.matrix_element.sensitivity import Sensitivity
from topstat.unbinned.density import Axis, Density
from topstat.unbinned.responses import smooth_bumps


def evidence_of(
    events: LeptonAndJets, signal: SignalDensity, background: BackgroundProbability
) -> Evidence:
    """What the two probabilities say of each event."""
    further = np.hypot(*events.further.T)
    return Evidence.of(signal.axes[0], signal.at(events), background(events), further)


class _Saved(Settings):
    signal: dict[str, Any]
    background: dict[str, Any]
    exponents: list[float]
    quadratics: list[float]
    power: float
    offsets: list[float]
    has_slopes: bool = False


@dataclass(frozen=True, eq=False)
class MatrixElementRatio(Density):
    """ln p(event | m)/p(event | background), from Ps and Pb, blended and corrected.

    If it `has_slopes`, responses are learned from those by the W mass, F0 and the jet scale too.
    """

    signal: SignalDensity
    background: BackgroundProbability
    blend: Blend
    correction: Correction
    has_slopes: bool = False

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.signal.axes

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {}

    def log_density(self, events: Events) -> Floats:
        evidence = evidence_of(LeptonAndJets.of(events), self.signal, self.background)
        return self.correction(self.blend(evidence))

    def features(self, events: Events) -> Floats:
        """Bumps in the curve's two summaries, and the slopes."""
        if not self.has_slopes:
            return super().features(events)
        (axis,), logs = self.axes, self.log_density(events)
        place, prominence = peak_summaries(logs, axis).values()
        places = [(place - axis.low) / (axis.high - axis.low), prominence]
        own = Sensitivity(self.signal.model, axis.reference)
        bumps = smooth_bumps([2 * each - 1 for each in places])
        return np.hstack([bumps, own.features(LeptonAndJets.of(events), logs)])

    def check_data(self, events: Events) -> None:
        self.signal.check_data(events)

    def to_dict(self) -> dict[str, Any]:
        return {
            "signal": self.signal.to_dict(),
            "background": self.background.to_dict(),
            "exponents": self.blend.exponents.ravel().tolist(),
            "quadratics": self.blend.quadratics.ravel().tolist(),
            "power": self.correction.power,
            "offsets": self.correction.offsets.tolist(),
        } | ({"has_slopes": True} if self.has_slopes else {})

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _Saved.from_dict(content)
        signal = SignalDensity.from_dict(saved.signal)
        sizes = (len(saved.exponents), len(saved.quadratics), len(saved.offsets))
        if sizes != (TERMS * BLURS, TERMS * (TRAITS + 1) * POWERS, *signal.grid.shape):
            raise InputError("the calibration does not match its grid; train and save it again")
        blend = Blend(
            np.reshape(saved.exponents, (TERMS, -1)),
            np.reshape(saved.quadratics, (TERMS, -1, POWERS)),
        )
        background = BackgroundProbability.from_dict(saved.background)
        correction = Correction(saved.power, np.array(saved.offsets))
        return cls(signal, background, blend, correction, saved.has_slopes)

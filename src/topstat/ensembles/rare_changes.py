"""The noise of a shift between paired toys, worked out from their sources.

A slight variation changes few toys, or none of a small ensemble, and their own scatter then shows
too little noise. But the sources say how often a toy gains, loses or changes an event, and how far
that moves its fit.

The median of N toys of width σ lies in a gap of about g = √(2π) σ/N. Moving every toy by a random
±u moves it with the variance u²/2 while the toys keep their order, and with 0.8 g u once they
cross it. Changes that come at a small rate λ per toy give λ times as much.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat.ensembles.sources import ExpectedRows, Supply
from topstat.fitting.batch import fit_batch
from topstat.model.base import Likelihood

# In σ. A larger move takes a toy across the median no more often.
_LARGEST_MOVE = 1.25
# Expected counts that differ by less than this share are equal but for rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class RowSensitivity:
    """How often a toy holds each event or bin, and how far one more copy `moves` its fitted POI."""

    keys: Ints
    expected: Floats
    moves: Floats
    error: float

    @classmethod
    def of(cls, model: Likelihood, supply: Supply, poi: int) -> Self | None:
        """From the ends of the POI's interval in the Asimov data; None if that fit fails."""
        asimov = supply.asimov()
        fits = fit_batch(model, asimov, start=supply.truth, only=model.parameters.names[poi])
        if not fits.valid[0]:
            return None
        rows = supply.rows() if supply.rows else _rows_of(model, asimov)
        lower, best, upper = fits.lower[0], fits.values[0, poi], fits.upper[0]
        error = float(max(best - lower, upper - best) if fits.cut.any() else (upper - lower) / 2)
        # Halfway to the ends, since at an end itself a rate may be zero.
        halfway = (fits.ends[0] + fits.values[0]) / 2
        below, above = (model.log_rates(rows.encoded, values) for values in halfway)
        with np.errstate(invalid="ignore"):
            moves = np.nan_to_num(
                2 * error**2 * (above - below) / (upper - lower), posinf=0, neginf=0
            )
        if inflation := supply.inflation(model):
            error *= math.sqrt(inflation.variances[poi])
        return cls(rows.keys, rows.expected, moves, error)

    def changes_to(self, other: Self) -> tuple[Floats, Floats]:
        """Each way in which a toy of `other` can differ from its pair: its rate, and its move."""
        _, own, theirs = np.intersect1d(self.keys, other.keys, return_indices=True)
        shared = np.minimum(self.expected[own], other.expected[theirs])
        lost, gained = self.expected.copy(), other.expected.copy()
        lost[own] -= shared
        gained[theirs] -= shared
        for rates, side in ((lost, self), (gained, other)):
            rates[rates <= _ROUNDING * side.expected] = 0.0
        before, change = self.moves[own], other.moves[theirs] - self.moves[own]
        # What goes in step with a toy's own value, as under a change of scale, keeps their order.
        change -= before * (shared @ (before * change)) / (shared @ before**2 or 1.0)
        moves = change, self.moves, other.moves
        return np.concatenate([shared.clip(0), lost.clip(0), gained.clip(0)]), np.concatenate(moves)

    def noise_against(self, other: Self, toys: int) -> float:
        """The scatter of the difference between the medians of so many paired toys."""
        rates, moves = self.changes_to(other)
        gap = median_gap(self.error, toys)

        def variance(move: Floats) -> Floats:
            move = np.minimum(np.abs(move), _LARGEST_MOVE * self.error)
            return move**2 / (2 + move / (0.8 * gap))

        # Where a toy has many changes they partly cancel, and act as one.
        together = float(variance(np.sqrt(rates @ moves**2)))
        return math.sqrt(min(float(rates @ variance(moves)), together))


def median_gap(width: float, toys: int) -> float:
    """The mean distance between neighbours at the median of Gaussian toys."""
    return math.sqrt(2 * math.pi) * width / toys


def _rows_of(model: Likelihood, asimov: object) -> ExpectedRows:
    """The bins or lattice points of Asimov data."""
    rows = model.weighted_rows(model.with_mean_weight(asimov, 1.0))
    assert rows
    return ExpectedRows(rows.encoded, rows.weights, np.arange(len(rows.weights)))

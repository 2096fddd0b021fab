"""Horizontal morphing: a channel's total, times its moving density, times what that leaves over.

What it leaves over is a factor in each bin. Its constant part makes the bin hold as many events as
the samples together, so a feature that does not move stays as sharp as it is.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.histograms.morphs.density_fit import DensityFit
from topstat.histograms.morphs.nodes import Monomials, Nodes
from topstat.histograms.morphs.terms import USUAL_BENDS
from topstat.histograms.morphs.trends import trend_weights

# A bin that no sample reaches keeps the density's own tail, up to this many effective events.
_UNSEEN = 0.5
_SMALLEST_FACTOR = 0.01
# A total bends so many times sooner than a move: like an exponential, or more.
_TOTALS_BEND = 60.0
# The smooth functions of each axis in which a variation is followed, and their priors.
_FOLLOWED, _FOLLOWED_WIDTH, _MISFIT = 6, 0.1, 3e-3
# The bins' typical relative change by a move of one width, which is 1 for a Gaussian.
_SEEN = 0.1


@dataclass(frozen=True, eq=False)
class Horizontal:
    """`points` are the generated values. A channel with no `fits` is empty."""

    points: Floats
    monomials: Monomials
    nodes: Mapping[str, Nodes]
    fits: Mapping[str, DensityFit]

    def rows(self, points: Floats, count: int) -> dict[str, Floats]:
        """At each point, the contents and then their spread: `count` rows in all."""
        terms, found = self.monomials.at(points), dict[str, Floats]()
        totals = np.tensordot(terms, self._totals[:, :count], 1)
        for (channel, nodes), total in zip(
            self.nodes.items(), np.moveaxis(totals, -1, 0), strict=True
        ):
            if channel not in self.fits:
                found[channel] = np.zeros((len(points), count, nodes.binning.bins))
                continue
            rows = self.fits[channel].rows(points, nodes.binning, count)
            level, changes = self._leftovers[channel]
            factors = np.tensordot(terms, changes[:, :count], 1)
            factor = np.maximum(1 + factors[:, :1], _SMALLEST_FACTOR)
            shares = rows[:, :1] * level[0] * factor
            shares /= shares.sum(axis=-1, keepdims=True)
            spread = rows[:, 1:] + level[1:count] + factors[:, 1:] / factor
            spread -= np.sum(spread * shares, axis=-1, keepdims=True)
            contents = shares * total[:, :1, None].clip(0)
            spread = contents * spread + shares * total[:, 1:, None]
            found[channel] = np.concatenate([contents, spread], axis=1)
        return found

    def smooth_rows(self, channel: str, points: Floats, count: int) -> Floats:
        """One channel's `rows` from its density alone, without the noise of single bins."""
        rows = self.fits[channel].rows(points, self.nodes[channel].binning, count)
        rows[:, 1:] *= rows[:, :1]
        totals = self.monomials.at(points) @ self._totals[:, 0, list(self.nodes).index(channel)]
        return rows * totals.clip(0)[:, None, None]

    def moving_parts(
        self, channel: str, points: Floats, further: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Smooth relative changes of the bins that move with the peak, and their priors' widths.

        The first are those of each axis's shift and stretch. Each point may have `further` moves.
        """
        fit = self.fits[channel]
        moves, sizes = fit.density.moves.ravel(), fit.density.sizes
        shape = [own[:_FOLLOWED] for layout in fit.density.features for own in layout.shape]
        widths = [
            np.ones(len(moves) + len(sizes)),
            *(_FOLLOWED_WIDTH / (1.0 + np.arange(len(own))) ** 2 for own in shape),
        ]
        slopes = fit.with_slopes(points, self.nodes[channel].binning, further)[1]
        parts = [
            slopes[..., moves] * self._seen_moves[channel],
            slopes[..., np.concatenate([sizes, *shape])],
        ]
        return np.concatenate(parts, axis=-1), np.concatenate(widths) / _MISFIT

    def ratios(self, channel: str, point: Floats, moves: Floats) -> Floats:
        """What each row of further shifts and stretches multiplies the bins by."""
        fit = self.fits[channel]
        moved = fit.moved_shares(
            point, self.nodes[channel].binning, np.vstack([0 * moves[0], moves])
        )
        return moved[1:] / moved[0]

    @cached_property
    def _seen_moves(self) -> dict[str, Bools]:
        """Those that change a channel's shape, as a shift of a flat or exponential one does not."""
        found, centre = {}, self.points.mean(axis=0, keepdims=True)
        for channel, fit in self.fits.items():
            (shares,), (slopes,) = fit.with_slopes(centre, self.nodes[channel].binning)
            moves = slopes[:, fit.density.moves.ravel()]
            moves = moves - np.average(moves, axis=0, weights=shares)
            found[channel] = fit.movable & (shares @ moves**2 > _SEEN**2 * shares.sum())
        return found

    @cached_property
    def _totals(self) -> Floats:
        """Each channel's total, as [monomial, row, channel]. The same weights keep their sum."""
        nodes = list(self.nodes.values())
        rows = np.stack([each.rows.sum(axis=-1) for each in nodes], axis=-1)
        variances = np.transpose([each.variances.sum(axis=-1) for each in nodes])
        sizes = np.abs(rows[:, 0]).mean(axis=0) + 1e-300
        ratios, terms = rows[:, 0] / sizes, self.monomials.at(self.points)
        events = sizes.sum() ** 2 / np.maximum(variances.sum(axis=1), 1e-30 * sizes.sum() ** 2)
        weights = np.outer(events, sizes / sizes.sum())
        distance = np.sqrt(np.average(np.ptp(ratios, axis=0) ** 2, weights=sizes)) / 2
        least = {
            degree: _TOTALS_BEND * usual * distance**degree for degree, usual in USUAL_BENDS.items()
        }
        noise = min(each.noise_of_differences for each in nodes)
        found = trend_weights(ratios, weights, terms, self.monomials.degrees, noise, least)
        return np.tensordot(np.average(found, axis=0, weights=sizes), rows, 1)

    @cached_property
    def _leftovers(self) -> dict[str, tuple[Floats, Floats]]:
        """Each bin's constant factor with its relative spread, and the rest's coefficients."""
        found, terms = {}, self.monomials.at(self.points)
        for channel, fit in self.fits.items():
            nodes = self.nodes[channel]
            seen = nodes.rows * nodes.per_event[:, None, None]
            fitted, totals = (
                fit.rows(self.points, nodes.binning, seen.shape[1]),
                seen.sum(axis=-1, keepdims=True),
            )
            sizes = np.maximum(totals[:, :1], 1e-9)
            expected = np.maximum(fitted[:, :1] * sizes, 1e-100)
            spread = fitted[:, 1:] + totals[:, 1:] / sizes
            whole = expected.sum(axis=0)
            pooled = np.maximum(seen[:, :1].sum(axis=0), np.minimum(whole, _UNSEEN))
            level = seen[:, 1:].sum(axis=0) / pooled - np.sum(expected * spread, axis=0) / whole
            expected = expected * (pooled / whole)
            # Weights may differ from bin to bin, and a bin of few events is far from Gaussian.
            squares = nodes.per_event**2 @ nodes.variances
            unit = np.maximum(squares / pooled[0], 1e-3)
            events = expected[:, 0] / np.where(squares > 0, unit, 1.0)
            weights = events**2 / (events + 2)
            ratios = seen / expected
            ratios[:, 1:] -= spread + level
            to_terms = trend_weights(
                ratios[:, 0], weights, terms, self.monomials.degrees, nodes.noise_of_differences
            )
            changes = (
                (to_terms @ ratios.transpose(2, 0, 1)).transpose(1, 2, 0)
                if to_terms[:, 1:].any()
                else np.zeros((terms.shape[1], *seen.shape[1:]))
            )
            means = terms[:, 1:].T @ expected[:, 0] / pooled
            changes[0] = -np.sum(means[:, None] * changes[1:], axis=0)
            found[channel] = np.vstack([pooled / whole, level]), changes
        return found

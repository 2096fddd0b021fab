"""Keeping as much of each group of terms as the samples show to be there (empirical Bayes)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from topstat._support.arrays import Floats, Ints

# The scales that are tried, as the ratio of the best measured term's prior to its error.
_TRIED = np.geomspace(0.3, 1e7, 70) ** 2
# Far wider than any real term, for a logarithm. It keeps a fit that went astray from going on.
_WIDEST = 100.0
_SHRINKING = 0.1
# A variance from the groups of events is good to an eighth.
_SPREAD_MARGIN = 1.125
# In −2 ln of the marginal likelihood. Noise alone gains this much about once in 500 times.
SIGNIFICANT = 7.0


@dataclass(frozen=True, eq=False)
class Group:
    """Terms whose Gaussian priors have the widths `scale` × `widths`. At 0 they are left out.

    The scale is at least `least`, and more only where that gains `threshold`. `noise` is the
    variance of these terms' gradient, over what the information says.
    """

    columns: Ints
    widths: Floats
    noise: float
    scale: float = 0.0
    least: float = 0.0
    threshold: float = SIGNIFICANT

    def best_scale(self, information: Floats, gradients: Floats) -> float:
        """That of the largest marginal likelihood, given the gradient at zero and its spread."""
        strengths, turn = np.linalg.eigh(information * np.outer(self.widths, self.widths))
        known = strengths > 1e-13 * strengths.max(initial=0.0)
        if not known.any():
            return self.least
        squares = ((turn[:, known].T * self.widths) @ gradients) ** 2 / strengths[known, None]
        # Weights that vary can make some directions noisier than the rest.
        noise = np.maximum(self.noise, squares[:, 1:].sum(axis=1) / _SPREAD_MARGIN)
        pulls, strengths = squares[:, 0] / noise, strengths[known] / noise
        variances = np.append(0, _TRIED / strengths.max()).clip(self.least**2, _WIDEST**2)
        ratios = np.outer(variances, strengths)
        gains = ratios / (1 + ratios) @ pulls - np.log1p(ratios).sum(axis=1)
        best = gains.argmax() if gains.max() - gains[0] > self.threshold else 0
        return float(np.sqrt(variances[best]))


def priors(groups: Sequence[Group]) -> Floats:
    """Each term's width, in the units in which the information is the inverse variance."""
    found = np.zeros(sum(len(each.columns) for each in groups))
    for each in groups:
        found[each.columns] = each.scale * each.widths / np.sqrt(each.noise)
    return found


def prior_spread(groups: Sequence[Group], counted: Sequence[bool], rows: int, seed: int) -> Floats:
    """Random columns of the gradient, which move the fit as far as the fitted priors leave it open.

    With the samples' own spread they give the posterior's, so that what smoothing may miss between
    or beyond the samples is counted too (Wahba, 1983).
    """
    widths = priors(groups)
    sizes = np.zeros(len(widths))
    for each in compress(groups, counted):
        if np.isfinite(each.threshold) and each.scale > each.least:
            sizes[each.columns] = np.sqrt(each.noise / rows) / widths[each.columns]
    return sizes[:, None] * np.random.default_rng(seed).choice([-1.0, 1.0], (len(sizes), rows))


def solve(information: Floats, widths: Floats, right: Floats) -> Floats:
    """(information + 1/widths²)⁻¹ × right, with zeros for the terms that have no width."""
    kept, found = np.flatnonzero(widths), np.zeros(right.shape)
    matrix = information[np.ix_(kept, kept)]
    # The last term keeps rounding from mattering where priors are wide and terms degenerate.
    matrix += np.diag(widths[kept] ** -2 + 1e-12 * np.diag(matrix))
    found[kept] = np.linalg.solve(matrix, right[kept])
    return found


def selected(
    groups: Sequence[Group], tried: Sequence[bool], information: Floats, gradients: Floats
) -> list[Group]:
    """Rescale the `tried` groups in turn, while the others are fitted. See `Group.best_scale`."""
    found = list(groups)
    for index, group in enumerate(groups):
        if tried[index] and np.isfinite(group.threshold):
            own, others = group.columns, priors(found)
            others[own] = 0.0
            both = np.column_stack([information[:, own], gradients])
            left = both[own] - information[own] @ solve(information, others, both)
            # Terms that cancel others cannot be dropped at once: the fit would be far from linear.
            scale = max(group.best_scale(*np.hsplit(left, [len(own)])), _SHRINKING * group.scale)
            found[index] = replace(group, scale=scale)
    return found

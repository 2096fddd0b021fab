"""Keeping as much of each group of terms as the samples show to be there (empirical Bayes)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from topstat._support.arrays import Floats, Ints

# The scales that are tried, as the ratio of the best measured term's prior to its error.
_TRIED = np.geomspace(0.3, 1e7, 70) ** 2
# Far wider than any real term, for a logarithm. It keeps a fit that went astray from going on.
_WIDEST = 100.0
_SHRINKING = 0.1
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

    def best_scale(self, information: Floats, gradient: Floats) -> float:
        """That of the largest marginal likelihood. The gradient is that at zero."""
        strengths, turn = np.linalg.eigh(information * np.outer(self.widths, self.widths))
        known = strengths > 1e-13 * strengths.max(initial=0.0)
        if not known.any():
            return self.least
        pulls = ((self.widths * gradient) @ turn[:, known]) ** 2 / strengths[known] / self.noise
        strengths = strengths[known] / self.noise
        variances = np.maximum(
            np.append(0, _TRIED / strengths.max()).clip(max=_WIDEST**2), self.least**2
        )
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


def solve(information: Floats, widths: Floats, right: Floats) -> Floats:
    """(information + 1/widths²)⁻¹ × right, with zeros for the terms that have no width."""
    kept, found = np.flatnonzero(widths), np.zeros(right.shape)
    matrix = information[np.ix_(kept, kept)]
    # The last term keeps rounding from mattering where priors are wide and terms degenerate.
    matrix += np.diag(widths[kept] ** -2 + 1e-12 * np.diag(matrix))
    found[kept] = np.linalg.solve(matrix, right[kept])
    return found


def selected(
    groups: Sequence[Group], tried: Sequence[bool], information: Floats, gradient: Floats
) -> list[Group]:
    """Rescale the `tried` groups in turn, while the others are fitted. The gradient is at zero."""
    found = list(groups)
    for index, group in enumerate(groups):
        if tried[index] and np.isfinite(group.threshold):
            own, others = group.columns, priors(found)
            others[own] = 0.0
            both = np.column_stack([information[:, own], gradient])
            left = both[own] - information[own] @ solve(information, others, both)
            # Terms that cancel others cannot be dropped at once: the fit would be far from linear.
            scale = max(group.best_scale(left[:, :-1], left[:, -1]), _SHRINKING * group.scale)
            found[index] = replace(group, scale=scale)
    return found

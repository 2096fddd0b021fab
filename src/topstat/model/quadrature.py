"""Integrating smooth functions over bins."""

import numpy as np

from topstat._support.arrays import Floats


def gauss_rule(edges: Floats, breaks: Floats, order: int) -> tuple[Floats, Floats]:
    """Gauss-Legendre points between all edges and breaks, and their weights in each bin."""
    cuts = np.union1d(edges, breaks[(breaks > edges[0]) & (breaks < edges[-1])])
    starts, halves = cuts[:-1, None], np.diff(cuts)[:, None] / 2
    roots, weights = np.polynomial.legendre.leggauss(order)
    owners = np.repeat(np.digitize(cuts[:-1], edges[1:-1]), order)
    in_bin = owners == np.arange(len(edges) - 1)[:, None]
    return (starts + halves * (1 + roots)).ravel(), in_bin * (halves * weights).ravel()

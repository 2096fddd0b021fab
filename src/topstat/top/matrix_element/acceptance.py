"""The signal's normalisation: the integral of Ps over the events that pass the cuts."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from numpy.polynomial.chebyshev import chebpts2
from scipy.interpolate import BarycentricInterpolator

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.top.matrix_element.drawing import COLLISION_NUMBERS, DETECTOR_NUMBERS, PartonEvents
from topstat.top.matrix_element.grid import Grid
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.matrix_element.points import sobol
from topstat.top.matrix_element.signal import MatrixElement

# Its logarithm is so smooth that this many values of each parameter give all the others.
_ANCHORS = (5, 3, 3, 3)
_BATCH = 2**14


def accepted_cross_sections(
    model: MatrixElement,
    grid: Grid,
    cuts: Sequence[Callable[[Events], Bools]],
    *,
    points: int = 2**17,
) -> Floats:
    """Is in pb, with the shape (cuts, *grid), from events drawn from the matrix element.

    All hypotheses use the same random numbers, so most of the noise cancels between them.
    """
    anchors = [
        np.interp(chebpts2(count), [-1, 1], values[[0, -1]]) if len(values) > count else values
        for values, count in zip(grid.values, _ANCHORS, strict=True)
    ]
    *others, scales = anchors
    sums = np.zeros((np.prod(list(map(len, others))), len(scales), len(cuts)))
    numbers = sobol(COLLISION_NUMBERS + DETECTOR_NUMBERS, points, model.seed)
    for batch in np.array_split(numbers, max(points // _BATCH, 1), axis=1):
        for row, hypothesis in enumerate(product(*others)):
            collisions = PartonEvents.at(batch[:COLLISION_NUMBERS], model.collider, *hypothesis)
            for column, scale in enumerate(scales):
                events = collisions.detected(batch[COLLISION_NUMBERS:], model.transfer, scale)
                sums[row, column] += [events.weights @ cut(events) for cut in cuts]
    if not np.all(sums > 0):
        raise InputError(
            "under some hypotheses no event from the matrix element passes the cuts; check the "
            "cuts and the collider, or narrow the grid"
        )
    logs = np.log(sums / points).reshape(*map(len, anchors), len(cuts))
    for axis, (known, wanted) in enumerate(zip(anchors, grid.values, strict=True)):
        if len(known) < len(wanted):
            logs = BarycentricInterpolator(known, logs, axis=axis, rng=0)(wanted)
    return np.exp(np.moveaxis(logs, -1, 0)).reshape(len(cuts), *grid.shape)


def envelope(events: Events) -> str:
    """A cut that keeps the lepton and four jets within the pT and |η| that these events reach.

    It recovers the thresholds that were applied before the events were stored.
    """
    measured = LeptonAndJets.of(events)
    pt, eta = measured.pt.min(axis=0), np.abs(measured.eta).max(axis=0)
    jets = f"jet_pt >= {pt[-1]:.3g} and abs(jet_eta) <= {eta[1:].max():.3g}"
    return f"lepton_pt >= {pt[0]:.3g} and abs(lepton_eta) <= {eta[0]:.3g} and all({jets})"

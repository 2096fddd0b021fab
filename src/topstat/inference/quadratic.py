"""−2 ln L around a point, as independent parabolas along some directions."""

import numpy as np
from scipy import sparse

from topstat._support.arrays import Bools, Floats
from topstat.model.evaluator import Evaluator

# A curvature that counts as zero, once the Hessian is scaled to a unit diagonal.
FLAT = 1e-10


class Quadratic:
    """Each bin's own parameters are eliminated, so the cost is linear in the bins.

    The directions are of unit length in the scaled parameters. The first are the eigenvectors of
    the shared parameters, which the local ones follow. The rest are each bin's own eigenvectors.
    """

    def __init__(self, evaluator: Evaluator, values: Floats, free: Bools, scale: Floats) -> None:
        hessian = evaluator.sparse_hessian(values)
        local, (rows, blocks) = hessian.local.parameter, hessian.by_bin
        diagonal = np.zeros(len(free))
        diagonal[hessian.shared] = np.diag(hessian.matrix)
        diagonal[local] = hessian.own[np.arange(len(local)), hessian.local.rank]
        root = np.sqrt(np.abs(diagonal))
        self._unit = np.divide(1, root, out=0 * root, where=free & (root * scale > FLAT))
        gradient = np.where(free, evaluator.gradient(values), 0.0) * self._unit
        # Beside a flat valley that bends, the curvature along it is as large as the slope.
        self.noise = max(float(np.linalg.norm(gradient)), FLAT)
        own = self._diagonalise_bins(np.append(local, -1)[rows], blocks, free)
        floating = free[hessian.shared]
        shared, unit = hessian.shared[floating], self._unit[hessian.shared[floating]]
        in_units = sparse.diags_array(self._unit[local]) @ self._local[local]
        coupling = (in_units.T @ hessian.coupling)[:, floating] * unit
        follow = coupling * np.divide(-1, own, out=0 * own, where=np.abs(own) > self.noise)[:, None]
        matrix = hessian.matrix[np.ix_(floating, floating)] * np.outer(unit, unit)
        sizes, vectors = np.linalg.eigh(matrix + coupling.T @ follow)
        del coupling
        self._shared = self._local @ (follow @ vectors)
        self._shared[shared] = vectors
        squares = np.einsum("ij,ij->j", self._shared, self._shared)
        self._shared /= np.sqrt(squares)
        self.curvatures = np.append(sizes / squares, own)
        self._slopes = np.append(gradient @ self._shared, gradient @ self._local)

    def step(self) -> Floats:
        """Newton's step, damped so that it does not run along a flat valley."""
        shared, local = self._split(-self._slopes / (np.abs(self.curvatures) + self.noise))
        return self._unit * (self._shared @ shared + self._local @ local)

    def share_of(self, directions: Bools) -> Floats:
        """How much of each parameter lies along the chosen directions."""
        shared, local = self._split(directions)
        return np.sum(self._shared[:, shared] ** 2, axis=1) + self._local**2 @ local

    def moves(self, lengths: Floats) -> tuple[Floats, Floats]:
        """Directions of these lengths: the shared ones as columns, and each bin's k-th as row k."""
        shared, local = self._split(lengths)
        moves = self._shared * shared
        moves *= self._unit[:, None]
        ranks = self._ranks == np.arange(self._ranks.max(initial=-1) + 1)[:, None]
        return moves, (self._local @ (ranks * local).T).T * self._unit

    def _split(self, by_direction: Floats | Bools) -> list[np.ndarray]:
        return np.split(by_direction, [self._shared.shape[1]])

    def _diagonalise_bins(self, parameters: np.ndarray, blocks: Floats, free: Bools) -> Floats:
        """Find the directions of each bin's `parameters` (−1 is none); give their curvatures."""
        floats, unit = np.append(free, False)[parameters], np.append(self._unit, 0.0)[parameters]
        ranks = parameters.shape[1]
        # What is not free gets a curvature that nothing else can have, which sorts it last.
        absent = np.eye(ranks) * ~floats[:, None] * 1e3 * ranks
        sizes, vectors = np.linalg.eigh(blocks * unit[:, None] * unit[..., None] + absent)
        exists = np.arange(ranks) < floats.sum(axis=1, keepdims=True)
        numbers = np.cumsum(exists).reshape(exists.shape) - 1
        bins, entry, direction = np.nonzero(floats[..., None] & exists[:, None])
        places = parameters[bins, entry], numbers[bins, direction]
        self._local = sparse.csr_array(
            (vectors[bins, entry, direction], places), (len(free), exists.sum())
        )
        self._ranks = np.nonzero(exists)[1]
        return sizes[exists]

"""The ways of giving four jets their roles."""

from itertools import permutations

import numpy as np

from topstat._support.arrays import Bools

JETS = 4
ROLES = ("leptonic_b", "hadronic_b", "w_jet_1", "w_jet_2")
# Each row gives the jet, counted from the leading one, in each role. Solution k is
# assignment k // 2, started from the lower neutrino pz if k is even and the higher if odd.
ASSIGNMENTS = np.array([jets for jets in permutations(range(JETS)) if jets[2] < jets[3]])
SOLUTIONS = 2 * len(ASSIGNMENTS)


def allowed_solutions(tagged: Bools) -> Bools:
    """For each event's four tag flags, the solutions with the most tagged jets in b roles."""
    tags_used = tagged[:, ASSIGNMENTS[:, :2]].sum(axis=2)
    return np.repeat(tags_used == tags_used.max(axis=1, keepdims=True), 2, axis=1)

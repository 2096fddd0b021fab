"""A two-pass finder of secondary vertices, for many jets at once. Lengths are in mm."""

from dataclasses import dataclass

import numpy as np

from topstat._support.arrays import Bools, Floats, Ints
from topstat.top.simulation.tracks import Tracks, gradients

_MAX_TRACK_CHI2 = 20.0
_MIN_SIGNIFICANCE = 3.0
_MAX_DECAY_LENGTH = 25.0
_KAON_MASS, _KAON_WINDOW = 0.4976, 0.02
# A prior of 1 m on the position, so that parallel tracks give a huge error and not a singularity.
_PRIOR = 1e-6 * np.eye(3)


@dataclass(frozen=True)
class Pass:
    """The tracks that an attempt starts from, and what must be left of them in a vertex."""

    min_pt: float
    min_significance: float
    min_tracks: int
    min_leading_pt: float

    def candidates(self, tracks: Tracks) -> Bools:
        """Which tracks are hard and displaced enough."""
        is_displaced = abs(tracks.d0) > self.min_significance * tracks.d0_error
        return is_displaced & (tracks.pt > self.min_pt)


PASSES = (Pass(0.5, 2.5, 3, 1.0), Pass(1.0, 3.0, 2, 1.5))


@dataclass(frozen=True)
class Vertices:
    """One vertex per jet. The values mean nothing where `found_by` is 0."""

    # The pass, counted from 1.
    found_by: Ints
    tracks: Tracks
    position: Floats
    chi2: Floats
    # L2D: the transverse distance along the jet's axis, negative behind the collision.
    decay_length: Floats
    decay_length_error: Floats

    @property
    def is_tag(self) -> Bools:
        """Which are well ahead of the collision, inside the tracker, and not K⁰ → ππ."""
        jets = len(self.found_by)
        is_kaon = abs(self.tracks.pt_and_mass(jets)[1] - _KAON_MASS) < _KAON_WINDOW
        return (
            (self.found_by > 0)
            & (self.decay_length > _MIN_SIGNIFICANCE * self.decay_length_error)
            & (self.decay_length < _MAX_DECAY_LENGTH)
            & ~(is_kaon & (self.tracks.count(jets) == 2))
        )


def find_vertices(tracks: Tracks, jet_phi: Floats) -> Vertices:
    """Try three or more loose tracks, and where that fails, two or more tight ones."""
    jets = len(jet_phi)
    found_by, is_used = np.zeros(jets, dtype=int), np.zeros(len(tracks.jet), dtype=bool)
    for number, attempt in enumerate(PASSES, start=1):
        starts = np.flatnonzero(attempt.candidates(tracks) & (found_by == 0)[tracks.jet])
        rows = _prune(tracks, starts, jets, attempt.min_tracks)
        found_by[tracks.jet[rows][tracks.pt[rows] > attempt.min_leading_pt]] = number
        is_used[rows] = found_by[tracks.jet[rows]] == number
    used = tracks.take(is_used)
    position, covariance, track_chi2 = _fit(used, jets)
    axis = np.stack([np.cos(jet_phi), np.sin(jet_phi), np.zeros(jets)], axis=1)
    return Vertices(
        found_by,
        used,
        position,
        chi2=used.total(track_chi2, jets),
        decay_length=np.einsum("ji,ji->j", position, axis),
        decay_length_error=np.sqrt(np.einsum("ji,jik,jk->j", axis, covariance, axis)),
    )


def _prune(tracks: Tracks, rows: Ints, jets: int, min_tracks: int) -> Ints:
    """Drop each jet's worst track and fit again, until all agree or too few are left."""
    while True:
        rows = rows[(tracks.take(rows).count(jets) >= min_tracks)[tracks.jet[rows]]]
        jet, chi2 = tracks.jet[rows], _fit(tracks.take(rows), jets)[2]
        worst = np.full(jets, _MAX_TRACK_CHI2)
        np.maximum.at(worst, jet, chi2)
        if (fits := chi2 < worst[jet]).all():
            return rows
        rows = rows[fits]


def _fit(tracks: Tracks, jets: int) -> tuple[Floats, Floats, Floats]:
    """Each jet's least-squares vertex and its covariance, and each track's χ².

    d0 and z0 are linear in the position, so one step is exact.
    """
    errors = np.stack([tracks.d0_error, tracks.z0_error], axis=1)
    design = gradients(tracks.eta, tracks.phi) / errors[..., np.newaxis]
    measured = np.stack([tracks.d0, tracks.z0], axis=1) / errors
    fitted, place = np.unique(tracks.jet, return_inverse=True)
    information, pull = np.tile(_PRIOR, (len(fitted), 1, 1)), np.zeros((jets, 3))
    np.add.at(information, place, np.einsum("tmi,tmj->tij", design, design))
    np.add.at(pull, tracks.jet, np.einsum("tmi,tm->ti", design, measured))
    covariance = np.zeros((jets, 3, 3))
    covariance[fitted] = np.linalg.inv(information)
    position = np.einsum("jik,jk->ji", covariance, pull)
    residuals = measured - np.einsum("tmi,ti->tm", design, position[tracks.jet])
    return position, covariance, (residuals**2).sum(axis=1)

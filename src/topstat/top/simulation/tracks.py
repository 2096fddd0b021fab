"""A simple tracker: straight tracks, smeared near the beam. Lengths are in mm."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.special import erfc, gammaincc

from topstat._support.arrays import Bools, Floats, Ints

_PION_MASS = 0.13957


@dataclass(frozen=True)
class Tracker:
    """Round approximations of a silicon tracker like CDF's in Run II."""

    efficiency: float = 0.9
    min_pt: float = 0.5
    max_eta: float = 1.5
    # A particle that is made further out misses the inner layers.
    max_radius: float = 25.0
    max_impact: float = 1.5
    # σ(d0) = impact_resolution ⊕ scattering/pT, and σ(z0) likewise.
    impact_resolution: float = 0.02
    z_resolution: float = 0.07
    scattering: float = 0.04
    # This share of tracks has a wrong hit, which multiplies the errors in d0 and z0 unnoticed.
    tail_fraction: float = 0.03
    tail_factor: float = 4.0
    # σ(1/pT) in 1/GeV, and the error in φ and η.
    curvature_resolution: float = 0.0015
    angular_resolution: float = 0.001


@dataclass(frozen=True)
class Tracks:
    """The tracks of many jets, in flat arrays.

    A track through (x, y, z) has d0 = x sin φ − y cos φ and z0 = z − (x cos φ + y sin φ) sinh η,
    with the collision at the origin.
    """

    jet: Ints
    pt: Floats
    eta: Floats
    phi: Floats
    d0: Floats
    z0: Floats
    d0_error: Floats
    z0_error: Floats

    def take(self, rows: Bools | Ints) -> Self:
        """Some of the tracks."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def count(self, jets: int) -> Ints:
        """The number of tracks in each jet."""
        return np.bincount(self.jet, minlength=jets)

    def total(self, values: Floats, jets: int) -> Floats:
        """The sum of one value per track over each jet."""
        return np.bincount(self.jet, values, jets).astype(float)

    def pt_and_mass(self, jets: int) -> tuple[Floats, Floats]:
        """Those of each jet's tracks together, as pions."""
        direction = (np.cos(self.phi), np.sin(self.phi), np.sinh(self.eta))
        px, py, pz = (self.total(self.pt * part, jets) for part in direction)
        energy = self.total(np.hypot(self.pt * np.cosh(self.eta), _PION_MASS), jets)
        return np.hypot(px, py), np.sqrt(np.maximum(energy**2 - px**2 - py**2 - pz**2, 0))


def gradients(eta: Floats, phi: Floats) -> Floats:
    """The derivatives of d0 and z0 by x, y and z, indexed by track, then by those."""
    sin, cos, slope = np.sin(phi), np.cos(phi), np.sinh(eta)
    rows = [[sin, -cos, np.zeros_like(sin)], [-cos * slope, -sin * slope, np.ones_like(sin)]]
    return np.moveaxis(np.array(rows), -1, 0)


def measure(
    jet: Ints, momenta: Floats, origins: Floats, tracker: Tracker, random: np.random.Generator
) -> Tracks:
    """The good tracks of charged particles, given rows of pT, η and φ, and of x, y and z."""
    pt, eta, phi = momenta.T
    size = len(jet)
    is_found = random.random(size) < tracker.efficiency
    is_found &= (abs(eta) < tracker.max_eta) & (np.hypot(*origins.T[:2]) < tracker.max_radius)
    errors = np.hypot(
        [[tracker.impact_resolution], [tracker.z_resolution]], tracker.scattering / pt
    )
    tail = np.where(random.random(size) < tracker.tail_fraction, tracker.tail_factor, 1)
    d0, z0 = random.normal(np.einsum("tij,tj->it", gradients(eta, phi), origins), errors * tail)
    pt = 1 / abs(random.normal(1 / pt, tracker.curvature_resolution))
    eta, phi = random.normal([eta, phi], tracker.angular_resolution)
    is_good = is_found & (pt > tracker.min_pt) & (abs(d0) < tracker.max_impact)
    return Tracks(jet, pt, eta, phi, d0, z0, *errors).take(is_good)


def jet_probability(tracks: Tracks, jet_phi: Floats, tracker: Tracker) -> Floats:
    """JetProb: the chance that tracks from the collision would seem as displaced as a jet's.

    Each of the N tracks that cross the jet's axis ahead of the collision has the tail probability
    of its |d0|/σ. With Π their product, JetProb = Π Σ (−ln Π)ᵏ/k! over k < N, and 1 if N = 0.
    """
    ahead = tracks.take(tracks.d0 * np.sin(tracks.phi - jet_phi[tracks.jet]) > 0)
    reduced = abs(ahead.d0) / ahead.d0_error / np.sqrt(2)
    chance = (1 - tracker.tail_fraction) * erfc(reduced)
    chance += tracker.tail_fraction * erfc(reduced / tracker.tail_factor)
    count = ahead.count(len(jet_phi))
    surprise = ahead.total(-np.log(np.clip(chance, np.finfo(float).tiny, 1)), len(jet_phi))
    return gammaincc(np.maximum(count, 1), surprise)

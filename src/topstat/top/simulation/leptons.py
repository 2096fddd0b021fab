"""Electrons and muons: isolation, resolution, vetoes and fakes."""

import awkward as ak
import numpy as np

from topstat._support.arrays import Bools, Ints
from topstat.top.simulation.collisions import (
    ELECTRON,
    MUON,
    PHOTON,
    distances,
    flat,
    four_vectors,
    per_event,
)
from topstat.top.simulation.response import Detector, LeptonSettings

MUON_CHAMBERS_ETA = 1.2


def isolate(particles: ak.Array, detector: Detector) -> tuple[ak.Array, ak.Array]:
    """Split particles into isolated leptons, with their true momenta, and all the rest."""
    settings, loosest = detector.leptons, detector.vetoes
    kind, pt = abs(particles.pdg_id), particles.pt
    is_candidate = (kind == ELECTRON) | (kind == MUON)
    is_candidate = is_candidate & (pt > loosest.min_pt) & (abs(particles.eta) < loosest.max_eta)
    candidates = particles[is_candidate]

    distance = distances(candidates, particles)
    is_itself = ak.local_index(particles)[is_candidate] == ak.local_index(distance)
    is_its_photon = (distance < settings.photon_radius) & (kind == PHOTON)[:, np.newaxis]
    is_part = is_itself | (is_its_photon & (abs(candidates.pdg_id) == ELECTRON))
    is_near = (distance < settings.isolation_radius) & ~is_part
    lepton_pt = ak.sum(is_part * pt[:, np.newaxis], axis=2)
    is_isolated = ak.sum(is_near * pt[:, np.newaxis], axis=2) <= settings.max_isolation * lepton_pt

    # An event without leptons has no rows to reduce over, so its particles are found by index.
    starts = np.cumsum(ak.num(particles)) - ak.num(particles)
    used = (ak.local_index(distance) + starts)[is_part & is_isolated]
    is_left = np.ones(ak.sum(ak.num(particles)), dtype=bool)
    is_left[np.asarray(ak.ravel(used))] = False
    leptons = _leptons(lepton_pt, candidates, candidates.pdg_id)
    return leptons[is_isolated], particles[per_event(is_left, like=particles)]


def measure(leptons: ak.Array, settings: LeptonSettings, random: np.random.Generator) -> ak.Array:
    """Smear an electron's pT and a muon's curvature. Directions are exact."""
    pt, pdg_id = flat(leptons.pt), flat(leptons.pdg_id)
    error = random.standard_normal(len(pt))
    is_muon = abs(pdg_id) == MUON
    electron_pt = pt * (1 + settings.electron_resolution.relative(pt) * error)
    curvature = 1 / pt + settings.muon_curvature_resolution * error
    measured = np.where(is_muon, 1 / abs(curvature), np.maximum(electron_pt, 0))
    # A track that seems to bend the other way gets the wrong charge.
    pdg_id = np.where(is_muon & (curvature < 0), -pdg_id, pdg_id)
    return _leptons(per_event(measured, like=leptons), leptons, per_event(pdg_id, like=leptons))


def is_primary(leptons: ak.Array, settings: LeptonSettings) -> ak.Array:
    """Which measured leptons an event can be selected on."""
    return (leptons.pt > settings.min_pt) & (abs(leptons.eta) < settings.max_eta)


def has_one_lepton(leptons: ak.Array, detector: Detector) -> Bools:
    """Which events have a primary lepton, and pass the dilepton and Z vetoes."""
    first, second = ak.unzip(ak.combinations(leptons, 2))
    mass, (low, high) = (first + second).mass, detector.vetoes.z_window
    is_z = (first.pdg_id == -second.pdg_id) & (mass > low) & (mass < high)
    return np.asarray(
        ak.any(is_primary(leptons, detector.leptons), axis=1)
        & (ak.sum(leptons.pt > detector.leptons.min_pt, axis=1) == 1)
        & ~ak.any(is_z, axis=1)
    )


def has_electron_and_muon(leptons: ak.Array, detector: Detector) -> Bools:
    """Which events have two primary leptons and no more: an electron, and a central muon."""
    primary = leptons[is_primary(leptons, detector.leptons)]
    return np.asarray(
        (ak.num(primary) == 2)
        & ak.any(abs(primary.pdg_id) == ELECTRON, axis=1)
        & has_central_muon(primary, detector)
    )


def has_central_muon(leptons: ak.Array, detector: Detector) -> Bools:
    """Which events have a primary muon within the muon chambers."""
    is_muon = (abs(leptons.pdg_id) == MUON) & (abs(leptons.eta) < MUON_CHAMBERS_ETA)
    return np.asarray(ak.any(is_muon & is_primary(leptons, detector.leptons), axis=1))


def fake(
    jets: ak.Array,
    detector: Detector,
    random: np.random.Generator,
    *,
    flavours: tuple[int, ...] = (ELECTRON, MUON),
) -> tuple[ak.Array, ak.Array, Ints]:
    """Turn one jet into a lepton, where one can be.

    Returns the lepton, the other jets, and the number of jets that could have been chosen,
    to which the event's chance of having a fake is proportional.
    """
    size = ak.sum(ak.num(jets))
    share = per_event(random.uniform(*detector.fakes.lepton_share, size), like=jets)
    kinds = [sign * flavour for flavour in flavours for sign in (1, -1)]
    pdg_id = per_event(random.choice(kinds, size), like=jets)
    leptons = measure(_leptons(jets.pt * share, jets, pdg_id), detector.leptons, random)
    is_candidate = is_primary(leptons, detector.leptons)
    lot = per_event(random.random(size), like=jets) * is_candidate
    is_chosen = is_candidate & (lot == ak.max(lot, axis=1, mask_identity=False))
    return leptons[is_chosen], jets[~is_chosen], np.asarray(ak.sum(is_candidate, axis=1))


def _leptons(pt: ak.Array, direction: ak.Array, pdg_id: ak.Array) -> ak.Array:
    return four_vectors(pt=pt, eta=direction.eta, phi=direction.phi, mass=0.0, pdg_id=pdg_id)

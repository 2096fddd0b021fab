"""Jets: flavour, resolution, b-tags and the partons that they came from."""

import awkward as ak
import numpy as np

from topstat.top.simulation import leptons
from topstat.top.simulation.collisions import (
    BOTTOM,
    CHARM,
    HEAVY_HADRONS,
    MUON,
    distances,
    flat,
    four_vectors,
    per_event,
)
from topstat.top.simulation.response import JetSettings, LeptonSettings, Tagger

UNTAGGED, REAL_TAG, FAKE_TAG = 0, 1, 2
_HEAVY = {CHARM: CHARM, BOTTOM: BOTTOM, **HEAVY_HADRONS}
_MIN_HEAVY_QUARK_PT = 3.0
_MIN_TAGGING_MUON_PT = 4.0
_TAGGING_MUON_RADIUS = 0.5


def flavours(jets: ak.Array, particles: ak.Array, radius: float) -> ak.Array:
    """5 or 4 for the nearest jet within `radius` of a b or c quark or hadron, and else 0."""
    kind = abs(flat(particles.pdg_id))
    quark = np.select([kind == each for each in _HEAVY], list(_HEAVY.values()))
    quark = per_event(quark, like=particles)
    is_heavy = (quark > 0) & (particles.pt > _MIN_HEAVY_QUARK_PT)
    held = _holds(jets, particles[is_heavy], radius) * quark[is_heavy][:, np.newaxis]
    return ak.max(held, axis=2, initial=0, mask_identity=False)


def measure(
    jets: ak.Array, flavour: ak.Array, settings: JetSettings, random: np.random.Generator
) -> ak.Array:
    """Take out the neutrinos of heavy-flavour decays, then smear momenta and directions."""
    pt, kind = flat(jets.pt), flat(flavour)
    chance = np.select(
        [kind == BOTTOM, kind == CHARM], [settings.semileptonic_b, settings.semileptonic_c]
    )
    lost = (random.random(len(pt)) < chance) * random.beta(*settings.neutrino_share, len(pt))
    visible = 1 - lost
    response = random.normal(1, settings.resolution.relative(pt * visible))
    scale = visible * np.maximum(response, 0)
    eta, phi = random.normal([flat(jets.eta), flat(jets.phi)], settings.angular_resolution)
    measured = four_vectors(
        pt=pt * scale,
        eta=eta,
        phi=(phi + np.pi) % (2 * np.pi) - np.pi,
        mass=np.maximum(flat(jets.mass), 0) * scale,
        flavour=kind,
    )
    return per_event(measured, like=jets)


def tag(jets: ak.Array, tagger: Tagger, random: np.random.Generator) -> tuple[ak.Array, ak.Array]:
    """Each jet's tag, and the probability that it had of getting one, real or fake.

    Whether the collision is within the tagger's acceptance is drawn first, and the probabilities
    are conditional on that. So they multiply, as those of independent jets.
    """
    is_accepted = np.repeat(random.random(len(jets)) < tagger.acceptance, ak.num(jets))
    eta_bin = np.digitize(abs(flat(jets.eta)), tagger.eta_edges)
    reach = is_accepted * np.take([*tagger.eta_factors, 0.0], eta_bin)
    pt_bin, kind = np.digitize(flat(jets.pt), tagger.pt_edges), flat(jets.flavour)
    real = reach * np.select(
        [kind == BOTTOM, kind == CHARM], [np.take(tagger.b, pt_bin), np.take(tagger.c, pt_bin)]
    )
    either = real + (1 - real) * reach * np.take(tagger.fake, pt_bin)
    lot = random.random(len(kind))
    tags = np.select([lot < real, lot < either], [REAL_TAG, FAKE_TAG], UNTAGGED)
    return per_event(tags, like=jets), per_event(either, like=jets)


def widths(jets: ak.Array, particles: ak.Array, radius: float) -> ak.Array:
    """The root mean square ΔR from each jet's axis of the particles in its cone, weighted by pT."""
    distance = distances(jets, particles)
    pt = (distance < radius) * particles.pt[:, np.newaxis]
    total = ak.sum(pt, axis=2)
    return np.sqrt(ak.sum(pt * distance**2, axis=2) / ak.where(total > 0, total, 1))


def tagging_muons(
    jets: ak.Array, particles: ak.Array, settings: LeptonSettings, random: np.random.Generator
) -> ak.Array:
    """The measured pT of the hardest muon near each jet, or 0. A muon tags its nearest jet."""
    muons = leptons.measure(particles[abs(particles.pdg_id) == MUON], settings, random)
    muons = muons[(muons.pt > _MIN_TAGGING_MUON_PT) & (abs(muons.eta) < leptons.MUON_CHAMBERS_ETA)]
    pt = _holds(jets, muons, _TAGGING_MUON_RADIUS) * muons.pt[:, np.newaxis]
    return ak.max(pt, axis=2, initial=0, mask_identity=False)


def _holds(jets: ak.Array, objects: ak.Array, radius: float) -> ak.Array:
    """By event, jet and object: whether that jet is the object's nearest, and within `radius`."""
    nearest = ak.min(distances(objects, jets), axis=2, mask_identity=False)
    distance = distances(jets, objects)
    return (distance < radius) & (distance == nearest[:, np.newaxis])


def match(jets: ak.Array, partons: ak.Array, radius: float) -> tuple[ak.Array, ak.Array]:
    """Each jet's parton, counted from 1, and that parton's energy; 0 for a jet without one.

    A jet and a parton match if each is the other's nearest, and they are within `radius`.
    """
    distance = distances(jets, partons)
    nearest_jet = ak.min(distances(partons, jets), axis=2, mask_identity=False)
    nearest_parton = ak.min(distance, axis=2, mask_identity=False)
    matches = (distance == nearest_jet[:, np.newaxis]) & (distance == nearest_parton)
    matches = matches & (distance < radius)
    number = ak.sum(matches * (ak.local_index(distance) + 1), axis=2)
    return number, ak.sum(matches * partons.E[:, np.newaxis], axis=2)

"""Collisions from Pythia 8."""

from collections.abc import Sequence
from typing import Any

import awkward as ak
import numpy as np
import pythia8mc

from topstat.errors import InputError
from topstat.simulate.collisions import Collisions, four_vectors
from topstat.simulate.processes import COMMON, Process

_COLLISIONS_FOR_CROSS_SECTION = 50_000
_PICOBARNS_PER_MILLIBARN = 1e9
_SELF_CONJUGATE = (21, 22)


class Generator:
    """One seeded stream of proton-antiproton collisions."""

    def __init__(self, process: Process, commands: Sequence[str], *, seed: int) -> None:
        self._process = process
        self._commands = (*COMMON, *process.commands, *commands)
        self._seed = seed
        self._random = np.random.default_rng([seed, 0])
        self._thinning = _Thinning(process.jets_sought, self._random)
        self._pythia = _start(self._commands, seed, self._thinning if process.jets_sought else None)

    @property
    def name(self) -> str:
        """The generator and its version."""
        return f"Pythia {self._pythia.parm('Pythia:versionNumber'):.3f}"

    @property
    def commands(self) -> tuple[str, ...]:
        """Every setting that was changed from Pythia's default."""
        return self._commands

    def normalisation(self) -> tuple[float, float]:
        """The cross-section in pb, and the mean weight of a collision.

        Pythia takes thinned showers out of its own tally, so a run without showers gives these.
        """
        pythia = _start((*self._commands, "PartonLevel:all = off"), self._seed, None)
        for _ in range(_COLLISIONS_FOR_CROSS_SECTION):
            pythia.next()
        info = pythia.infoPython()
        charges = 2 if self._process.has_tops else 1
        cross_section = charges * info.sigmaGen() * _PICOBARNS_PER_MILLIBARN
        return cross_section, info.weightSum() / info.nAccepted()

    def generate(self, indices: range) -> Collisions | None:
        """Make one collision per index. None if no shower ran to its end."""
        pythia, has_tops = self._pythia, self._process.has_tops
        kept, weights, counts, particles, quarks, angles = [], [], [], [], [], []
        for index in indices:
            self._thinning.weight = 1.0
            if not pythia.next():
                continue
            final = [_row(particle) for particle in pythia.event.particles() if particle.isFinal()]
            kept.append(index)
            counts.append(len(final))
            particles += final
            if has_tops:
                weights.append(1.0)
                # The antitop comes first when the proton supplies the antiquark.
                tops = (5, 6) if pythia.process[5].id() > 0 else (6, 5)
                quarks += _top_quarks(pythia.event, tops)
                angles.append([_decay_cosine(pythia.process, top) for top in tops])
            else:
                weights.append(self._thinning.weight * pythia.infoPython().weight())
        if not kept:
            return None
        identifiers = (self._seed << 32) + np.array(kept)
        signs = self._random.choice([1, -1] if has_tops else [1], len(kept))
        final_state = _vectors(particles, counts, signs)
        if not has_tops:
            return Collisions(identifiers, np.array(weights), final_state)
        lepton, hadron = np.transpose(angles)
        truth = {
            "mtop": np.full(len(kept), pythia.particleData.m0(6)),
            "cos_theta_lepton": lepton,
            "cos_theta_hadron": hadron,
        }
        top_quarks = _vectors(quarks, [4] * len(kept), signs)
        return Collisions(identifiers, np.array(weights), final_state, top_quarks, truth)


class _Thinning(pythia8mc.UserHooks):
    """Russian roulette on showers that, at 4 GeV, are short of jets.

    Most of a shower's time goes into softer emissions, which seldom add a jet. Survivors are
    weighted by the inverse of their chance, so no distribution changes.
    """

    def __init__(self, jets_sought: int, random: np.random.Generator) -> None:
        super().__init__()
        self._sought = jets_sought
        self._random = random
        # Anti-kT with R = 0.4, pT > 4 GeV and |η| < 3, from visible particles.
        self._jets = pythia8mc.SlowJet(-1, 0.4, 4.0, 3.0, 2, 2)
        self.weight = 1.0

    def canVetoPT(self) -> bool:
        return True

    def scaleVetoPT(self) -> float:
        return 4.0

    def doVetoPT(self, _stage: int, event: Any) -> bool:
        self._jets.analyze(event)
        missing = self._sought - self._jets.sizeJet()
        if missing > 1 or self._jets.pT(self._sought - 2) < 7.0:
            odds = 50.0
        else:
            odds = 4.0 if missing == 1 else 1.0
        # Pythia may start a shower again, and each pass is another draw.
        self.weight *= odds
        return self._random.random() * odds > 1


def _start(commands: Sequence[str], seed: int, thinning: _Thinning | None) -> Any:
    pythia = pythia8mc.Pythia("", False)
    for command in (*commands, "Random:setSeed = on", f"Random:seed = {seed}"):
        if not pythia.readString(command):
            raise InputError(f"this version of Pythia refuses the setting {command!r}")
    if thinning is not None:
        pythia.readString("Check:abortIfVeto = on")
        # The W has not decayed when the jets are counted, and must not count as one.
        pythia.readString("24:isVisible = off")
        pythia.setUserHooksPtr(thinning)
    if not pythia.init():
        raise InputError(f"Pythia cannot start with the settings {list(commands)}")
    return pythia


def _row(particle: Any) -> tuple[float, ...]:
    return particle.px(), particle.py(), particle.pz(), particle.e(), particle.id()


def _vectors(rows: list[tuple[float, ...]], counts: list[int], signs: Any) -> ak.Array:
    """Four-vectors, with CP applied where the sign is −1: pp̄ collisions are symmetric under it."""
    px, py, pz, energy, pdg_id = np.ascontiguousarray(np.array(rows).T)
    sign = np.repeat(signs, counts)
    pdg_id = np.where(np.isin(pdg_id, _SELF_CONJUGATE), pdg_id, sign * pdg_id).astype(np.int32)
    vectors = four_vectors(px=sign * px, py=sign * py, pz=sign * pz, E=energy, pdg_id=pdg_id)
    return ak.unflatten(vectors, counts)


def _products(record: Any, top: Any) -> tuple[Any, Any]:
    """A top quark's W and b."""
    return record[top.daughter1()], record[top.daughter2()]


def _down_and_up(record: Any, boson: Any) -> tuple[Any, Any]:
    """A W's charged lepton or down-type quark, and its partner."""
    first, second = record[boson.daughter1()], record[boson.daughter2()]
    return (first, second) if first.idAbs() % 2 else (second, first)


def _top_quarks(event: Any, tops: tuple[int, int]) -> list[tuple[float, ...]]:
    """The b, b̄, up- and down-type quarks, after the tops' recoil and before their own showers."""
    (_, b), (boson, anti_b) = (_products(event, event[event[top].iBotCopyId()]) for top in tops)
    down, up = _down_and_up(event, event[boson.iBotCopyId()])
    return [_row(quark) for quark in (b, anti_b, up, down)]


def _decay_cosine(hard: Any, top: int) -> float:
    """The cosine between the charged lepton or down-type quark and the b, in the W frame."""
    boson, b = _products(hard, hard[top])
    down, _ = _down_and_up(hard, boson)
    fermion, quark = down.p(), b.p()
    fermion.bstback(boson.p())
    quark.bstback(boson.p())
    return pythia8mc.costheta(fermion, quark)

"""Collisions from Pythia 8."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pythia8mc

from topstat._support.errors import InputError
from topstat.top.simulation.collisions import (
    BOTTOM,
    HEAVY_HADRONS,
    GeneratedEvents,
    Normalisation,
    Row,
    from_rows,
)
from topstat.top.simulation.processes import COMMON, Process
from topstat.top.simulation.selections import FOUR_JETS, Selection

_COLLISIONS_FOR_CROSS_SECTION = 50_000
_PICOBARNS_PER_MILLIBARN = 1e9
_LONGEST_ODDS = 50.0


class Generator:
    """One seeded stream of proton-antiproton collisions, in the detail that a selection needs."""

    def __init__(
        self,
        process: Process,
        commands: Sequence[str],
        *,
        seed: int,
        selection: Selection = FOUR_JETS,
    ) -> None:
        self._process = process
        self._selection = selection
        self._commands = (*COMMON, *process.commands, *process.decays, *commands)
        self._seed = seed
        self._random = np.random.default_rng([seed, 0])
        self._thinning = _Thinning(process.jets_sought, self._random)
        self._pythia = _start(self._commands, seed, self._thinning if process.jets_sought else None)
        self._jets = _jet_finder()
        if process.seldom_has_jets:
            for lepton in (11, 13, 15):
                self._pythia.readString(f"{lepton}:isVisible = off")

    @property
    def name(self) -> str:
        """The generator and its version."""
        return f"Pythia {self._pythia.parm('Pythia:versionNumber'):.3f}"

    @property
    def commands(self) -> tuple[str, ...]:
        """Every setting that was changed from Pythia's default."""
        return self._commands

    def normalisation(self) -> Normalisation:
        """The cross-sections, and the mean weight of a collision.

        Pythia takes thinned showers out of its own tally, so runs without showers give these.
        """
        process = self._process
        cross_section, mean_weight = _integrate(self._commands, self._seed)
        cross_section *= (2 if process.mirrored else 1) * process.hadron_level_fraction
        unforced = [command for command in self._commands if command not in process.decays]
        return Normalisation(cross_section, mean_weight, _integrate(unforced, self._seed)[0])

    def generate(self, indices: range) -> GeneratedEvents | None:
        """Make one collision per index. None if none was kept."""
        pythia, process, selection = self._pythia, self._process, self._selection
        labelled = process.labels_quarks and not selection.hadrons
        row = _tracked_row if selection.tagger == "tracks" else _row
        kept, weights, final_states, hadrons, quarks, angles = [], [], [], [], [], []
        for index in indices:
            if not (weight := self._next()):
                continue
            kept.append(index)
            weights.append(weight)
            record = pythia.event.particles()
            final_states.append([row(particle) for particle in record if particle.isFinal()])
            if selection.hadrons:
                hadrons.append(_heavy_hadrons(record))
            if labelled:
                # The antitop comes first when the proton supplies the antiquark.
                tops = (5, 6) if pythia.process[5].id() > 0 else (6, 5)
                quarks.append(_top_quarks(pythia.event, tops))
                angles.append([_decay_cosine(pythia.process, top) for top in tops])
        if not kept:
            return None
        signs = self._random.choice([1, -1] if process.mirrored else [1], len(kept))
        truth = {"mtop": np.full(len(kept), pythia.particleData.m0(6))} if process.has_tops else {}
        if labelled:
            truth["cos_theta_lepton"], truth["cos_theta_hadron"] = np.transpose(angles)
        return GeneratedEvents(
            identifiers=(self._seed << 32) + np.array(kept),
            weights=np.array(weights),
            particles=from_rows(final_states, signs),
            top_quarks=from_rows(quarks, signs) if labelled else None,
            truth=truth,
            heavy_hadrons=from_rows(hadrons, signs) if selection.hadrons else None,
        )

    def _next(self) -> float:
        """Make a collision, and return its weight: 0 if it is not kept."""
        pythia, process = self._pythia, self._process
        self._thinning.weight = 1.0
        if not pythia.next():
            return 0.0
        odds = self._odds() if process.seldom_has_jets else 1.0
        if odds > 1 and self._random.random() * odds > 1:
            return 0.0
        if process.has_bottom is not None and process.has_bottom != _has_bottom(pythia.event):
            return 0.0
        if self._selection.hadrons and not pythia.forceHadronLevel():
            return 0.0
        if process.has_tops:
            return 1.0
        return odds * self._thinning.weight * pythia.infoPython().weight()

    def _odds(self) -> float:
        """Against keeping a shower: (threshold/pT)⁴ of the last jet that the selection needs."""
        if (stored := self._selection.stored) is None:
            return 1.0
        needed = stored.jets + self._process.fakes_lepton
        self._jets.analyze(self._pythia.event)
        if self._jets.sizeJet() < needed:
            return _LONGEST_ODDS
        return min(max((stored.jet_pt / self._jets.pT(needed - 1)) ** 4, 1.0), _LONGEST_ODDS)


class _Thinning(pythia8mc.UserHooks):
    """Russian roulette on showers that, at 4 GeV, are short of jets.

    Most of a shower's time goes into softer emissions, which seldom add a jet. Survivors are
    weighted by the inverse of their chance, so no distribution changes.
    """

    def __init__(self, jets_sought: int, random: np.random.Generator) -> None:
        super().__init__()
        self._sought = jets_sought
        self._random = random
        self._jets = _jet_finder()
        self.weight = 1.0

    def canVetoPT(self) -> bool:
        return True

    def scaleVetoPT(self) -> float:
        return 4.0

    def doVetoPT(self, _stage: int, event: Any) -> bool:
        self._jets.analyze(event)
        missing = self._sought - self._jets.sizeJet()
        if missing > 1 or self._jets.pT(self._sought - 2) < 7.0:
            odds = _LONGEST_ODDS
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


def _integrate(commands: Sequence[str], seed: int) -> tuple[float, float]:
    """The cross-section in pb, and the mean weight."""
    pythia = _start((*commands, "PartonLevel:all = off"), seed, None)
    for _ in range(_COLLISIONS_FOR_CROSS_SECTION):
        pythia.next()
    info = pythia.infoPython()
    return info.sigmaGen() * _PICOBARNS_PER_MILLIBARN, info.weightSum() / info.nAccepted()


def _jet_finder() -> Any:
    """Anti-kT with R = 0.4, pT > 4 GeV and |η| < 3, from visible particles."""
    return pythia8mc.SlowJet(-1, 0.4, 4.0, 3.0, 2, 2)


def _has_bottom(event: Any) -> bool:
    return any(each.idAbs() == BOTTOM and each.isFinal() for each in event.particles())


def _row(particle: Any) -> Row:
    return particle.px(), particle.py(), particle.pz(), particle.e(), particle.id()


def _tracked_row(particle: Any) -> Row:
    if not (charge := particle.charge()):
        return *_row(particle), 0, 0, 0, 0
    return *_row(particle), charge, particle.xProd(), particle.yProd(), particle.zProd()


def _heavy_hadrons(record: Sequence[Any]) -> list[Row]:
    return [_row(particle) for particle in record if particle.idAbs() in HEAVY_HADRONS]


def _products(record: Any, top: Any) -> tuple[Any, Any]:
    """A top quark's W and b."""
    return record[top.daughter1()], record[top.daughter2()]


def _down_and_up(record: Any, boson: Any) -> tuple[Any, Any]:
    """A W's charged lepton or down-type quark, and its partner."""
    first, second = record[boson.daughter1()], record[boson.daughter2()]
    return (first, second) if first.idAbs() % 2 else (second, first)


def _top_quarks(event: Any, tops: tuple[int, int]) -> list[Row]:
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

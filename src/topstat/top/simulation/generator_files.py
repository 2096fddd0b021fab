"""Collisions from another generator's HepMC3 or Les Houches file."""

import gzip
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from io import BufferedIOBase
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyhepmc
import pylhe
from particle import pdgid

from topstat._support.errors import InputError, located
from topstat.top.simulation.collisions import (
    GLUON,
    HEAVY_HADRONS,
    GeneratedEvents,
    Normalisation,
    Row,
    from_rows,
)
from topstat.top.simulation.hepmc_lines import sound_events
from topstat.top.simulation.selections import Selection

_FINAL = 1
_PARTONS = {1, 2, 3, 4, 5, GLUON}
_MUST_DECAY = {6: "top quark", 23: "Z boson", 24: "W boson", 25: "Higgs boson"}
_HEADER_BYTES = 1 << 16


@dataclass(frozen=True)
class _Format:
    name: str
    opening: bytes
    event_starts: tuple[bytes, ...]
    closing: bytes


_HEPMC = _Format("HepMC3", b"HepMC::Asciiv3-START", (b"E ",), b"HepMC::Asciiv3-END_EVENT_LISTING")
_LHE = _Format(
    "Les Houches", b"<LesHouchesEvents", (b"<event>", b"<event "), b"</LesHouchesEvents>"
)


@dataclass(frozen=True)
class _Event:
    weight: float
    final_state: list[Row]
    heavy_hadrons: list[Row]
    # The file's best estimate so far, in pb.
    cross_section: float | None


class GeneratorFile:
    """A file's events, in order. Its length and its end are checked before any is read."""

    commands: tuple[str, ...] = ()

    def __init__(self, path: Path, *, seed: int, selection: Selection, mass: float | None) -> None:
        self._path, self._seed, self._mass = path, seed, mass
        self._tracked = selection.tagger == "tracks"
        with located(path):
            kind, self.length = _survey(path)
        self.name = f"{kind.name} file {path.name}"
        self._events = _read_lhe(path) if kind is _LHE else _read_hepmc(path, self._tracked)
        self._read, self._total_weight = 0, 0.0
        self._cross_section: float | None = None

    def normalisation(self) -> Normalisation:
        """The file's cross-section, and the mean weight of the events that were read."""
        if self._total_weight <= 0:
            raise InputError(f"{self._path}: the events' weights must have a positive sum")
        # Generators write 0 or −1 for a cross-section that they do not know.
        known = self._cross_section if (self._cross_section or 0) > 0 else None
        return Normalisation(known, self._total_weight / self._read)

    def generate(self, indices: range) -> GeneratedEvents:
        """The next events, one per index."""
        with located(self._path):
            events = self._next(len(indices))
            kinds = {abs(row[4]) for event in events for row in event.final_state}
            if self._tracked and kinds & _PARTONS:
                raise InputError("its events end in partons, and tracks need hadrons; hadronise it")
            for undecayed in kinds & set(_MUST_DECAY):
                name = _MUST_DECAY[int(undecayed)]
                raise InputError(f"its final state has a {name}; let the generator decay it")
        hadrons = None if kinds & _PARTONS else from_rows([event.heavy_hadrons for event in events])
        return GeneratedEvents(
            identifiers=(self._seed << 32) + np.array(indices),
            weights=np.array([event.weight for event in events]),
            particles=from_rows([event.final_state for event in events]),
            truth={} if self._mass is None else {"mtop": np.full(len(events), self._mass)},
            heavy_hadrons=hadrons,
        )

    def _next(self, count: int) -> list[_Event]:
        events = []
        # The readers answer a damaged event with an exception, a warning or an early end.
        with warnings.catch_warnings(action="ignore"):
            try:
                for event in islice(self._events, count):
                    if not event.final_state or not np.isfinite(event.final_state).all():
                        break
                    if not np.isfinite([event.weight, event.cross_section or 0]).all():
                        break
                    events.append(event)
            except InputError:
                raise
            except (ValueError, IndexError, RuntimeError) as error:
                raise self._damaged(len(events), f" ({error})") from error
        if len(events) < count:
            raise self._damaged(len(events), "")
        self._read += count
        self._total_weight += sum(event.weight for event in events)
        self._cross_section = events[-1].cross_section
        return events

    def _damaged(self, sound: int, reason: str) -> InputError:
        place = f"event {self._read + sound + 1:,} of {self.length:,}"
        return InputError(f"{place} is damaged{reason}; copy or generate the file again")


def _open(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(path) if is_gzipped else path.open("rb")


def _survey(path: Path) -> tuple[_Format, int]:
    """The file's format and number of events. Both libraries take a cut file for a whole one."""
    try:
        with _open(path) as file:
            head = file.read(_HEADER_BYTES)
            if (
                kind := next((each for each in (_HEPMC, _LHE) if each.opening in head), None)
            ) is None:
                hint = "convert it from HepMC2" if b"HepMC::IO_GenEvent" in head else "give one"
                raise InputError(f"it is not a HepMC3 or Les Houches text file; {hint}")
            file.seek(0)
            count, is_closed = 0, False
            for line in file:
                if line.lstrip().startswith(kind.event_starts):
                    count, is_closed = count + 1, False
                is_closed |= kind.closing in line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError("its compressed data are truncated or damaged; copy it again") from error
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    if not is_closed:
        raise InputError(
            f"it is truncated: {count:,} events start, but {kind.closing.decode()} does not "
            "follow; copy it again, or let its generator finish"
        )
    if not count:
        raise InputError("it holds no events; generate some")
    return kind, count


def _read_hepmc(path: Path, tracked: bool) -> Iterator[_Event]:
    cross_section = None
    with _open(path) as text, _open(path) as file, pyhepmc.open(file, format="hepmc3") as events:
        for _, event in zip(sound_events(text), events, strict=False):
            event.set_units(pyhepmc.Units.GEV, pyhepmc.Units.MM)
            # As text, since the library's own parser crashes on the short form of the line.
            if "GenCrossSection" in event.attributes:
                cross_section = float(event.attributes["GenCrossSection"].astype(str).split()[0])
            table = event.numpy.particles
            rows = np.stack([table.px, table.py, table.pz, table.e, table.pid], axis=1)
            is_final = table.status == _FINAL
            final_state = rows[is_final].tolist()
            if tracked:
                details = _charges_and_origins(event, np.flatnonzero(is_final).tolist())
                final_state = [
                    (*row, *more) for row, more in zip(final_state, details, strict=True)
                ]
            heavy_hadrons = rows[np.isin(abs(table.pid), list(HEAVY_HADRONS))].tolist()
            weight = event.weights[0] if len(event.weights) else 1.0
            yield _Event(weight, final_state, heavy_hadrons, cross_section)


def _charges_and_origins(event: Any, rows: list[int]) -> Iterator[Row]:
    """Origins are measured from the first vertex, which is the collision's."""
    particles, collision = event.particles, event.vertices[0].position
    for row in rows:
        origin = particles[row].production_vertex.position - collision
        yield _charge(particles[row].pid), origin.x, origin.y, origin.z


@cache
def _charge(pdg_id: int) -> float:
    return float(pdgid.charge(pdg_id) or 0)


def _read_lhe(path: Path) -> Iterator[_Event]:
    with _open(path) as file:
        opening = next(line for line in file if line.lstrip().startswith(_LHE.event_starts))
        file.seek(0)
        # With an event's attributes pylhe reads its other weights too, which may be ill-formed.
        content = pylhe.LHEFile.frombuffer(file, with_attributes=b"trials" in opening)
        strategy, processes = abs(content.init.initInfo.weightingStrategy), content.init.procInfo
        if strategy in (1, 2) and len(processes) > 1:
            raise InputError(
                f"with weighting strategy {strategy} its processes are not yet mixed in "
                "proportion; unweight it, or write one file for each process"
            )
        # Sherpa writes its header before it knows the cross-section, with a 1 in each place.
        is_placeholder = all((p.xSection, p.error, p.unitWeight) == (1, 1, 1) for p in processes)
        stated = None if is_placeholder else sum(process.xSection for process in processes)
        total, trials = 0.0, 0.0
        for event in content.events:
            if len(event.particles) != event.eventinfo.nparticles:
                return
            final = [each for each in event.particles if each.status == _FINAL]
            rows: list[Row] = [(each.px, each.py, each.pz, each.e, each.id) for each in final]
            weight, attributes = event.eventinfo.weight, event.attributes or {}
            total += weight
            # Sherpa counts the attempts that each event took, and the failed ones weigh nothing.
            trials += max(float(attributes.get("trials", 1)), 0)
            # In strategies 1 and 4 the weights are in pb, and their mean is the cross-section.
            # So are Sherpa's in any strategy, unless they have been set to ±1.
            in_pb = strategy in (1, 4) or (
                is_placeholder and "trials" in attributes and abs(weight) != 1
            )
            yield _Event(weight, rows, [], total / trials if in_pb and trials else stated)

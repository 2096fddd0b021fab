"""Generate or read collisions, detect them, and write one sample."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from topstat._support.errors import InputError, unknown_name
from topstat._support.extras import require_extra
from topstat._support.parallel import map_blocks
from topstat._support.storage.files import AnyPath, atomic_file
from topstat._support.storage.outputs import check_replaceable
from topstat.events.formats import open_parquet
from topstat.events.table import Events
from topstat.top.simulation.processes import PROCESSES, VARIATIONS, Process
from topstat.top.simulation.response import RUN1, Detector
from topstat.top.simulation.selections import SELECTIONS, Selection
from topstat.top.simulation.writing import METADATA_KEY, write_sample

if TYPE_CHECKING:
    from topstat.top.simulation.generator_files import GeneratorFile
    from topstat.top.simulation.pythia import Generator

# The detector's random numbers are drawn batch by batch, so these are part of what a seed means.
_BATCH = 4_000
_THINNED_BATCH = 40_000
_DEFAULT_COLLISIONS = 20_000
_MAX_SEED = 900_000_000  # Pythia's limit.
_MAX_COLLISIONS = 1 << 32  # What fits in an identifier beside the seed.
_MASS_RANGE = (100.0, 500.0)
_FROM_FILE = Process(())


@dataclass(frozen=True)
class SimulatedSample:
    """The events, before rounding, and the record that is stored with them."""

    events: Events
    provenance: dict[str, Any]

    @property
    def effective_events(self) -> float:
        """(Σw)²/Σw²."""
        return float(self.events.weights.sum() ** 2 / (self.events.weights**2).sum())

    @property
    def stored_cross_section(self) -> float | None:
        """The cross-section of the stored events in pb, efficiencies included, if it is known."""
        unit = self.provenance["pb_per_weight"]
        return None if unit is None else float(self.events.weights.sum() * unit)


def simulate(
    source: AnyPath,
    out: AnyPath,
    *,
    collisions: int | None = None,
    seed: int = 1,
    mass: float | None = None,
    variation: str = "nominal",
    selection: str | None = None,
    detector: AnyPath | None = None,
    overwrite: bool = False,
) -> SimulatedSample:
    """Pass collisions through the detector, and write those that it stores to a Parquet file.

    `source` is a process for Pythia to generate, or a HepMC3 or Les Houches file. `collisions`
    defaults to 20,000, or to all of a file. `mass` is the top quark's; for a file it is only a
    label. `selection` defaults to the process's own, and `detector`, a settings file, to the
    Run I detector. The same arguments give the same events. A file that this function did not
    write is replaced only with `overwrite`.
    """
    name = str(source)
    process = _process(name)
    is_file = process is _FROM_FILE
    selection = process.selection if selection is None else selection
    _check_options(Path(out), collisions, seed, variation, selection)
    _check_suits(name, process, mass, variation, selection)
    inputs = [*([name] if is_file else []), *([detector] if detector else [])]
    check_replaceable(out, inputs, written_by="simulate", is_ours=_is_simulated, force=overwrite)
    chosen = SELECTIONS[selection]
    settings = chosen.applied_to(Detector.from_file(RUN1 if detector is None else detector))
    readers = ("pyhepmc", "pylhe", "particle") if is_file else ("pythia8mc",)
    require_extra("simulate", "fastjet", *readers)

    with atomic_file(out) as draft:
        # An output that cannot be written should fail now, and not after the long run.
        draft.touch()
        generator, collisions = _start(name, chosen, collisions, seed, mass, variation)
        events = _detect_all(name, generator, process, chosen, settings, collisions, seed)
        # Weights average 1, so that a histogram of them is on the scale of the number of events.
        unit = abs(events.weights).mean()
        events = events.with_columns({"weight": events.weights / unit})
        options: dict[str, Any] = {"collisions": collisions, "seed": seed, "mass": mass}
        options |= {"variation": variation, "selection": selection, "detector": detector}
        options["out"] = Path(out).name
        label = "" if is_file else f": {VARIATIONS[variation].description}"
        provenance = {
            "command": _command(Path(name).name, options),
            "process": Path(name).name,
            "variation": variation,
            "selection": selection,
            "seed": seed,
            "generated": collisions,
            **_cross_sections(generator, _efficiency(process, chosen, settings) * unit, collisions),
            "generator": generator.name + label,
            "generator_settings": generator.commands,
            "detector": settings.model_dump(),
        }
        write_sample(draft, events, provenance)
    return SimulatedSample(events, provenance)


def _is_simulated(path: Path) -> bool:
    """Under this name: tools carry the record over to the files that they derive from a sample."""
    with open_parquet(path) as file:
        record = json.loads((file.schema_arrow.metadata or {}).get(METADATA_KEY.encode(), "{}"))
    return shlex.split(record.get("command", ""))[-2:] == ["--out", path.name]


def _process(name: str) -> Process:
    if name in PROCESSES:
        return PROCESSES[name]
    if Path(name).suffix or Path(name).exists():
        return _FROM_FILE
    raise unknown_name("process", name, PROCESSES)


def _check_options(
    out: Path, collisions: int | None, seed: int, variation: str, selection: str
) -> None:
    if variation not in VARIATIONS:
        raise unknown_name("variation", variation, VARIATIONS)
    if selection not in SELECTIONS:
        raise unknown_name("selection", selection, SELECTIONS)
    if collisions is not None and not 1 <= collisions <= _MAX_COLLISIONS:
        raise InputError(f"collisions must be from 1 to {_MAX_COLLISIONS:,}, not {collisions}")
    if not 1 <= seed <= _MAX_SEED:
        raise InputError(f"the seed must be from 1 to {_MAX_SEED:,}, not {seed}")
    if out.suffix != ".parquet" or out.is_dir():
        raise InputError(f"{out}: the output must be a file whose name ends in .parquet")


def _check_suits(
    name: str, process: Process, mass: float | None, variation: str, selection: str
) -> None:
    low, high = _MASS_RANGE
    if process is _FROM_FILE and variation != "nominal":
        raise InputError(f"{name}: a variation changes Pythia, not a file; leave it out")
    if mass is not None and not process.has_tops and process is not _FROM_FILE:
        raise InputError(f"{name} has no top quarks; leave out the mass")
    if process.has_tops if mass is None else not low <= mass <= high:
        raise InputError(f"{name} needs a top mass from {low:g} to {high:g} GeV; give --mass")
    if process.hadron_level_fraction < 1 and not SELECTIONS[selection].hadrons:
        raise InputError(f"{name} needs τ decays, which {selection} lacks; leave out the selection")


def _start(
    name: str,
    selection: Selection,
    collisions: int | None,
    seed: int,
    mass: float | None,
    variation: str,
) -> "tuple[Generator | GeneratorFile, int]":
    """The source of collisions, and how many to take from it."""
    if name not in PROCESSES:
        from topstat.top.simulation.generator_files import GeneratorFile

        file = GeneratorFile(Path(name), seed=seed, selection=selection, mass=mass)
        return file, min(collisions or file.length, file.length)
    from topstat.top.simulation.pythia import Generator

    commands = (*(() if mass is None else (f"6:m0 = {mass}",)), *VARIATIONS[variation].commands)
    generator = Generator(PROCESSES[name], commands, seed=seed, selection=selection)
    return generator, collisions or _DEFAULT_COLLISIONS


def _detect_all(
    name: str,
    generator: "Generator | GeneratorFile",
    process: Process,
    selection: Selection,
    detector: Detector,
    collisions: int,
    seed: int,
) -> Events:
    from topstat.top.simulation.detector import detect, prescale

    random = np.random.default_rng([seed, 1])

    def make(indices: range) -> Events | None:
        if (batch := generator.generate(indices)) is None:
            return None
        fake_lepton = process.fakes_lepton
        events = detect(batch, detector, random, selection=selection, fake_lepton=fake_lepton)
        if events and process.soft_event_weight and selection.stored is None:
            return prescale(events, detector.stored, process.soft_event_weight, random)
        return events

    size = _THINNED_BATCH if process.jets_sought else _BATCH
    batches = [range(start, min(start + size, collisions)) for start in range(0, collisions, size)]
    # The stream is sequential: for more cores, run several seeds.
    tables = [table for table in map_blocks(make, batches, workers=1, label=name) if table]
    if not tables:
        raise InputError(
            f"none of the {collisions:,} collisions passed the detector's thresholds; "
            "generate more, or loosen the thresholds"
        )
    return Events.concatenate(tables)


def _efficiency(process: Process, selection: Selection, detector: Detector) -> float:
    """The chance that the leptons are identified, and that a jet fakes one."""
    first = detector.fakes.probability if process.fakes_lepton else detector.leptons.efficiency
    return first * (detector.leptons.efficiency if selection.emu else 1)


def _cross_sections(
    generator: "Generator | GeneratorFile", scale: float, collisions: int
) -> dict[str, float | None]:
    known = generator.normalisation()
    total, total_weight = known.cross_section, collisions * known.mean_weight
    return {
        "cross_section_pb": total,
        "inclusive_cross_section_pb": known.inclusive_cross_section,
        "pb_per_weight": None if total is None else total * scale / total_weight,
    }


def _command(source: str, options: dict[str, Any]) -> str:
    words = ["topstat", "simulate", source]
    for name, value in options.items():
        words += [] if value is None else [f"--{name}", str(value)]
    return shlex.join(words)

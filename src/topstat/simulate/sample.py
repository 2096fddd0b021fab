"""Generate, detect and write one sample."""

import shlex
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from topstat.errors import InputError, unknown_name
from topstat.events.table import Events
from topstat.parallel import map_blocks
from topstat.simulate.processes import PROCESSES, VARIATIONS
from topstat.simulate.settings import RUN1, Detector
from topstat.simulate.writing import write_sample
from topstat.storage.files import AnyPath, atomic_file

# The detector's random numbers are drawn batch by batch, so these are part of what a seed means.
_BATCH = 4_000
_THINNED_BATCH = 40_000
_MAX_SEED = 900_000_000  # Pythia's limit.
_MAX_COLLISIONS = 1 << 32  # What fits in an identifier beside the seed.
_MASS_RANGE = (100.0, 500.0)


@dataclass(frozen=True)
class Sample:
    """The events, before rounding, and the record that is stored with them."""

    events: Events
    provenance: dict[str, Any]

    @property
    def effective_events(self) -> float:
        """(Σw)²/Σw²."""
        return float(self.events.weights.sum() ** 2 / (self.events.weights**2).sum())

    @property
    def stored_cross_section(self) -> float:
        """The cross-section of the stored events in pb, efficiencies included."""
        return float(self.events.weights.sum() * self.provenance["pb_per_weight"])


def simulate(
    process: str,
    out: AnyPath,
    *,
    collisions: int,
    seed: int,
    mass: float | None = None,
    variation: str = "nominal",
    detector: AnyPath | None = None,
) -> Sample:
    """Generate collisions, and write those that the detector stores to a Parquet file.

    `mass` is the top quark's, for `ttbar` alone. `detector` is a settings file, and defaults to
    the Run I detector. The same arguments give the same events.
    """
    _check(process, Path(out), collisions, seed, mass, variation)
    settings = Detector.from_file(RUN1 if detector is None else detector)
    if absent := [name for name in ("pythia8mc", "fastjet") if find_spec(name) is None]:
        raise InputError(
            f"simulating needs {' and '.join(absent)}; "
            "install the extra with: pip install 'topstat[simulate]'"
        )
    options = {"mass": mass, "variation": variation, "detector": detector}
    options = {"collisions": collisions, "seed": seed, **options, "out": Path(out).name}
    command = ["topstat", "simulate", process]
    for name, value in options.items():
        command += [] if value is None else [f"--{name}", str(value)]

    with atomic_file(out) as draft:
        # An output that cannot be written should fail now, and not after the long run.
        draft.touch()
        sample = _run(process, variation, mass, collisions, seed, settings)
        sample = Sample(sample.events, {"command": shlex.join(command), **sample.provenance})
        write_sample(draft, sample.events, sample.provenance)
    return sample


def _check(
    process: str, out: Path, collisions: int, seed: int, mass: float | None, variation: str
) -> None:
    if process not in PROCESSES:
        raise unknown_name("process", process, PROCESSES)
    if variation not in VARIATIONS:
        raise unknown_name("variation", variation, VARIATIONS)
    if not 1 <= collisions <= _MAX_COLLISIONS:
        raise InputError(f"collisions must be from 1 to {_MAX_COLLISIONS:,}, not {collisions}")
    if not 1 <= seed <= _MAX_SEED:
        raise InputError(f"the seed must be from 1 to {_MAX_SEED:,}, not {seed}")
    low, high = _MASS_RANGE
    if not PROCESSES[process].has_tops:
        if mass is not None:
            raise InputError(f"{process} has no top quarks; leave out the mass")
    elif mass is None or not low <= mass <= high:
        raise InputError(f"{process} needs a top mass from {low:g} to {high:g} GeV; give --mass")
    if out.suffix != ".parquet" or out.is_dir():
        raise InputError(f"{out}: the output must be a file whose name ends in .parquet")


def _run(
    name: str, variation: str, mass: float | None, collisions: int, seed: int, detector: Detector
) -> Sample:
    from topstat.simulate.detector import detect, prescale
    from topstat.simulate.pythia import Generator

    process, change = PROCESSES[name], VARIATIONS[variation]
    mass_setting = () if mass is None else (f"6:m0 = {mass}",)
    generator = Generator(process, (*mass_setting, *change.commands), seed=seed)
    random = np.random.default_rng([seed, 1])

    def make(indices: range) -> Events | None:
        if (batch := generator.generate(indices)) is None:
            return None
        events = detect(batch, detector, random, fake_lepton=process.fakes_lepton)
        if events and process.soft_event_weight:
            return prescale(events, detector.stored, process.soft_event_weight, random)
        return events

    size = _THINNED_BATCH if process.jets_sought else _BATCH
    batches = [range(start, min(start + size, collisions)) for start in range(0, collisions, size)]
    # Pythia's stream is sequential: for more cores, run several seeds.
    tables = [table for table in map_blocks(make, batches, workers=1, label=name) if table]
    if not tables:
        raise InputError(
            f"none of the {collisions:,} collisions passed the detector's thresholds; "
            "generate more, or loosen the thresholds"
        )
    events = Events.concatenate(tables)

    cross_section, mean_weight = generator.normalisation()
    efficiency = detector.fakes.probability if process.fakes_lepton else detector.leptons.efficiency
    # Weights average 1, so that a histogram of them is on the scale of the number of events.
    unit = events.weights.mean()
    provenance = {
        "process": name,
        "variation": variation,
        "seed": seed,
        "generated": collisions,
        "cross_section_pb": cross_section,
        "pb_per_weight": cross_section * efficiency * unit / (collisions * mean_weight),
        "generator": f"{generator.name}: {change.description}",
        "generator_settings": generator.commands,
        "detector": detector.model_dump(),
    }
    return Sample(events.with_columns({"weight": events.weights / unit}), provenance)

"""The processes that can be generated, and their variations, as Pythia settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Process:
    """A hard process, and how its events become lepton + jets candidates."""

    commands: tuple[str, ...]
    # Only t → bℓν is generated, and half the events are mirrored to stand for the antitop's.
    has_tops: bool = False
    fakes_lepton: bool = False
    # Showers that are not heading for this many jets are thinned out. 0 keeps them all.
    jets_sought: int = 0
    # Stored events with a soft fourth jet are many, and only the tagged subsamples take them.
    # Those that weigh less than this are prescaled up to it.
    soft_event_weight: float = 0.0


@dataclass(frozen=True)
class Variation:
    """A change to the generator."""

    description: str
    commands: tuple[str, ...] = ()


COMMON = (
    "Print:quiet = on",
    "Beams:idB = -2212",
    "Beams:eCM = 1800",
    "PartonLevel:MPI = off",
    "HadronLevel:all = off",
    "Check:event = off",
)


def _favour_hard_collisions(*, min_pt: float, power: float) -> tuple[str, ...]:
    return (
        f"PhaseSpace:pTHatMin = {min_pt}",
        "PhaseSpace:bias2Selection = on",
        f"PhaseSpace:bias2SelectionPow = {power}",
        "PhaseSpace:bias2SelectionRef = 50",
    )


PROCESSES = {
    "ttbar": Process(
        (
            "Top:gg2ttbar = on",
            "Top:qqbar2ttbar = on",
            "6:onMode = off",
            "6:onIfAny = 5",
            "24:onMode = off",
            "24:onPosIfAny = 11 13",
            "24:onNegIfAny = 1 2 3 4 5",
        ),
        has_tops=True,
    ),
    "wjets": Process(
        (
            "WeakBosonAndParton:qqbar2Wg = on",
            "WeakBosonAndParton:qg2Wq = on",
            "24:onMode = off",
            "24:onIfAny = 11 13",
            *_favour_hard_collisions(min_pt=15, power=2),
        ),
        jets_sought=4,
        soft_event_weight=1.5,
    ),
    "multijet": Process(
        ("HardQCD:all = on", *_favour_hard_collisions(min_pt=25, power=3)),
        fakes_lepton=True,
        jets_sought=5,
        soft_event_weight=1.0,
    ),
}

VARIATIONS = {
    "nominal": Variation("simple shower, NNPDF2.3 LO"),
    "isr_off": Variation("no initial-state radiation", ("PartonLevel:ISR = off",)),
    # The factor multiplies pT², so 1/4 halves the scale of αs.
    "fsr_up": Variation(
        "more final-state radiation: αs at half the scale", ("TimeShower:renormMultFac = 0.25",)
    ),
    "fsr_down": Variation(
        "less final-state radiation: αs at twice the scale", ("TimeShower:renormMultFac = 4",)
    ),
    "pdf": Variation("CTEQ6L1 parton densities", ("PDF:pSet = 8",)),
    "vincia": Variation(
        "Vincia shower, standing in for a second generator",
        ("PartonShowers:model = 2", "Print:verbosity = 0"),
    ),
}

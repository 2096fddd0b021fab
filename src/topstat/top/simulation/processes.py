"""The processes that can be generated, and their variations, as Pythia settings."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Process:
    """A hard process, and how its events become candidates."""

    commands: tuple[str, ...]
    # Forced decays.
    decays: tuple[str, ...] = ()
    # The branching fraction of those that Pythia leaves out of its cross-section.
    hadron_level_fraction: float = 1.0
    selection: str = "four_jets"
    has_tops: bool = False
    # It is tt̄ → bℓν b̄qq̄′, so jets can be matched to those quarks.
    labels_quarks: bool = False
    # One charge is generated, and half the events are mirrored to stand for the other.
    mirrored: bool = False
    # If given, only the showers that made a b quark are kept, or only those that made none.
    has_bottom: bool | None = None
    # Showers that ended short of the selection's jets are thinned out before hadronisation.
    seldom_has_jets: bool = False
    fakes_lepton: bool = False
    # Showers that are not heading for this many jets are thinned out. 0 keeps them all.
    jets_sought: int = 0
    # Stored events with a soft fourth jet are many, and only the tagged subsamples take them.
    # Those that weigh less than this are prescaled up to it.
    soft_event_weight: float = 0.0


@dataclass(frozen=True)
class GeneratorVariation:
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


def _w_decays(*, positive: str, negative: str) -> tuple[str, ...]:
    return ("24:onMode = off", f"24:onPosIfAny = {positive}", f"24:onNegIfAny = {negative}")


_TTBAR = ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on")
_W_AND_PARTON = ("WeakBosonAndParton:qqbar2Wg = on", "WeakBosonAndParton:qg2Wq = on")
_WW = ("WeakDoubleBoson:ffbar2WW = on",)

_TOP_TO_B = ("6:onMode = off", "6:onIfAny = 5")
_W_TO_LEPTON = ("24:onMode = off", "24:onIfAny = 11 13")
_WW_TO_LEPTON_JETS = _w_decays(positive="11 13", negative="1 2 3 4 5")
_WW_TO_E_MU = _w_decays(positive="11", negative="13")
# As in Pythia's table of decays.
_TAU_TO_ELECTRON, _TAU_TO_MUON = 0.1772832, 0.1731072

_SINGLE_TOP = Process((), (*_TOP_TO_B, *_W_TO_LEPTON), selection="two_jets", has_tops=True)
_W_JETS = Process(
    (*_W_AND_PARTON, *_favour_hard_collisions(min_pt=10, power=2)),
    _W_TO_LEPTON,
    selection="two_jets",
    seldom_has_jets=True,
)

PROCESSES = {
    "ttbar": Process(
        _TTBAR,
        (*_TOP_TO_B, *_WW_TO_LEPTON_JETS),
        has_tops=True,
        labels_quarks=True,
        mirrored=True,
    ),
    "wjets": Process(
        (*_W_AND_PARTON, *_favour_hard_collisions(min_pt=15, power=2)),
        _W_TO_LEPTON,
        jets_sought=4,
        soft_event_weight=1.5,
    ),
    "multijet": Process(
        ("HardQCD:all = on", *_favour_hard_collisions(min_pt=25, power=3)),
        fakes_lepton=True,
        jets_sought=5,
        soft_event_weight=1.0,
    ),
    "single_top_s": replace(_SINGLE_TOP, commands=("Top:ffbar2tqbar(s:W) = on",)),
    "single_top_t": replace(_SINGLE_TOP, commands=("Top:qq2tq(t:W) = on",)),
    "wjj": replace(_W_JETS, has_bottom=False),
    "wbb": replace(
        _W_JETS,
        commands=(
            *_W_JETS.commands,
            "Enhancements:doEnhance = on",
            "EnhancedSplittings:List = {fsr:G2BB=10}",
        ),
        has_bottom=True,
    ),
    "ww": Process(_WW, _WW_TO_LEPTON_JETS, selection="two_jets", mirrored=True),
    "wz": Process(
        ("WeakDoubleBoson:ffbar2ZW = on",),
        (*_W_TO_LEPTON, "23:onMode = off", "23:onIfAny = 1 2 3 4 5"),
        selection="two_jets",
    ),
    "ttbar_dilepton": Process(
        _TTBAR,
        (*_TOP_TO_B, "24:onMode = off", "24:onIfAny = 11 13 15"),
        selection="two_jets",
        has_tops=True,
    ),
    "fake_jj": Process(
        ("HardQCD:all = on", *_favour_hard_collisions(min_pt=20, power=3.5)),
        selection="two_jets",
        fakes_lepton=True,
        seldom_has_jets=True,
    ),
    "ttbar_emu": Process(
        _TTBAR, (*_TOP_TO_B, *_WW_TO_E_MU), selection="emu", has_tops=True, mirrored=True
    ),
    "ztautau_emu": Process(
        (
            "WeakBosonAndParton:qqbar2gmZg = on",
            "WeakBosonAndParton:qg2gmZq = on",
            "23:mMin = 20",
            *_favour_hard_collisions(min_pt=10, power=2.5),
        ),
        (
            *("23:onMode = off", "23:onIfAny = 15"),
            *("15:onMode = off", "15:onPosIfAny = 11", "15:onNegIfAny = 13"),
        ),
        hadron_level_fraction=_TAU_TO_ELECTRON * _TAU_TO_MUON,
        selection="emu",
        mirrored=True,
        seldom_has_jets=True,
    ),
    "ww_emu": Process(_WW, _WW_TO_E_MU, selection="emu", mirrored=True, seldom_has_jets=True),
    "fake_emu": replace(
        _W_JETS, decays=("24:onMode = off", "24:onIfAny = 13"), selection="emu", fakes_lepton=True
    ),
}

VARIATIONS = {
    "nominal": GeneratorVariation("simple shower, NNPDF2.3 LO"),
    "isr_off": GeneratorVariation("no initial-state radiation", ("PartonLevel:ISR = off",)),
    # The factor multiplies pT², so 1/4 halves the scale of αs.
    "fsr_up": GeneratorVariation(
        "more final-state radiation: αs at half the scale", ("TimeShower:renormMultFac = 0.25",)
    ),
    "fsr_down": GeneratorVariation(
        "less final-state radiation: αs at twice the scale", ("TimeShower:renormMultFac = 4",)
    ),
    "pdf": GeneratorVariation("CTEQ6L1 parton densities", ("PDF:pSet = 8",)),
    "vincia": GeneratorVariation(
        "Vincia shower, standing in for a second generator",
        ("PartonShowers:model = 2", "Print:verbosity = 0"),
    ),
}

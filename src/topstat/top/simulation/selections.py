"""The final states that can be stored, and the detail with which each is simulated."""

from dataclasses import dataclass
from typing import Literal

from topstat.top.simulation.response import Detector, Stored


@dataclass(frozen=True)
class Selection:
    """Which events are stored, and with which columns."""

    # Tags from tables of rates, from muons in the jets, or from vertices of smeared tracks.
    tagger: Literal["rates", "muon", "tracks"]
    # None leaves the thresholds to the detector's settings.
    stored: Stored | None = None
    # An electron and a muon, in place of one lepton.
    emu: bool = False

    @property
    def hadrons(self) -> bool:
        """Whether Pythia makes hadrons and decays them."""
        return self.tagger != "rates"

    def applied_to(self, detector: Detector) -> Detector:
        """The detector with this selection's thresholds."""
        settings = detector.model_dump()
        if self.stored is not None:
            settings["stored"] = self.stored.model_dump()
        if self.emu:
            settings["leptons"] |= {"min_pt": 15.0, "max_eta": 2.5}
            settings["vetoes"] |= {"min_pt": 10.0, "max_eta": 2.5}
        return Detector.from_dict(settings)


def _thresholds(*, jets: int, pt: float, eta: float, met: float) -> Stored:
    return Stored(
        min_met=met, jets=jets, jet_pt=pt, jet_eta=eta, tight_jets=jets, tight_pt=pt, tight_eta=eta
    )


FOUR_JETS = Selection("rates")

SELECTIONS = {
    "four_jets": FOUR_JETS,
    # 10% below cuts at 15 GeV, so that a shift of the jet energy scale moves events in as well.
    "two_jets": Selection("muon", _thresholds(jets=2, pt=13.5, eta=3.4, met=13.5)),
    "emu": Selection("muon", _thresholds(jets=2, pt=13.5, eta=2.5, met=13.5), emu=True),
    "tagged_jets": Selection("tracks", _thresholds(jets=3, pt=15.0, eta=2.0, met=20.0)),
}

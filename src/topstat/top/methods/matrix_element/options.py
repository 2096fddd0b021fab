"""The analysis file's settings for the signal probability."""

from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat

from topstat._support.errors import located
from topstat._support.storage.cache import cached, key_of
from topstat._support.storage.settings import Settings
from topstat.events.table import Events
from topstat.methods.base import Offer, Simulation
from topstat.top.matrix_element.lhapdf import member_files
from topstat.top.matrix_element.partons import Collider, Energy, Partons
from topstat.top.matrix_element.signal import MatrixElement, Points
from topstat.top.matrix_element.transfer import MATCHING_COLUMNS, TransferFunctions

_JET_COLUMNS = ("jet_pt", "jet_eta", "jet_btag", "weight", *MATCHING_COLUMNS)
_BUNDLED_COLLIDER = ("ppbar", 1800.0)


class SignalOptions(Settings):
    """`pdf` is the folder of an LHAPDF6 set. `transfer` is a saved file of transfer functions;
    with none they are fitted to the training half's jets above `least_pt`."""

    beams: Literal["ppbar", "pp"] | None = None
    energy: Energy | None = None
    pdf: str | None = None
    pdf_member: NonNegativeInt = 0
    pdf_scale: PositiveFloat = 175.0
    transfer: str | None = None
    least_pt: PositiveFloat = 15.0
    points: Points = 1024
    tolerance: PositiveFloat | None = None
    tags: bool = True
    recoil: bool = True

    @property
    def own_files(self) -> list[str]:
        """The transfer functions' file, and the two that make the set's member."""
        files = [self.transfer] if self.transfer else []
        if self.pdf:
            files += map(str, member_files(Path(self.pdf), self.pdf_member))
        return files

    def with_paths_from(self, folder: Path) -> Self:
        """With its paths taken as relative to `folder`."""
        given = {name: getattr(self, name) for name in ("pdf", "transfer")}
        return self.model_copy(update={n: str(folder / p) for n, p in given.items() if p})

    def missing(self, offer: Offer) -> str | None:
        """What the analysis file lacks, and the remedy."""
        if not offer.reconstruction:
            return "it needs leptons and jets; give the samples a layout, and add [reconstruction]"
        if not offer.bundled and (self.beams is None or self.energy is None):
            return 'it needs the collider; set its beams ("ppbar" or "pp") and energy (√s in GeV)'
        return None

    def model(self, training: Simulation) -> MatrixElement:
        """The matrix element, with its transfer functions read or fitted."""
        with located("pdf"):
            partons = Partons.read(self.pdf, member=self.pdf_member, scale=self.pdf_scale)
        beams, energy = self.beams or _BUNDLED_COLLIDER[0], self.energy or _BUNDLED_COLLIDER[1]
        return MatrixElement(
            transfer=self._transfer(training),
            collider=Collider.from_dict({"beams": beams, "energy": energy, "partons": partons}),
            **self.model_dump(include={"points", "tolerance", "tags", "recoil"}),
        )

    def _transfer(self, training: Simulation) -> TransferFunctions:
        if self.transfer:
            return TransferFunctions.load(self.transfer)
        signals = [part.signal for part in training.subsamples]
        events = Events.concatenate(
            [each.keep_columns(name for name in _JET_COLUMNS if name in each) for each in signals]
        )
        return cached(
            key_of("transfer functions", events, self.least_pt, code=("top.matrix_element",)),
            lambda: TransferFunctions.fit(events, least_pt=self.least_pt),
            write=TransferFunctions.save,
            read=TransferFunctions.load,
        )

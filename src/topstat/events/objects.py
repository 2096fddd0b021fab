"""The four-momenta of an event's jets, leptons and neutrino."""

from functools import cached_property

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.events.jagged import Jagged
from topstat.events.selection import jet_column, pick_jets
from topstat.events.table import Events

W_MASS = 80.4


def four_momenta(pt: Floats, eta: Floats, phi: Floats, mass: Floats | float = 0.0) -> Floats:
    """E, px, py and pz, along the first axis."""
    energy = np.hypot(pt * np.cosh(eta), mass)
    return np.array([energy, pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)])


def mass_of(momenta: Floats) -> Floats:
    """The invariant mass."""
    return np.sqrt(np.maximum(momenta[0] ** 2 - np.sum(momenta[1:] ** 2, axis=0), 0))


def pt_of(momenta: Floats) -> Floats:
    """The transverse momentum."""
    return np.hypot(momenta[1], momenta[2])


def rapidity_of(momenta: Floats) -> Floats:
    """½ ln[(E + pz)/(E − pz)]."""
    return np.arctanh(momenta[3] / momenta[0])


class Objects:
    """Events with at least two jets. Each part is computed once, when it is first asked for."""

    def __init__(self, events: Events) -> None:
        self.events = events

    def jet(self, name: str) -> Jagged:
        """The column `jet_NAME`, in falling order of pT."""
        column = jet_column(self._ordered, f"jet_{name}")
        return column.with_values(column.values.astype(np.float64))

    @cached_property
    def _ordered(self) -> Events:
        ordered = pick_jets(self.events)
        if few := np.count_nonzero(jet_column(ordered, "jet_pt").counts < 2):
            raise InputError(f"it needs two jets, and {few} events have fewer; cut them first")
        return ordered

    @cached_property
    def jet_pt(self) -> Jagged:
        """The jets' pT, which also says which event each jet is in."""
        return self.jet("pt")

    @cached_property
    def jets(self) -> Floats:
        """Every event's jets, end to end. Without a `jet_mass` column they are massless."""
        mass = self.jet("mass").values if "jet_mass" in self.events else 0.0
        return four_momenta(
            self.jet_pt.values, self.jet("eta").values, self.jet("phi").values, mass
        )

    def leading(self, place: int) -> Floats:
        """The first or the second jet, for a `place` of 0 or 1."""
        return self.jets[:, self.jet_pt.offsets[:-1] + place]

    def summed(self, values: Floats) -> Floats:
        """The sum over each event's jets."""
        return self.jet_pt.with_values(values).sum()

    @cached_property
    def all_jets(self) -> Floats:
        """The system of all the jets."""
        return np.array([self.summed(component) for component in self.jets])

    @cached_property
    def lepton(self) -> Floats:
        """The lepton."""
        return self.named("lepton")

    def named(self, prefix: str) -> Floats:
        """The massless particle in the columns PREFIX_pt, PREFIX_eta and PREFIX_phi."""
        return four_momenta(*(self.events.numbers(f"{prefix}_{n}") for n in ("pt", "eta", "phi")))

    @cached_property
    def neutrino(self) -> Floats:
        """The missing ET, with the smaller |pz| that makes a W; if none does, the roots' real part.

        With μ = MW²/2 + pTℓ·pTν, pz = [μ pzℓ ± Eℓ √(μ² − |pTℓ|²|pTν|²)] / |pTℓ|².
        """
        pt, eta, phi, met, met_phi = map(
            self.events.numbers, ("lepton_pt", "lepton_eta", "lepton_phi", "met", "met_phi")
        )
        mu = W_MASS**2 / 2 + pt * met * np.cos(phi - met_phi)
        gap = np.cosh(eta) * np.sqrt(np.maximum(mu**2 - (pt * met) ** 2, 0))
        centre = mu * np.sinh(eta)
        pz = (centre - np.copysign(gap, centre)) / pt
        return np.array([np.hypot(met, pz), met * np.cos(met_phi), met * np.sin(met_phi), pz])

    @property
    def w_boson(self) -> Floats:
        """The lepton and the neutrino."""
        return self.lepton + self.neutrino

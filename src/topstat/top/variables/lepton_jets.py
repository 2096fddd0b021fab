"""Variables of a lepton + jets event that hardly know the top mass."""

from collections.abc import Callable

import numpy as np

from topstat._support.arrays import Floats
from topstat.events.objects import Objects
from topstat.events.operations import delta_phi

_LEADING_JETS = 4


def aplanarity(event: Objects) -> Floats:
    """3/2 of the smallest eigenvalue of Σ pᵢpⱼ / Σ p², over the jets and the leptonic W."""
    jets, w_boson = event.jets[1:], event.w_boson[1:]
    tensor = np.array(
        [
            [event.summed(jets[i] * jets[j]) + w_boson[i] * w_boson[j] for i in range(3)]
            for j in range(3)
        ]
    )
    eigenvalues = np.linalg.eigvalsh(tensor.T)
    return 1.5 * np.maximum(eigenvalues[:, 0], 0) / eigenvalues.sum(axis=1)


def ht2_over_hz(event: Objects) -> Floats:
    """The jets' ET without the leading one, over Σ|pz| of the lepton, neutrino and jets."""
    along = (
        event.summed(np.abs(event.jets[3])) + np.abs(event.lepton[3]) + np.abs(event.neutrino[3])
    )
    return (event.jet_pt.sum() - event.jet_pt.at(0)) / along


def jet_separation(event: Objects) -> Floats:
    """ΔR × ET/(lepton ET + missing ET), for the closest two of the four leading jets.

    ET is that of the softer one.
    """
    columns = map(event.jet, ("pt", "eta", "phi"))
    pt, eta, phi = (np.array([each.at(i) for i in range(_LEADING_JETS)]) for each in columns)
    harder, softer = np.triu_indices(_LEADING_JETS, 1)
    distances = np.hypot(eta[harder] - eta[softer], delta_phi(phi[harder], phi[softer]))
    closest, rows = np.nanargmin(distances, axis=0), np.arange(len(event.events))
    leptonic = event.events.numbers("lepton_pt") + event.events.numbers("met")
    return distances[closest, rows] * pt[softer[closest], rows] / leptonic


VARIABLES: dict[str, Callable[[Objects], Floats]] = {
    each.__name__: each for each in (aplanarity, ht2_over_hz, jet_separation)
}
FURTHER_COLUMNS: dict[str, list[str]] = {}

MASS_BLIND = ("met", *VARIABLES)

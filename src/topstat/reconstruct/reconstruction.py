"""From events to their reconstructed top mass."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from topstat.arrays import Bools, Floats, Ints
from topstat.errors import InputError
from topstat.events.checks import check_kinematics
from topstat.events.selection import jet_column, pick_jets
from topstat.events.table import Events
from topstat.parallel import map_blocks
from topstat.reconstruct.assignments import ASSIGNMENTS, JETS, ROLES, allowed_solutions
from topstat.reconstruct.measurements import leading_jets, measure
from topstat.reconstruct.settings import FitSettings
from topstat.reconstruct.solutions import fit_solutions

_BLOCK = 8192
OUTPUTS = {
    "mrec",
    "chi2",
    "ht",
    "mjj",
    "solution",
    "leptonic_b",
    "hadronic_b",
    "w_jet_1",
    "w_jet_2",
    "solution_chi2",
    "solution_mass",
}
INPUTS = (
    *("lepton_pt", "lepton_eta", "lepton_phi", "lepton_flavour", "met", "met_phi"),
    *("jet_pt", "jet_eta", "jet_phi", "jet_mass", "jet_btag"),
)


@dataclass(frozen=True)
class Reconstruction:
    """The events that could be fitted, and how many could not, by reason."""

    events: Events
    left_out: Mapping[str, int]


def reconstruct(
    events: Events,
    settings: FitSettings | None = None,
    *,
    workers: int | None = None,
    solutions: bool = True,
    label: str | None = None,
) -> Reconstruction:
    """Fit the lepton, missing ET and four leading jets of each event to tt̄ → ℓν b jj b.

    Adds the columns `mrec`, `chi2`, `ht`, `mjj`, `solution`, and the jets' places in
    `leptonic_b`, `hadronic_b`, `w_jet_1` and `w_jet_2`. With `solutions`, `solution_chi2`
    and `solution_mass` hold all 24: infinity and NaN where the b-tags forbid one.
    `label` names the progress bar.
    """
    check_kinematics(events)
    if "jet_btag" not in events:
        raise InputError("there is no column 'jet_btag'; read the file with a layout")
    left_out: dict[str, int] = {}
    events = _leave_out(pick_jets(events), _unfit(events), left_out)
    inputs = events.keep_columns(name for name in INPUTS if name in events)
    blocks = [inputs.take(slice(row, row + _BLOCK)) for row in range(0, len(events) or 1, _BLOCK)]
    results = map_blocks(
        lambda block: _fit_block(block, settings or FitSettings(), solutions),
        blocks,
        workers=workers,
        label=label,
    )
    fitted = {name: np.concatenate([result[name] for result in results]) for name in results[0]}
    # Those of an earlier fit would no longer belong to the other columns.
    current = [name for name in events.columns if name not in ("solution_chi2", "solution_mass")]
    events = events.keep_columns(current).with_columns(fitted)
    failed = {"no finite χ²": ~np.isfinite(fitted["chi2"])}
    return Reconstruction(_leave_out(events, failed, left_out), left_out)


def _unfit(events: Events) -> dict[str, Bools]:
    reasons = {"no lepton": events.numbers("lepton_pt") <= 0}
    if "lepton_count" in events:
        reasons["more than one lepton"] = events.numbers("lepton_count") > 1
    pt = jet_column(events, "jet_pt")
    return reasons | {"fewer than four jets": pt.keep(pt.values > 0).counts < JETS}


def _leave_out(events: Events, reasons: Mapping[str, Bools], counts: dict[str, int]) -> Events:
    """Drop events, counting each under the first reason that applies."""
    kept = np.ones(len(events), dtype=bool)
    for reason, applies in reasons.items():
        if count := int(np.count_nonzero(kept & applies)):
            counts[reason] = count
        kept &= ~applies
    return events if kept.all() else events.take(kept)


def _fit_block(events: Events, settings: FitSettings, solutions: bool) -> dict[str, np.ndarray]:
    # Momenta that overflow end with no finite χ², and are counted as that.
    with np.errstate(all="ignore"):
        measurements = measure(events, settings)
        allowed = allowed_solutions(leading_jets(jet_column(events, "jet_btag")) > 0)
        chi2, mass = fit_solutions(measurements, allowed, settings)
        rows, best = np.arange(len(events)), chi2.argmin(axis=1)
        jets = ASSIGNMENTS[best // 2]
        jet_sum = jet_column(events, "jet_pt").sum()
        columns = {
            "mrec": mass[rows, best],
            "chi2": chi2[rows, best],
            "ht": events.numbers("lepton_pt") + events.numbers("met") + jet_sum,
            "mjj": _pair_mass(measurements.light_jets, jets[:, 2:]),
            "solution": best.astype(np.int8),
            **dict(zip(ROLES, jets.T.astype(np.int8), strict=True)),
        }
        if solutions:
            columns["solution_chi2"] = chi2.astype(np.float32)
            columns["solution_mass"] = mass.astype(np.float32)
    return columns


def _pair_mass(jets: Floats, pairs: Ints) -> Floats:
    total = np.take_along_axis(jets, pairs[..., None], axis=1).sum(axis=1)
    return np.sqrt(np.maximum(total[:, 0] ** 2 - np.sum(total[:, 1:] ** 2, axis=1), 0))

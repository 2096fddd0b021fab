"""Inputs that unfold the same spectrum. Its strengths have the same names in any truth bins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError
from topstat.combination.part import Part
from topstat.model.binned.truth_bins import NOTE, TruthBins

# Of the prediction, or a bin's share of it. Two simulations of it differ by their noise.
_SAME_PREDICTION = 0.01


def with_one_spectrum(parts: Sequence[Part]) -> tuple[list[Part], list[str]]:
    """Only the first unfolding's truth bins are kept. Remarks on that come second."""
    found, remarks, first = [], [], None
    for part in parts:
        source = part.source
        own, formulas = TruthBins.among(source.notes), dict(source.formulas)
        if own and not first and set(own.strengths) <= set(part.names):
            first = part.label, own
        elif own:
            if first and not set(first[1].strengths).isdisjoint(part.names):
                remarks += _compared(*first, part.label, own)
                formulas |= {n: text for n, text in first[1].derived.items() if n in formulas}
            notes = {key: each for key, each in source.notes.items() if key != NOTE}
            part = part.changed(replace(source, formulas=formulas, notes=notes))
        found.append(part)
    return found, remarks


def _compared(label: str, truth: TruthBins, other_label: str, other: TruthBins) -> list[str]:
    edges, others = ([x.tolist() for x in t.binning.edges.values()] for t in (truth, other))
    if edges != others:
        raise InputError(
            f"{label} and {other_label} have different truth bins, so their strengths are not the "
            "same; unfold both into the same bins"
        )
    if truth.regularisation != other.regularisation:
        raise InputError(f"{label} and {other_label} need the same regularisation, or none")
    if (change := np.abs(other.fractions / truth.fractions - 1).max()) > _SAME_PREDICTION:
        raise InputError(
            f"the strengths of {label} and {other_label} are relative to predictions whose shapes "
            f"differ by {change:.1%}; unfold both with the same prediction"
        )
    remark = f"The spectrum is that of {label}'s truth bins. The prediction of {other_label} has"
    if not (truth.luminosity and other.luminosity):
        return [
            f"{remark} their shape to {change:.2%}. Without both luminosities its size cannot be "
            "compared: the absolute spectrum is right only if both have the same cross-section."
        ]
    sizes = [each.generated.sum() / (each.luminosity or 1) for each in (truth, other)]
    if (difference := abs(sizes[1] / sizes[0] - 1)) > _SAME_PREDICTION:
        raise InputError(
            f"the strengths of {label} and {other_label} are relative to {sizes[0]:.4g} and "
            f"{sizes[1]:.4g} pb, so they are not the same; unfold both with the same "
            "cross_section and fiducial region, or as subsamples of one analysis"
        )
    return [f"{remark} their shape to {change:.2%}, and their size to {difference:.2%}."]

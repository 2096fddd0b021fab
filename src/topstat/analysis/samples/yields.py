"""A subsample's expected events: as the analysis file states them, or else from the weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.analysis.config.problems import Problems
from topstat.analysis.config.schema import Analysis
from topstat.unbinned.subsample import Amount


@dataclass(frozen=True)
class Expectation:
    """A subsample's expected events of each sample, and its constraint on their background."""

    yields: Mapping[str, float]
    background_fraction: Amount
    acceptance: Callable[[Floats], Floats] | None = None


def expectations(analysis: Analysis, sums: Mapping[str, Floats]) -> dict[str, Expectation]:
    """From each sample's sums of weights at the reference, one for each subsample."""
    found, problems = {}, Problems()
    for index, name in enumerate(analysis.subsamples):
        with problems.at(f"subsamples.{name}"):
            own = {sample: max(float(each[index]), 0.0) for sample, each in sums.items()}
            found[name] = _expectation(analysis, name, own)
    problems.raise_any()
    return found


def _expectation(analysis: Analysis, name: str, sums: Mapping[str, float]) -> Expectation:
    spec, reference = analysis.subsamples[name], analysis.parameter.reference
    if not sums[analysis.signal]:
        raise InputError(
            f"is empty: no signal event at {reference:g} passes its cut; loosen or remove it. "
            "A control region needs `template` alone, with toys in bins and yields from the weights"
        )
    shares = {b: sums[b] and (analysis.samples[b].share or sums[b]) for b in analysis.backgrounds}
    fraction, error = spec.background_fraction or (
        1 - sums[analysis.signal] / sum(sums.values()),
        "free",
    )
    if fraction and not any(shares.values()):
        raise InputError("it has a background fraction, but no background event passes its cut")
    total = spec.events or sum(sums.values())
    yields = {b: total * fraction * s / (sum(shares.values()) or 1) for b, s in shares.items()}
    amount = Amount(fraction, None if error == "free" else float(error))
    return Expectation({analysis.signal: total * (1 - fraction), **yields}, amount)

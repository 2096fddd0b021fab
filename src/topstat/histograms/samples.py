"""A process of a binned model, as its user gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from topstat.histograms.morphs.morph import Morph

Spectra: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Sample:
    """A process: its expected events as a histogram per channel, or a `Morph` of them.

    `normfactors` names the parameters or formulas that multiply it, everywhere or by channel. With
    `statistics`, its variances enter each channel's staterror, or one of its own if a formula
    multiplies it or a factor does not start at 1.
    """

    histograms: Spectra | Morph
    normfactors: str | Sequence[str] | Mapping[str, Sequence[str]] = ()
    _: KW_ONLY
    statistics: bool = True

    @staticmethod
    def of(given: "Sample | Spectra | Morph") -> "Sample":
        """Bare histograms stand for a sample with no free factor."""
        return given if isinstance(given, Sample) else Sample(given)

    def factors_in(self, channel: str) -> Sequence[str]:
        """The normfactors' names in one channel."""
        names = self.normfactors
        if isinstance(names, Mapping):
            return names.get(channel, ())
        return [names] if isinstance(names, str) else names


Samples: TypeAlias = Mapping[str, Sample | Spectra | Morph]

"""A process of a binned model, as its user gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from topstat.histograms.morphs.morph import Morph

Spectra: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Sample:
    """A process: its expected events as a histogram per channel, or a `Morph` of them.

    Give samples to `build_model` or `build_workspace`, by name. Their labels and colours in figures
    come from `style`.

    Parameters
    ----------
    histograms : mapping or Morph
        By channel, a `Histogram`, or one of hist, boost-histogram or uproot. `Hypotheses` and a
        `Response` are such mappings too.
    normfactors : str, sequence of str, or mapping
        The parameters or formulas that multiply it: everywhere, or by channel.
    statistics : bool
        Whether the finite size of its simulation counts, for which the histograms need variances.
        They enter each channel's staterror, or one of the sample's own if a formula multiplies it
        or a factor does not start at 1.

    Examples
    --------
    >>> import hist, topstat
    >>> events = hist.Hist.new.Regular(2, 0, 2).Double().fill([0.5] * 30 + [1.5] * 10)
    >>> top = topstat.Sample({"sr": events}, "mu")
    >>> model = topstat.build_model({"top": top}, poi="mu")
    >>> model.yields({"mu": 2.0})["sr"]["top"]
    array([60., 20.])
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

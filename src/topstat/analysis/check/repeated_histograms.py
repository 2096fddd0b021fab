"""Ready-made histograms that an analysis would count more than once."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from scipy.optimize import nnls

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.analysis.samples.files import Source
from topstat.events.formats import file_of
from topstat.histograms.histogram import Histogram

_UNLIKELY = 1e-9
# Sums of histograms in single precision differ by this much.
_ROUNDING = 1e-5
_FROM_EVENTS = (
    ". To fit several histograms of the same events, give the events, and list the histograms in "
    "methods.template.histograms"
)


@dataclass
class Counted:
    """The histograms that were met so far, each with the words that name its use."""

    _uses: dict[Hashable, tuple[str, str]] = field(default_factory=dict)
    _alike: dict[Hashable, dict[str, Histogram]] = field(default_factory=lambda: defaultdict(dict))

    def add(
        self,
        histogram: Histogram,
        source: Source,
        path: str,
        sample: str,
        subsample: str,
        *,
        is_data: bool,
    ) -> None:
        """Refuse a histogram that was met before, or a copy in the same sum or in the data."""
        if not histogram.values.any():
            return
        file = file_of(source.name)
        marks: list[Hashable] = [(source.value, file.resolve(), path.strip("/"))]
        if _is_distinctive(histogram):
            # Asimov data, unlike counts, may well be equal in two channels.
            counts = is_data and not np.any(histogram.values % 1)
            where = None if counts else (sample, subsample, source.value)
            marks.append((where, histogram.values.tobytes()))
        use = f"{file.name}:{path} ({sample} in subsample {subsample!r})"
        for mark in marks:
            if mark in self._uses:
                first, where_first = self._uses[mark]
                raise InputError(
                    f"{first} and {use} hold the same events, which would count twice; "
                    "name each histogram once, with {subsample} in files if each channel has its "
                    "own" + _FROM_EVENTS * (where_first != subsample)
                )
        self._uses |= dict.fromkeys(marks, (use, subsample))
        self._alike[subsample, len(histogram.values)][use] = histogram

    def check_sums(self) -> None:
        """Refuse a histogram that is the sum of others, such as a stored total background."""
        for histograms in (each for each in self._alike.values() if len(each) > 2):
            for use, whole in histograms.items():
                others = {n: each.values for n, each in histograms.items() if n != use}
                if _is_distinctive(whole) and len(parts := _terms(whole.values, others)) > 1:
                    raise InputError(
                        f"{use} is the sum of {' and '.join(parts)}, whose events would count "
                        "twice; remove the sum or its parts"
                    )


def _terms(whole: Floats, others: Mapping[str, Floats]) -> list[str]:
    """Those of the others that add up to the whole, if any do."""
    table = np.array(list(others.values())).T
    chosen = nnls(table, whole, maxiter=100 * len(others))[0] > 0.5
    if np.allclose(table @ chosen, whole, rtol=_ROUNDING, atol=_ROUNDING * np.abs(whole).mean()):
        return list(compress(others, chosen))
    return []


def _is_distinctive(histogram: Histogram) -> bool:
    """Whether chance rules out equal contents: counts near n agree once in √(4πn) times."""
    values = histogram.values
    variances = np.abs(values) if histogram.variances is None else histogram.variances
    counts = values[variances > 0] ** 2 / variances[variances > 0]
    return bool(np.log(np.maximum(4 * np.pi * counts, 1)).sum() / 2 > -np.log(_UNLIKELY))

"""Averaging results that come without a likelihood."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy.special import chdtrc

from topstat._support.errors import located
from topstat._support.storage.files import AnyPath, read_toml
from topstat.combination.averaging.remarks import negative_weights, notes_of, warnings_of
from topstat.combination.averaging.result import Average
from topstat.combination.averaging.results_file import ResultsFile, is_statistical
from topstat.combination.averaging.scan import scans_of
from topstat.combination.summary_plot import Quoted, disagreement


def average(results: AnyPath | Mapping[str, Any]) -> Average:
    """Average measurements of one quantity, with correlated errors, by the BLUE method.

    The best linear unbiased estimate is the weighted mean with the least variance (Lyons, Gibaut
    and Clifford, Nucl. Instrum. Meth. A 270 (1988) 110). It takes all errors to be Gaussian. Where
    the measurements' likelihoods are at hand, `combine` is better.

    Parameters
    ----------
    results
        A TOML file, or its contents as a dict, with these keys:

        - "measurements": by name, a "value", and "errors" by source. An error is a signed number,
          a percentage such as "2.5%", or two sides, as "+0.3 -0.2" or {"up": 0.3, "down": -0.2}.
          A source that a measurement lacks is zero there.
        - "correlations": by source, one number for every pair, or a matrix in the measurements'
          order. Any other source is uncorrelated.
        - "scan": by source, the lowest and highest correlation to try, or factor on its matrix.
        - "relative": sources whose errors are proportional to the value, although they are not
          typed as percentages. Such errors are taken at the average, which is iterated.
        - "parameter": the label of the plots' axis.

    Returns
    -------
    Average
        Its `value` and `error`, the `weights` and `pulls`, `chi2` with its `p_value`, the
        `breakdown` by source, and the `scans`. `plot()` draws the summary.

    Raises
    ------
    InputError
        If a source is misspelt, or no errors could have the correlations that are given.

    Examples
    --------
    The statistical errors average down, and the shared one stays: 0.4/√2 ⊕ 0.3.

    >>> import topstat
    >>> errors = {"stat": 0.4, "jes": 0.3}
    >>> both = {"ee": {"value": 172.0, "errors": errors}, "mm": {"value": 173.0, "errors": errors}}
    >>> result = topstat.average({"measurements": both, "correlations": {"jes": 1}})
    >>> print(f"{result.value:.2f} ± {result.error:.2f}, χ² = {result.chi2:.3f}")
    172.50 ± 0.41, χ² = 3.125
    """
    is_given = isinstance(results, Mapping)
    content = dict(results) if isinstance(results, Mapping) else read_toml(results)
    with nullcontext() if is_given else located(results):
        file = ResultsFile.from_dict(content)
        given = file.estimates()
        used, scans = given.iterated(), dict(scans_of(file, given))
    names, freedom = list(file.measurements), len(file.measurements) - 1
    statistical = np.array([is_statistical(source) for source in file.errors])
    variances, has_stat = used.variances.clip(0), statistical.any()
    stats = np.sqrt(np.sum(used.errors[statistical] ** 2, axis=0)).tolist()
    rows = zip(names, used.values.tolist(), used.totals.tolist(), stats, strict=True)
    p_value = float(chdtrc(freedom, used.chi2)) if freedom else math.nan
    return Average(
        parameter=file.parameter,
        value=used.value,
        error=used.error,
        stat=math.sqrt(variances[statistical].sum()) if has_stat else None,
        syst=math.sqrt(variances[~statistical].sum()) if has_stat else None,
        chi2=used.chi2,
        degrees_of_freedom=freedom,
        p_value=p_value,
        measurements={n: Quoted(x, total, own if has_stat else None) for n, x, total, own in rows},
        weights=dict(zip(names, used.weights.tolist(), strict=True)),
        pulls=dict(zip(names, used.pulls.tolist(), strict=True)),
        breakdown=dict(zip(file.errors, np.sqrt(variances).tolist(), strict=True)),
        correlations=used.correlation,
        scans=scans,
        notes=[*filter(None, [negative_weights(names, used)]), *notes_of(file, given, used)],
        warnings=[*warnings_of(file, given, used), *filter(None, [disagreement(p_value)])],
    )

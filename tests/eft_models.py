"""Binned models whose yields are quadratic in some coefficients, as in an effective theory."""

import hist
import numpy as np

import topstat

BINS = 8
_X = (np.arange(BINS) + 0.5) / BINS
STANDARD = 4000 * np.exp(-3 * _X)
# Each coefficient's part of the amplitude, beside the Standard Model's 1.
_SHAPES = {"a": 0.1 + _X**2, "b": 0.7 * np.sin(np.pi * _X) ** 2, "c": 0.8 * np.abs(1 - 2 * _X)}


def _channel(counts):
    filled = np.column_stack([counts, np.abs(counts)])
    return {"all": hist.Hist.new.Regular(BINS, 0, 1).Weight(data=filled)}


def terms(linear, quadratic=1.0):
    """Each term's yields, by its formula. `linear` is each coefficient's interference."""
    found = {f"{n}": 2 * size * STANDARD * _SHAPES[n] for n, size in linear.items() if size}
    for i, one in enumerate(linear if quadratic else ()):
        for other in list(linear)[i:]:
            overlap = quadratic * (1.0 if one == other else 0.6)
            found[f"{one} * {other}"] = overlap * STANDARD * _SHAPES[one] * _SHAPES[other]
    return found


def eft_model(linear, quadratic=1.0, *, systematics=False, scale=1.0):
    """It holds the Standard Model's Asimov data. `scale` multiplies every yield."""
    parts = terms(linear, quadratic)
    samples = {"standard": topstat.Sample(_channel(scale * STANDARD), statistics=False)}
    for k, counts in enumerate(parts.values()):
        samples[f"term{k}"] = topstat.Sample(_channel(scale * counts), f"f{k}", statistics=False)
    sizes = {"rate": 0.02 + 0 * _X, "slope": 0.04 * (_X - 0.5)} if systematics else {}
    varied = [
        topstat.Uncertainty(
            name, *({"standard": _channel(scale * STANDARD * (1 + s * size))} for s in (1, -1))
        )
        for name, size in sizes.items()
    ]
    return topstat.build_model(
        samples,
        None,
        varied,
        poi=list(linear),
        parameters={name: topstat.Parameter(0) for name in linear},
        formulas={f"f{k}": f"1 * {formula}" for k, formula in enumerate(parts)},
    )

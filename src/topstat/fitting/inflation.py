"""Fits whose errors and intervals are the sandwich's."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from topstat._support.arrays import Floats
from topstat.fitting.batch import Errors, Fits, fit_batch
from topstat.model.base import Likelihood
from topstat.model.sandwich import Sandwich


@dataclass(frozen=True, eq=False)
class Inflation:
    """How many times larger the variances are than the likelihood says: all, and the POIs'."""

    variances: Floats
    pois: Floats

    @classmethod
    def of(cls, model: Likelihood, sandwich: Sandwich) -> Self:
        chosen = (model.parameters.index(name) for name in model.parameters.pois)
        return cls(sandwich.inflations(), np.array([sandwich.inflation([i]) for i in chosen]))

    @property
    def levels(self) -> list[float]:
        """The plain likelihood's standard deviations that make one true one, for each POI."""
        return np.sqrt(self.pois).tolist()


def fit_inflated(
    model: Likelihood,
    datasets: Sized,
    inflation: Inflation | None,
    *,
    errors: Errors = "profile",
    test: Sequence[float] | None = None,
) -> Fits:
    """`fit_batch`, with its errors, intervals and statistics corrected by any `inflation`."""
    if inflation is None:
        return fit_batch(model, datasets, errors=errors, test=test)
    levels = inflation.levels or [1.0]
    fits = fit_batch(model, datasets, errors=errors, test=test, level=levels)
    return replace(
        fits,
        errors=fits.errors * np.sqrt(inflation.variances),
        by_poi=fits.by_poi._replace(statistic=fits.by_poi.statistic / np.square(levels)),
    )

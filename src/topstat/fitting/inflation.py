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
    """How many times larger the variances are than the likelihood says: all, and the POIs'.

    `covariances` are the POIs', as the likelihood takes them to be and as they are.
    """

    variances: Floats
    pois: Floats
    covariances: Sequence[Floats] = ()

    @classmethod
    def of(cls, model: Likelihood, sandwich: Sandwich) -> Self:
        chosen = [model.parameters.index(name) for name in model.parameters.pois]
        pois = np.array([sandwich.inflation([i]) for i in chosen])
        return cls(sandwich.inflations(), pois, sandwich.covariances(chosen) * (len(chosen) > 1))

    def along(self, places: Sequence[int], moves: Floats) -> Floats:
        """What divides the rise, for each row of moves of the POIs at these places."""
        widths = np.sqrt(np.diag(self.covariances[0]))[list(places)]
        blocks = (
            each[np.ix_(places, places)] / np.outer(widths, widths) for each in self.covariances
        )
        units = moves / widths
        seen, real = (np.sum(units @ np.linalg.pinv(each) * units, axis=1) for each in blocks)
        return np.divide(seen, real, out=np.ones(len(moves)), where=(seen > 0) & (real > 0))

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
    together: Sequence[int] = (),
) -> Fits:
    """`fit_batch`, with its errors, intervals and statistics corrected by any `inflation`."""
    if inflation is None:
        return fit_batch(model, datasets, errors=errors, test=test, together=together)
    levels = inflation.levels or [1.0]
    fits = fit_batch(model, datasets, errors=errors, test=test, level=levels, together=together)
    if together and test is not None:
        moves = (fits.values[:, model.parameters.poi_indices] - test)[:, together]
        fits = replace(fits, joint=fits.joint / inflation.along(together, moves))
    return replace(
        fits,
        errors=fits.errors * np.sqrt(inflation.variances),
        by_poi=fits.by_poi._replace(statistic=fits.by_poi.statistic / np.square(levels)),
    )

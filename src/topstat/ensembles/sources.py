"""What generates toys, apart from what fits them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat.ensembles.pool_errors import Influence
from topstat.fitting.batch import fit_batch
from topstat.fitting.inflation import Inflation
from topstat.model.base import Likelihood
from topstat.model.sandwich import Sandwich


class ExpectedRows(NamedTuple):
    """Encoded events, how often a toy holds each, and the keys that pair them between sources."""

    encoded: Any
    expected: Floats
    keys: Ints


class DrawnTruths(NamedTuple):
    """The `places` of the parameters whose true values differ from toy to toy.

    `draw(toys, rng)` gives all the true values behind the toys that an equal `rng` gives.
    """

    places: Ints
    draw: Callable[[int, np.random.Generator], Floats]


@dataclass(frozen=True, eq=False)
class Supply:
    """A source, made ready for one model.

    `draw(toys, rng)` gives datasets, of about `events` rows each if they are made of rows.
    `asimov()` gives the one dataset that equals their expectation. `rows()` gives the events that
    they are drawn from, unless those are the model's own bins or points. `truth` does not hold for
    the parameters that are `drawn`.
    """

    truth: Floats
    draw: Callable[[int, np.random.Generator], Sized]
    asimov: Callable[[], Sized]
    events: float = 0.0
    influence: Influence = field(default_factory=Influence)
    rows: Callable[[], ExpectedRows] | None = None
    drawn: DrawnTruths | None = None

    def inflation(self, model: Likelihood) -> Inflation | None:
        """That of the toys' errors if channels share events, from the fit to their expectation."""
        if not model.shares_events:
            return None
        asimov = self.asimov()
        fits = fit_batch(model, asimov, errors="none", start=self.truth)
        sandwich = Sandwich.of(model, asimov, fits.values[0] if fits.minimised[0] else self.truth)
        return Inflation.of(model, sandwich) if sandwich else None


class ToySource(ABC):
    """A way to make toys at one truth."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """What the toys are drawn from, in words that follow "drawn from"."""

    def varied_from(self, nominal: "ToySource") -> "ToySource":
        """This source as a variation, of which the fit's constraints know nothing."""
        return self

    @abstractmethod
    def supply(self, model: Likelihood) -> Supply:
        """Get ready to make datasets for `model`."""

    def scaled(self, factor: float) -> Self:
        """The source of `factor` times the events. A model's own toys follow that model."""
        return self

    def encoded_by(self, model: Likelihood) -> Self:
        """This source, for models that take events as this one does. It then does so only once."""
        return self

    def for_pois(self) -> Self:
        """This source, sparing the work that only the nuisance parameters' pulls need."""
        return self

    def paired_with(self, sources: Sequence["ToySource"]) -> Self:
        """This source, drawing the same toys as the others as far as it can."""
        return self


@dataclass(frozen=True)
class OwnModel(ToySource):
    """A source of toys for `ensemble`: the fitted model itself.

    Such toys test the minimiser and the intervals, and say nothing of how true the model is. For
    that, use a `Pool` or an `OtherModel`.

    Parameters
    ----------
    at
        The true values of some parameters, by name. The others are at their starting values.

    Examples
    --------
    The fit follows the true signal strength with a slope of 1:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> sources = [topstat.OwnModel({"mu": mu}) for mu in (1, 2, 3)]
    >>> result = topstat.ensemble(topstat.build_model(samples, poi="mu"), sources)
    >>> print(f"{result.summary.calibration.slope.value:.1f}")
    1.0
    """

    at: Mapping[str, float] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return "the fitted model itself, which tests the fit but not the model"

    def supply(self, model: Likelihood) -> Supply:
        truth = model.parameters.values(self.at)
        draw, asimov = partial(model.generate, truth), partial(model.asimov, truth)
        return Supply(truth, draw, asimov, model.toy_rows(truth))

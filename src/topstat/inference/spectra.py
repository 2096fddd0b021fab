"""An unfolded spectrum with its covariance, and its comparison with predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.histograms.histogram import Histogram
from topstat.inference.results import Result
from topstat.model.binned.truth_bins import TruthBins
from topstat.plotting.rounding import Rounding
from topstat.plotting.tables import MISSING, Table, with_interval
from topstat.plotting.unfolding import Points, plot_spectrum, spectrum_label

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

SIMULATION, STATISTICAL = "simulation", "statistical"


class Agreement(NamedTuple):
    """A spectrum's `chi2` against a prediction, its `degrees_of_freedom`, and its `p_value`."""

    chi2: float
    degrees_of_freedom: int
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum(Result):
    """A differential cross-section: each truth bin's content over its width.

    With two variables, the second runs fastest through the bins.

    Attributes
    ----------
    unit
        That of the bins' contents: "pb" or "events"; or "" if they add up to 1.
    edges
        The truth bins' edges in each variable.
    values
        The best fit.
    lower, upper
        The ends of each bin's 68% profile-likelihood interval.
    covariance
        From the expected Hessian at the best fit. `errors` and `correlations` follow from it.
    parts
        The covariance from each source, "statistical" first. They add up to the whole.
    predicted
        The spectrum of the simulation that gave the response.
    """

    unit: str
    edges: Mapping[str, Floats]
    values: Floats
    lower: Floats
    upper: Floats
    covariance: Floats
    parts: Mapping[str, Floats]
    predicted: Floats
    truth: TruthBins = field(repr=False)
    # What a χ² is taken of. Regularisation's own constraint would count in it as data.
    unregularised: tuple[Floats, Floats] = field(repr=False)

    @property
    def errors(self) -> Floats:
        """Each bin's whole error."""
        return np.sqrt(np.diag(self.covariance))

    @property
    def statistical(self) -> Floats:
        """Each bin's statistical error."""
        return np.sqrt(np.diag(self.parts[STATISTICAL]).clip(0))

    @property
    def correlations(self) -> Floats:
        """The bins' correlation matrix."""
        return self.covariance / np.outer(self.errors, self.errors)

    def chi2(self, prediction: Any = None) -> Agreement:
        """Compare it with a prediction, through the whole covariance.

        A normalised spectrum has one degree of freedom less than it has bins. A regularised one is
        compared as it would be without that.

        Parameters
        ----------
        prediction
            Numbers as `values` has them; or a histogram of the bins' contents in this `unit`, whose
            variances then count too. It is normalised if the spectrum is. By default, `predicted`.

        Returns
        -------
        Agreement
            The `chi2`, the `degrees_of_freedom` and the `p_value`.
        """
        (values, covariance), (other, own) = self.unregularised, self._prediction(prediction)
        kept = np.arange(len(values))
        if not self.unit:
            kept = np.delete(kept, np.argmax(self.predicted * self.truth.widths))
        whole = (covariance + own)[np.ix_(kept, kept)]
        if not np.isfinite(whole).all():
            return Agreement(np.nan, len(kept), np.nan)
        errors = np.sqrt(np.diag(whole))
        pulls = (values - other)[kept] / errors
        chi2 = float(pulls @ np.linalg.solve(whole / np.outer(errors, errors), pulls))
        return Agreement(chi2, len(kept), float(chdtrc(len(kept), chi2)))

    def plot(
        self,
        predictions: Mapping[str, Any] | None = None,
        *,
        measurements: Mapping[str, tuple[Any, Any]] | None = None,
        ax: "Axes | None" = None,
    ) -> list["Artist"]:
        """Draw it, above the ratios of everything else to it.

        Parameters
        ----------
        predictions
            By name, each as for `chi2`. By default, the simulation.
        measurements
            By name, the values and the errors of other results.
        ax
            The axes whose place the two panels take.

        Returns
        -------
        list
            The artists.
        """
        given = {SIMULATION: None} if predictions is None else predictions
        lines = {name: self._prediction(each)[0] for name, each in given.items()}
        others = {n: Points(*map(self._numbers, each)) for n, each in (measurements or {}).items()}
        sides = np.array([self.values - self.lower, self.upper - self.values])
        label = spectrum_label(
            self.truth.binning, normalised=not self.unit, in_pb=bool(self.truth.luminosity)
        )
        own = Points(self.values, sides, self.statistical)
        return plot_spectrum(self.truth.binning, own, lines, others, label, ax=ax)

    def bare_tables(self) -> list[Table]:
        rows = []
        systematic = np.sqrt(np.maximum(self.errors**2 - self.statistical**2, 0))
        for i, (value, low, high) in enumerate(
            zip(self.values, self.lower, self.upper, strict=True)
        ):
            rounding = Rounding.of(value, high - value, value - low)
            shares = (f"{100 * x[i] / abs(value):.1f}" for x in (self.statistical, systematic))
            ranges = (f"{a:g} to {b:g}" for a, b in self.truth.ranges(i).values())
            result = with_interval(value, low, high, rounding)
            rows.append([*ranges, result, *shares, f"{self.predicted[i]:.4g}"])
        content = f"Each bin's {self.unit or 'share of the total'}"
        note = f"{content}, over its {'area' if len(self.edges) > 1 else 'width'}."
        if self.truth.regularisation:
            note += " It is regularised, so it may be biased towards the simulation's shape."
        headings = [*self.edges, "result", "stat. [%]", "syst. [%]", SIMULATION]
        return [Table(f"{self.kind.capitalize()} spectrum", headings, rows, note)]

    def agreement_table(self, predictions: Mapping[str, Any]) -> Table:
        """Its `chi2` against each of these."""
        rows = [
            [name, *(MISSING if np.isnan(x) else f"{x:.3g}" for x in self.chi2(each))]
            for name, each in predictions.items()
        ]
        headings = ["prediction", "χ²", "degrees of freedom", "p-value"]
        return Table(f"Agreement of the {self.kind} spectrum", headings, rows)

    @property
    def kind(self) -> str:
        """Either "absolute" or "normalised"."""
        return "absolute" if self.unit else "normalised"

    def _prediction(self, given: Any) -> tuple[Floats, Floats]:
        """Its values and their covariance."""
        widths, values = self.truth.widths, self.predicted
        variances = 0 * values
        with located("the prediction"):
            if isinstance(given, Histogram) or (hasattr(given, "axes") and hasattr(given, "kind")):
                own = Histogram.of(given).rebinned(self.truth.binning)
                values = own.values / widths
                variances = variances if own.variances is None else own.variances / widths**2
            elif given is not None:
                values = self._numbers(given)
            if self.unit:
                return values, np.diag(variances)
            if not (total := values @ widths) > 0:
                raise InputError("it adds up to nothing, so it cannot be normalised")
        slopes = (np.eye(len(values)) - np.outer(values, widths) / total) / total
        return values / total, slopes * variances @ slopes.T

    def _numbers(self, given: Any) -> Floats:
        numbers = np.asarray(given, np.float64).ravel()
        if len(numbers) != len(self.values) or not np.isfinite(numbers).all():
            raise InputError(f"give a finite number for each of the {len(self.values)} bins")
        return numbers

"""What `average` returns."""

import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic_core import to_json

from topstat._support.arrays import Floats
from topstat.combination.averaging.scan import CorrelationScan
from topstat.combination.summary_plot import Quoted, plot_summary, two_digits
from topstat.plotting.axes import colour, new_figure, scaled
from topstat.plotting.finishing import finish
from topstat.plotting.rounding import Rounding
from topstat.plotting.style import shown
from topstat.plotting.tables import MISSING, ShownAsTables, Table
from topstat.plotting.text import Label

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_MOST_CURVES = 8


@dataclass(frozen=True, eq=False, repr=False)
class Average(ShownAsTables):
    """The result of `average`.

    Attributes
    ----------
    parameter
        The label of what is measured.
    value, error
        The average and its total error.
    stat, syst
        That error's statistical part, and all the rest. They are None if no source is "stat".
    chi2, degrees_of_freedom, p_value
        The test of whether the measurements agree.
    measurements
        Each one's `value`, total `error` and `stat`, as they were used.
    weights
        By measurement. They add up to 1, and may be negative.
    pulls
        Each measurement's distance from the average, in standard deviations of that distance.
    breakdown
        Each source's part of the error. They add in quadrature.
    correlations
        The matrix between the measurements, from all sources.
    scans
        By source, the average's `values` and `errors` at other `points` of its correlation.
    notes
        What was assumed, or done to the errors.
    warnings
        Signs that the input has a mistake, or that the average cannot be trusted.
    """

    parameter: str
    value: float
    error: float
    stat: float | None
    syst: float | None
    chi2: float
    degrees_of_freedom: int
    p_value: float
    measurements: dict[str, Quoted]
    weights: dict[str, float]
    pulls: dict[str, float]
    breakdown: dict[str, float]
    correlations: Floats
    scans: dict[str, CorrelationScan]
    notes: list[str]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, with null for a number that does not exist."""
        return json.loads(to_json(vars(self), inf_nan_mode="null", fallback=lambda a: a.tolist()))

    def tables(self) -> list[Table]:
        rounding = two_digits(self._quoted)
        rows = [
            [
                name,
                own.text(rounding),
                f"{self.weights[name]:z.3f}",
                MISSING if math.isnan(self.pulls[name]) else f"{self.pulls[name]:+z.2f}",
            ]
            for name, own in self.measurements.items()
        ]
        rows.append(["average", self._quoted.text(rounding)])
        note = " ".join([self._test + "."] * bool(self.degrees_of_freedom) + self.notes)
        headings = ["measurement", "value", "weight", "pull"]
        result = Table("Average", headings, rows, " ".join([note, *self.warnings]).strip())
        parts = sorted(self.breakdown.items(), key=lambda pair: -pair[1])
        parts += [("all but statistics", self.syst)] if self.syst else []
        rows = [[n, rounding.scaled(rounding.value(x))] for n, x in [*parts, ("total", self.error)]]
        breakdown = Table("Error by source", ["source", "error"], rows)
        return [breakdown, *[self._scan_table(rounding)] * bool(self.scans), result]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """Draw each measurement above the average, with statistical and total errors.

        Parameters
        ----------
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        list of matplotlib artists
            What was drawn.
        """
        title = self._test if self.degrees_of_freedom else ""
        rows = self.measurements
        return plot_summary(rows, self._quoted, "average", self._label, title=title, ax=ax)

    def plot_scan(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """Draw the path of the average and its error, as each correlation is scanned.

        Of many sources, the eight that change them most are drawn.

        Parameters
        ----------
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        list of matplotlib artists
            What was drawn.
        """
        ax, artists = ax or new_figure(5.4, 4).add_subplot(), list["Artist"]()
        for i, (source, own) in enumerate(self._ranked_scans[:_MOST_CURVES]):
            label = f"{shown(source, 'parameters')}: {_range(own).replace(' to ', ' (open) to ')}"
            artists += ax.plot(own.values, own.errors, color=colour(i), label=label)
            for end, face in ((0, "white"), (-1, colour(i))):
                point = own.values[end], own.errors[end]
                artists += ax.plot(*point, "o", color=colour(i), mfc=face, ms=scaled(4))
        artists += ax.plot(self.value, self.error, "k*", ms=scaled(9), label="as given")
        ax.set(xlabel=shown(self._label, "parameters"), ylabel="total error")
        ax.ticklabel_format(useOffset=False)
        ax.locator_params(axis="x", nbins=5)
        finish(ax)
        return artists

    @property
    def _label(self) -> str:
        return Label(self.parameter) if "$" in self.parameter else self.parameter

    @property
    def _quoted(self) -> Quoted:
        return Quoted(self.value, self.error, self.stat)

    @property
    def _test(self) -> str:
        return f"χ²/ndf = {self.chi2:.2f}/{self.degrees_of_freedom}, p = {self.p_value:.2g}"

    @property
    def _ranked_scans(self) -> list[tuple[str, CorrelationScan]]:
        def reach(pair: tuple[str, CorrelationScan]) -> float:
            return np.hypot(pair[1].values - self.value, pair[1].errors - self.error).max()

        return sorted(self.scans.items(), key=reach, reverse=True)

    def _scan_table(self, rounding: Rounding) -> Table:
        def span(numbers: Floats) -> str:
            ends = (rounding.scaled(rounding.value(x)) for x in (numbers.min(), numbers.max()))
            return " to ".join(dict.fromkeys(ends))

        rows = [[s, _range(o), span(o.values), span(o.errors)] for s, o in self._ranked_scans]
        note = "× is a factor on a matrix." * any(own.is_matrix for own in self.scans.values())
        return Table("With other correlations", ["source", "range", "value", "error"], rows, note)


def _range(scan: CorrelationScan) -> str:
    return " to ".join(f"{'×' * scan.is_matrix}{x:z.3g}" for x in scan.points[[0, -1]].round(9))

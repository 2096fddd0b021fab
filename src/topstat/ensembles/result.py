"""An ensemble's result: its summary, its toys and their plots."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import AnyPath, read_json, write_json
from topstat._support.storage.folders import check_unrecorded
from topstat._support.storage.pieces import Piece, gaps, new_writer, pieces_in, without_overlaps
from topstat.ensembles.estimates import ONE_SIGMA
from topstat.ensembles.pool_errors import Influence
from topstat.ensembles.replay import Design
from topstat.ensembles.rows import Rows, column_name
from topstat.ensembles.summary import Summary
from topstat.plotting import ensemble as plots
from topstat.plotting.parameters import plot_correlations
from topstat.plotting.style import worded
from topstat.plotting.tables import ShownAsTables, Table

if TYPE_CHECKING:
    from iminuit import Minuit
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


SUMMARY, TOYS, VARIED_TOYS = ENSEMBLE_ENTRIES = ("summary.json", "toys", "varied_toys")
# A figure's label, its ideal value, and what it is multiplied by.
_BY_POI = {
    "bias": ("bias/error", 0.0, 1),
    "pull_width": ("pull width", 1.0, 1),
    "coverage": ("68% coverage (%)", 100 * ONE_SIGMA, 100),
}


@dataclass(frozen=True, repr=False, eq=False)
class Ensemble(ShownAsTables):
    """The result of `ensemble`: a summary, every toy's fit, and their plots.

    `Ensemble.load` reads one that was saved.

    Attributes
    ----------
    summary
        The figures and the verdict.
    rows
        Each point's toys, in memory or in files. `toys` gives them as one Arrow table, and `column`
        gives one column.
    varied_rows
        The same for each side of each systematic; `varied_toys` is their table.
    influences
        How each point's figures depend on the events in its pool. Not saved.
    design
        The model and the sources, which `replay` needs. Not saved.

    Examples
    --------
    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> topstat.ensemble(topstat.build_model(samples, poi="mu"), toys=1000).save("toys")
    >>> pulls = topstat.Ensemble.load("toys").column("pull")
    >>> print(len(pulls), f"{pulls.std():.1f}")
    1000 1.0
    """

    summary: Summary
    rows: Sequence[Rows]
    varied_rows: Sequence[Rows] = ()
    influences: Sequence[Influence] = ()
    design: Design | None = None

    def tables(self) -> list[Table]:
        return self.summary.tables()

    @cached_property
    def toys(self) -> pa.Table:
        """A row for every toy of every point."""
        return _table(self.rows)

    @cached_property
    def varied_toys(self) -> pa.Table | None:
        """A row for every toy of every systematic."""
        return _table(self.varied_rows) if self.varied_rows else None

    def save(self, folder: AnyPath) -> None:
        """Write summary.json, toys/ and, with systematics, varied_toys/.

        Parameters
        ----------
        folder
            Where they go.
        """
        check_unrecorded(Path(folder, SUMMARY))
        for name, series in ((TOYS, self.rows), (VARIED_TOYS, self.varied_rows)):
            _save(series, Path(folder, name))
        write_json(Path(folder, SUMMARY), self.summary.to_dict())

    @classmethod
    def load(cls, folder: AnyPath) -> Self:
        """Read a saved ensemble. Its toys are read only when they are asked for.

        Parameters
        ----------
        folder
            The folder that `save`, or `ensemble` with `out`, wrote.

        Returns
        -------
        Ensemble
            Without its model, so it cannot `replay` a toy.
        """
        path = Path(folder, SUMMARY)
        content = read_json(path)
        with located(path):
            summary = Summary.from_dict(content)
        toys, points = summary.points[0].toys, len(summary.points)
        rows = _stored(Path(folder, TOYS), toys, points)
        return cls(summary, rows, _stored(Path(folder, VARIED_TOYS), toys))

    def replay(self, toy: int, point: int | str | None = None) -> "Minuit":
        """Make one toy again, and fit it with iminuit, to look into an odd result.

        Parameters
        ----------
        toy
            Its number, as in the column `toy`.
        point
            Its point's index, or a systematic's side such as "jes:up"; by default, the reference
            point.

        Returns
        -------
        Minuit
            iminuit's object, after the fit.
        """
        if self.design is None:
            raise InputError("a loaded ensemble has no model; use: topstat replay DIR TOY")
        return self.design.replay(
            self.summary, toy, self.reference_point if point is None else point
        )

    def row(self, toy: int, point: int | str) -> dict[str, Any]:
        """One toy's row."""
        if not isinstance(point, str):
            return self.rows[point].row(toy)
        return next(each for each in self.varied_rows if each.row(0)["point"] == point).row(toy)

    @property
    def reference_point(self) -> int:
        """The index of the point at which shifts and the expected error are taken."""
        return self.summary.reference_point

    @cached_property
    def _column_names(self) -> list[str]:
        return list(next(self.rows[0].tables()).column_names)

    def column(self, name: str, point: int | None = None, *, poi: str | None = None) -> Floats:
        """One column of the toys whose fits are valid.

        Parameters
        ----------
        name
            Such as "value", "error", "pull", "lower", "upper" or "twice_nll"; or "value:NAME" and
            "error:NAME" for a nuisance parameter, and "truth:NAME" if each toy drew its own.
        point
            A point's index; by default, all the points.
        poi
            The parameter of interest, if there are several; by default, the first.

        Returns
        -------
        ndarray
            A number for each of those toys.
        """
        name = self._column_name(name, poi)
        if name not in self._column_names:
            raise unknown_name("column", name, self._column_names)
        series = self.rows if point is None else [self.rows[point]]
        found = [rows.column(name)[rows.column("valid")] for rows in series]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def _column_name(self, kind: str, poi: str | None) -> str:
        return column_name(kind, self.summary.of_poi(poi).poi, self.summary.poi)

    def fitted_values(self, *, poi: str | None = None) -> Floats:
        """The POI of every toy, with a row for each point, and NaN where the fit failed."""
        return np.array([rows.fitted_values(self._column_name("value", poi)) for rows in self.rows])

    def plot_pulls(
        self, point: int | None = None, *, poi: str | None = None, ax: "Axes | None" = None
    ) -> list["Artist"]:
        """Draw the pulls, (fitted − true)/error, beside a unit Gaussian.

        Parameters
        ----------
        point
            A point's index; by default, all the points together.
        poi
            The parameter of interest to show, if there are several; by default, the first.
        ax
            The matplotlib axes to draw on; by default, the current ones.

        Returns
        -------
        list of Artist
            What was drawn.
        """
        return plots.plot_pulls(self.column("pull", point, poi=poi), ax=ax)

    def plot_values(
        self, point: int | None = None, *, poi: str | None = None, ax: "Axes | None" = None
    ) -> list["Artist"]:
        """Draw the distribution of the fitted values, with the truth marked.

        Parameters
        ----------
        point
            A point's index; by default, the reference point.
        poi
            The parameter of interest to show, if there are several; by default, the first.
        ax
            The matplotlib axes to draw on; by default, the current ones.

        Returns
        -------
        list of Artist
            What was drawn.
        """
        summary, point = self.summary.of_poi(poi), self.reference_point if point is None else point
        values, marks = self.column("value", point, poi=poi), {"truth": summary.points[point].truth}
        return plots.plot_spread(values, worded("fitted {}", summary.poi), marks, ax=ax)

    def plot_errors(
        self,
        point: int | None = None,
        *,
        observed: float | None = None,
        poi: str | None = None,
        ax: "Axes | None" = None,
    ) -> list["Artist"]:
        """The fitted errors at a point, by default the reference, beside an observed error."""
        summary, point = self.summary.of_poi(poi), self.reference_point if point is None else point
        marks = {"spread of the fits": summary.points[point].width.value}
        marks |= {} if observed is None else {"this dataset": observed}
        errors = self.column("error", point, poi=poi)
        return plots.plot_spread(errors, worded("error on {}", summary.poi), marks, ax=ax)

    def plot_linearity(self, *, poi: str | None = None, ax: "Axes | None" = None) -> list["Artist"]:
        """Each point's median minus its truth, with the line and its error band."""
        summary = self.summary.of_poi(poi)
        points, line = summary.medians, summary.calibration
        truths = np.array([point.truth for point in points])
        biases = [(point.median.value - point.truth, point.median.error) for point in points]
        band = None
        if line:
            x = np.linspace(truths.min(), truths.max(), 50)
            bias = line.offset.value + (line.slope.value - 1) * (x - line.reference)
            band = plots.Band(x, bias, np.array([line.error_at(value) for value in x]))
        labels = (worded("true {}", summary.poi), "median − truth")
        return plots.plot_trend(truths, {"ensembles": biases}, labels, [0.0], band=band, ax=ax)

    def plot_pull_trend(
        self, *, poi: str | None = None, ax: "Axes | None" = None
    ) -> list["Artist"]:
        """The pulls' mean and width at each point."""
        summary = self.summary.of_poi(poi)
        points = summary.points
        series = {
            "width": [(point.pull_width.value, point.pull_width.error) for point in points],
            "mean": [(point.pull_mean.value, point.pull_mean.error) for point in points],
        }
        truths, labels = (
            np.array([p.truth for p in points]),
            (worded("true {}", summary.poi), "pull"),
        )
        return plots.plot_trend(truths, series, labels, [0.0, 1.0], ax=ax)

    def plot_systematics(
        self, *, poi: str | None = None, ax: "Axes | None" = None
    ) -> list["Artist"]:
        """Each systematic shift, with its error."""
        summary = self.summary.of_poi(poi)
        shifts = {n: (s.value, s.error) for n, s in (summary.systematics or {}).items()}
        return plots.plot_shifts(shifts, worded("shift of {}", summary.poi), ax=ax)

    def plot_by_poi(
        self,
        figure: Literal["bias", "pull_width", "coverage"] = "bias",
        *,
        ax: "Axes | None" = None,
    ) -> list["Artist"]:
        """Draw one figure of every parameter of interest, such as the bins of a spectrum.

        Parameters
        ----------
        figure
            The median's "bias" in units of the error, the "pull_width", or the 68% "coverage".
            The reference point has error bars, and any other points are grey.
        ax
            The matplotlib axes to draw on; by default, the current ones.

        Returns
        -------
        list of Artist
            What was drawn.
        """
        if figure not in _BY_POI:
            raise unknown_name("figure", figure, _BY_POI)
        (label, ideal, unit), pois = _BY_POI[figure], self.summary.pois
        found = ([getattr(p, figure) for p in self.summary.of_poi(poi).points] for poi in pois)
        values = unit * np.array([[(each.value, each.error) for each in own] for own in found])
        return plots.plot_by_parameter(pois, values, self.reference_point, label, ideal, ax=ax)

    def plot_correlations(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The correlations of the fitted parameters of interest over the reference's toys."""
        if not (joint := self.summary.joint):
            raise InputError("this ensemble has no correlations, which need several POIs")
        return plot_correlations(self.summary.pois, np.array(joint.correlations), ax=ax)

    def plot_nuisances(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """Every nuisance parameter's pull width against its pull mean, at the reference."""
        pulls = self.summary.points[self.reference_point].nuisances
        figures = {name: (p.pull_mean.value, p.pull_width.value) for name, p in pulls.items()}
        return plots.plot_nuisance_pulls(figures, ax=ax)


def _table(series: Sequence[Rows]) -> pa.Table:
    return pa.concat_tables(
        [t for rows in series for t in rows.tables()], promote_options="default"
    )


def _save(series: Sequence[Rows], folder: Path) -> None:
    """Make `folder` hold these rows and no others. Pieces that belong there stay as they are."""
    kept, writer = set(), new_writer()
    for number, rows in enumerate(series):
        first = 0
        for part in rows.parts:
            if isinstance(part, Piece) and folder.resolve() in map(Path.resolve, part.folders):
                piece = part
            else:
                piece = Piece(number, first, first + len(part), writer, (folder,))
                piece.write(part.read() if isinstance(part, Piece) else part)
            kept.add(piece.name)
            first = piece.stop
    for piece in pieces_in(folder):
        if piece.name not in kept:
            piece.path.unlink()


def _stored(folder: Path, toys: int, points: int | None = None) -> list[Rows]:
    by_series = defaultdict(list)
    for piece in pieces_in(folder):
        by_series[piece.series].append(piece)
    found = []
    for number in range(max(by_series, default=-1) + 1 if points is None else points):
        pieces = without_overlaps(by_series[number], toys)
        for gap in gaps(pieces, toys):
            raise InputError(
                f"{folder}: toys {gap.start} to {gap.stop - 1} of point {number} are missing; "
                "run the same command again"
            )
        found.append(Rows(pieces))
    return found

"""An ensemble's result: its summary, its toys and their plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from topstat.arrays import Floats
from topstat.ensembles.influence import Influence
from topstat.ensembles.summary import Summary
from topstat.errors import InputError, located
from topstat.plotting import ensemble as plots
from topstat.plotting.tables import ShownAsTables, Table
from topstat.storage.files import AnyPath, atomic_file, read_json, write_json

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Ensemble(ShownAsTables):
    """`toys` has a row for every toy of every point; `varied_toys`, of every systematic.

    `influences` holds each point's dependence on the pool's events, and is not saved.
    """

    summary: Summary
    toys: pa.Table
    varied_toys: pa.Table | None = None
    influences: Sequence[Influence] = ()

    def tables(self) -> list[Table]:
        return self.summary.tables()

    def save(self, folder: AnyPath) -> None:
        """Write summary.json, toys/ and, with systematics, varied_toys/."""
        from pyarrow import parquet

        for name, table in (("toys", self.toys), ("varied_toys", self.varied_toys)):
            if table is not None:
                with atomic_file(Path(folder, name, "part-0.parquet")) as draft:
                    parquet.write_table(table, draft, use_dictionary=["point", "reason", "truth"])
        write_json(Path(folder, "summary.json"), self.summary.to_dict())

    @classmethod
    def load(cls, folder: AnyPath) -> Self:
        """The ensemble that was saved in a folder."""
        from pyarrow import parquet

        path, varied = Path(folder, "summary.json"), Path(folder, "varied_toys")
        content = read_json(path)
        with located(path):
            summary = Summary.from_dict(content)
        try:
            toys = parquet.read_table(Path(folder, "toys"))
            if missing := {"point", "valid", "value", "error", "pull"} - set(toys.column_names):
                raise InputError(f"{folder}: its toys have no column {min(missing)!r}; run again")
            return cls(summary, toys, parquet.read_table(varied) if varied.is_dir() else None)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{folder}: its toys cannot be read: {error}") from error

    @property
    def reference_point(self) -> int:
        """The index of the point at which shifts and the expected error are taken."""
        return self.summary.reference_point

    def column(self, name: str, point: int | None = None) -> Floats:
        """A column of the valid toys, at one point or at all."""
        chosen = self.toys["valid"].to_numpy()
        if point is not None:
            chosen = chosen & (self.toys["point"].to_numpy() == point)
        return self.toys[name].to_numpy()[chosen]

    def plot_pulls(self, point: int | None = None, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The pulls at one point or at all, beside a unit Gaussian."""
        return plots.plot_pulls(self.column("pull", point), ax=ax)

    def plot_values(self, point: int | None = None, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The fitted values at a point, by default the reference."""
        point = self.reference_point if point is None else point
        truth = self.summary.points[point].truth
        label = f"fitted {self.summary.poi}"
        return plots.plot_spread(self.column("value", point), label, {"truth": truth}, ax=ax)

    def plot_errors(
        self, point: int | None = None, *, observed: float | None = None, ax: "Axes | None" = None
    ) -> list["Artist"]:
        """The fitted errors at a point, by default the reference, beside an observed error."""
        point = self.reference_point if point is None else point
        marks = {"spread of the fits": self.summary.points[point].width.value}
        marks |= {} if observed is None else {"this dataset": observed}
        label = f"error on {self.summary.poi}"
        return plots.plot_spread(self.column("error", point), label, marks, ax=ax)

    def plot_linearity(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """Each point's median minus its truth, with the line and its error band."""
        points, line = self.summary.medians, self.summary.calibration
        truths = np.array([point.truth for point in points])
        biases = [(point.median.value - point.truth, point.median.error) for point in points]
        band = None
        if line:
            x = np.linspace(truths.min(), truths.max(), 50)
            bias = line.offset.value + (line.slope.value - 1) * (x - line.reference)
            band = plots.Band(x, bias, np.array([line.error_at(value) for value in x]))
        labels = (f"true {self.summary.poi}", "median − truth")
        return plots.plot_trend(truths, {"ensembles": biases}, labels, [0.0], band=band, ax=ax)

    def plot_pull_trend(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The pulls' mean and width at each point."""
        points = self.summary.points
        series = {
            "width": [(point.pull_width.value, point.pull_width.error) for point in points],
            "mean": [(point.pull_mean.value, point.pull_mean.error) for point in points],
        }
        truths, labels = np.array([p.truth for p in points]), (f"true {self.summary.poi}", "pull")
        return plots.plot_trend(truths, series, labels, [0.0, 1.0], ax=ax)

    def plot_systematics(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """Each systematic shift, with its error."""
        shifts = {n: (s.value, s.error) for n, s in (self.summary.systematics or {}).items()}
        return plots.plot_shifts(shifts, f"shift of {self.summary.poi}", ax=ax)

    def plot_nuisances(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """Every nuisance parameter's pull width against its pull mean, at the reference."""
        pulls = self.summary.points[self.reference_point].nuisances
        figures = {name: (p.pull_mean.value, p.pull_width.value) for name, p in pulls.items()}
        return plots.plot_nuisance_pulls(figures, ax=ax)

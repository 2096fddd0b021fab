"""What `combine` returns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from topstat._support.errors import InputError, printable
from topstat.combination.agreement import Agreement
from topstat.combination.automatic import STATISTICS
from topstat.combination.sharing import Separated
from topstat.conversion.result import Conversion
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.plotting.tables import ShownAsTables, Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_MOST_LISTED, _MOST_ROWS = 6, 40


@dataclass(frozen=True, eq=False, repr=False)
class Combination(ShownAsTables):
    """The result of `combine`.

    Attributes
    ----------
    model
        The joint likelihood, for `fit` and the other tools.
    inputs
        By label, each input's channels.
    shared
        By parameter, the inputs that share it.
    correlated
        By partly correlated systematic, the independent parameters that stand for it.
    separated
        By a name that several inputs had: `why` it is not shared, and its new `names` by input.
    renamed_channels
        The same for channels.
    unshared
        By label, the parameters that only that input ever had.
    agreements
        By parameter of interest, the test of whether the inputs agree, with its `p_value`.
    conversion
        How the file was written, as `convert` says; None if there is no file.
    notes
        What was decided or changed, besides names.
    warnings
        Signs of a mistake, such as names that differ only in their case.
    """

    model: HistogramModel
    inputs: dict[str, list[str]]
    shared: dict[str, list[str]]
    correlated: dict[str, list[str]]
    separated: dict[str, Separated]
    renamed_channels: dict[str, Separated]
    unshared: dict[str, list[str]]
    agreements: dict[str, Agreement]
    conversion: Conversion | None
    notes: list[str]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, without the model."""
        found = {key: each for key, each in vars(self).items() if key != "model"}
        for key in ("separated", "renamed_channels"):
            found[key] = {name: asdict(each) for name, each in found[key].items()}
        return found | {
            "pois": list(self.model.parameters.pois),
            "agreements": {name: each.to_dict() for name, each in self.agreements.items()},
            "conversion": self.conversion and self.conversion.to_dict(),
        }

    def tables(self) -> list[Table]:
        rows = [
            [label, _listed(channels), _listed(self.unshared[label])]
            for label, channels in self.inputs.items()
        ]
        found = [Table("Inputs", ["input", "channels", "parameters of its own"], rows)]
        by_inputs = defaultdict[str, list[str]](list)
        for name, labels in self.shared.items():
            by_inputs["all" if len(labels) == len(self.inputs) else _listed(labels)].append(name)
        rows = [
            [among * (not i), ", ".join(names[i : i + _MOST_LISTED])]
            for among, names in by_inputs.items()
            for i in range(0, len(names), _MOST_LISTED)
        ]
        rows += [["partly", f"{n}, as {_listed(own)}"] for n, own in self.correlated.items()]
        found += [_table("Shared", ["by", "parameters"], rows or [["none", ""]])]
        # A datacard has a parameter for each bin's statistics, so those come last.
        apart = sorted(
            [*self.renamed_channels.items(), *self.separated.items()],
            key=lambda pair: pair[1].why == STATISTICS,
        )
        rows = [
            [name, next(iter(own.names.values())) + ", …" * (len(own.names) > 1), own.why]
            for name, own in apart
        ]
        found += [_table("Kept apart", ["name", "is now", "why"], rows)] * bool(rows)
        return found + [table for each in self.agreements.values() for table in each.tables()]

    def __repr__(self) -> str:
        remarks = "\n".join(map(printable, [*self.notes, *self.warnings]))
        return "\n\n".join(filter(None, [super().__repr__(), remarks, str(self.conversion or "")]))

    def _repr_html_(self) -> str:
        rows = [[each] for each in (*self.notes, *self.warnings)]
        return super()._repr_html_() + Table("Notes", [""], rows)._repr_html_() * bool(rows)

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """Draw each input's value of the first shared parameter of interest, and the common one.

        Parameters
        ----------
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        list of matplotlib artists
            What was drawn.
        """
        if not self.agreements:
            raise InputError("there is no plot, since no parameter of interest was compared")
        return next(iter(self.agreements.values())).plot(ax=ax)


def _table(title: str, headings: list[str], rows: list[list[str]]) -> Table:
    more = len(rows) - _MOST_ROWS
    return Table(title, headings, rows[:_MOST_ROWS], f"{more} more rows: see --json." * (more > 0))


def _listed(names: Sequence[str]) -> str:
    shown = _MOST_LISTED if len(names) <= _MOST_LISTED else _MOST_LISTED // 2
    return ", ".join(names[:shown]) + f" and {len(names) - shown} more" * (len(names) > shown)

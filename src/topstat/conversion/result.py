"""What a conversion did."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from topstat._support.errors import printable
from topstat.conversion.comparison import Shift
from topstat.fitting.bounds import shortened

# In σ.
LARGEST_CHANGE = 0.05

_MOST_LISTED = 8


@dataclass(frozen=True, repr=False)
class Conversion:
    """The result of `convert`. It holds no fitted value, so it can be shown while blind.

    Attributes
    ----------
    to
        The format.
    files
        The model's new file, and then any that must travel with it.
    exact
        Whether the file has the same likelihood.
    approximated
        What the format could not hold as it was.
    shifts
        For each parameter of interest, the largest change of its `value` and of its `error`, in σ.
        It is infinite if only the original could be fitted. A model with no POI has an entry for
        every floating parameter that is not of a single bin.
    datasets
        Those on which the changes were measured.
    renamed
        The names that the format could not take, with the file's.
    commands
        For a datacard, how Combine and topstat fit it.
    left_out
        The derived quantities, which only topstat's format holds. They change no fit.
    """

    to: str
    files: list[Path]
    exact: bool
    approximated: list[str]
    shifts: dict[str, Shift]
    datasets: list[str]
    renamed: dict[str, str]
    commands: list[str]
    left_out: list[str] = field(default_factory=list)

    @property
    def largest_change(self) -> float:
        """That of any value or error, in σ. It is infinite if nothing could be measured."""
        sizes = (max(each.value, each.error) for each in self.shifts.values())
        return max(sizes, default=0.0 if self.exact else math.inf)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, with null for a change that could not be measured."""
        shifts = {
            name: {key: _finite(size) for key, size in vars(each).items()}
            for name, each in self.shifts.items()
        }
        files, largest = list(map(str, self.files)), _finite(self.largest_change)
        return vars(self) | {"files": files, "shifts": shifts, "largest_change": largest}

    def findings(self) -> list[str]:
        """Lines on what was approximated, and on what that changed."""
        if self.exact:
            return ["The conversion is exact: the yields and the likelihood are the same."]
        lines = ["The conversion is approximate:", *(f"  - {each}" for each in self.approximated)]
        if not self.shifts:
            return [*lines, "The change could not be measured, as no fit of the model succeeded."]
        lines.append(f"The largest changes, in fits to {len(self.datasets)} datasets:")
        ordered = sorted(self.shifts.items(), key=lambda pair: -max(vars(pair[1]).values()))
        for name, each in ordered[:_MOST_LISTED]:
            sizes = f"value {each.value:.3f}σ, error {each.error:.3f}σ"
            lines.append(f"  {name}: {sizes if math.isfinite(each.error) else 'a fit failed'}")
        return lines

    def __repr__(self) -> str:
        lines = [f"Wrote {' and '.join(map(str, self.files))}.", *self.findings()]
        renamed = [f"  {old} → {new}" for old, new in self.renamed.items()]
        if len(renamed) > _MOST_LISTED:
            renamed[_MOST_LISTED:] = [f"  and {len(renamed) - _MOST_LISTED} more: see --json"]
        lines += ["Renamed:", *renamed] if renamed else []
        if self.left_out:
            lines.append(f"The format has no derived quantities: {shortened(self.left_out)}.")
        if self.commands:
            lines += ["To fit it, in its folder:", *(f"  {each}" for each in self.commands)]
        return "\n".join(map(printable, lines))


def _finite(size: float) -> float | None:
    return size if math.isfinite(size) else None

"""A systematic uncertainty, given by varied histograms or rates."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, get_args

from topstat._support.errors import located, unknown_name
from topstat.events.variations import Combination, check_family
from topstat.histograms.changes import Change, Nominal, Varied, change_of, rate_of, shape_of
from topstat.histograms.smoothing import smoothed

Part = Literal["both", "rate", "shape", "split"]


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """One or two sides, or a family of `members` and the way in which they `combine`.

    Each maps samples to a factor, or to histograms by channel, and is compared with the
    `reference` or else the nominal. The variations span `confidence` per cent, if that is given.
    `part` keeps the change of rate, that of shape, both as one, or both "split" in two.
    `decorrelate` makes each channel's change independent, or each subsample's if `subsamples`
    gives the one that a channel belongs to. By default, only a single side is symmetrised.
    `prune` drops a change of rate or of shape that is relatively smaller.
    `independent` says that ready-made histograms share no events, so that their noise is known.
    A `free` one has no prior, so the data must measure it. It acts as a parabola through its sides.
    """

    name: str
    up: Varied | None = None
    down: Varied | None = None
    _: KW_ONLY
    members: Sequence[Varied] = ()
    combine: Combination | None = None
    reference: Varied | None = None
    confidence: float | None = None
    part: Part = "both"
    decorrelate: bool = False
    symmetrise: bool | None = None
    smooth: bool = False
    prune: float = 0.0
    independent: bool = False
    free: bool = False
    subsamples: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        with located(f"uncertainty {self.name!r}"):
            sides = sum(side is not None for side in (self.up, self.down))
            check_family(self.up is not None, sides, len(self.members), self.combine)
            if self.part not in get_args(Part):
                raise unknown_name("part", self.part, get_args(Part))

    def components(self, nominal: Nominal) -> dict[str, list[Change]]:
        """The independent pieces by name, each with its sides or members."""
        variations = self.members or [side for side in (self.up, self.down) if side is not None]
        changes = []
        for index, varied in enumerate(variations):
            seed = f"{self.name} {index}" if self.independent else ""
            with located(f"uncertainty {self.name!r}"):
                change = change_of(varied, nominal, self.reference, independent=seed)
            if self.smooth:
                change = {(s, c): smoothed(rows, nominal[s][c]) for (s, c), rows in change.items()}
            changes.append(change)
        found = {self.name: changes}
        if self.part != "both":
            parts = {"rate": rate_of, "shape": shape_of}
            found = {
                self.name + f"_{name}" * (self.part == "split"): [part(c, nominal) for c in changes]
                for name, part in parts.items()
                if self.part in (name, "split")
            }
        if not self.decorrelate:
            return found
        own = {c: self.subsamples.get(c, c) for change in changes for _, c in change}
        return {
            f"{name}_{part}": [{k: r for k, r in c.items() if own[k[1]] == part} for c in members]
            for name, members in found.items()
            for part in dict.fromkeys(own.values())
        }

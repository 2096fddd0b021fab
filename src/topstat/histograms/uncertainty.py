"""A systematic uncertainty, given by varied histograms or rates."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, get_args

from topstat._support.errors import located, unknown_name
from topstat.events.variations import Combination, check_family
from topstat.histograms.changes import (
    Change,
    Nominal,
    Varied,
    change_of,
    rate_of,
    residuals_of,
    shape_of,
)
from topstat.histograms.smoothing import smoothed

Part = Literal["both", "rate", "shape", "split"]


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A systematic uncertainty of a binned model, for `build_model` or `build_workspace`.

    It becomes a nuisance parameter that is 0 at nominal and ±1 at the two variations, with a unit
    Gaussian constraint. A variation maps each sample that it changes to a factor on its rate, such
    as `{"wjets": 1.1}`, or to its varied histograms by channel.

    Parameters
    ----------
    name
        The nuisance parameter's name.
    up
        The variation at +1σ.
    down
        The variation at −1σ. Without it, `up` is mirrored.
    members
        In place of `up` and `down`, a family of variations, such as the members of a PDF set.
    combine
        How the members become parameters: "hessian" (one for each up and down pair),
        "symmetric-hessian" (one for each member), "replicas" (one for each principal component) or
        "envelope" (one in all).
    reference
        What the variations are compared with, if not the nominal: a fast simulation's own nominal,
        say. The relative change is then applied to the nominal.
    confidence
        The confidence level of the variations in per cent, such as 90. They are scaled to 68%.
    part
        Keep the change of "rate", that of "shape", or "both" as one parameter; or "split" them into
        NAME_rate and NAME_shape.
    decorrelate
        Give each channel a parameter of its own, NAME_CHANNEL.
    symmetrise
        If True, two sides become ± half their difference. If False, a lone `up` is not mirrored,
        and acts on one side only.
    smooth
        Smooth the change from bin to bin, against the simulation's statistical noise.
    prune
        Drop a relative change of rate, or of shape, that is smaller than this.
    independent
        Declare that ready-made varied histograms share no events with the nominal ones, so that the
        noise of their difference is known.
    free
        Give it no constraint, so that the data must measure it. It then acts as a parabola through
        its sides.
    subsamples
        The subsample of each channel. `decorrelate` then gives one parameter to each subsample.

    Examples
    --------
    A 10% uncertainty on a background of 100 raises the error on a signal of 50 from √150/50 to
    √(150 + 10²)/50:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> rate = topstat.Uncertainty("rate", {"background": 1.1}, {"background": 0.9})
    >>> model = topstat.build_model(samples, count(150), [rate], poi="mu")
    >>> print(f"{topstat.fit(model)['mu'].error:.2f}")
    0.32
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

    @property
    def variations(self) -> Sequence[Varied]:
        """Its sides, or its members."""
        return self.members or [side for side in (self.up, self.down) if side is not None]

    def residuals(self, piece: str, nominal: Nominal) -> list[Change]:
        """What each variation does to samples' `parts`. A change of rate alone does nothing."""
        is_rate = self.part == "split" and piece.startswith(f"{self.name}_rate")
        if is_rate or self.part == "rate":
            return [{} for _ in self.variations]
        return [residuals_of(each, nominal, self.reference) for each in self.variations]

    def components(self, nominal: Nominal) -> dict[str, list[Change]]:
        """The independent pieces by name, each with its sides or members."""
        changes = []
        for index, varied in enumerate(self.variations):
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

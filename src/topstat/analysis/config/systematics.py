"""The analysis file's systematics."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from topstat._support.errors import InputError
from topstat._support.storage.settings import IfUsed, Settings
from topstat.analysis.config.fields import Files, LabelField, Names, TreeAndBranch, as_list
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import ToySource
from topstat.events.expressions import Expression, columns_in
from topstat.events.variations import Combination, check_family, to_one_sigma
from topstat.histograms.changes import Varied
from topstat.histograms.uncertainty import Part, Uncertainty

Treatment = Literal["external", "profiled", "free"]

# Among treatments by method, this stands for the methods that are not named.
OTHERS = "default"
_INDEX = "{i}"
_MOST_MEMBERS = 2000
# Completes the defaults, so that they can be checked as a systematic.
ANY_SIDE: dict[str, Any] = {"up": {"weight": "1"}}
# The columns that `jet_scale` changes.
SCALED = frozenset({"jet_pt", "jet_mass", "met", "met_phi"})


class GeneratedSpec(Settings):
    """Where all the generated events are, if not among the sample's own. `files` default to its."""

    files: Names | None = None
    tree: str | None = None
    histogram: str | None = None

    @model_validator(mode="after")
    def _somewhere(self) -> Self:
        if not (self.files or self.tree or self.histogram) or (self.tree and self.histogram):
            raise InputError("give files, a tree or a histogram; but not both of the last two")
        return self


class Variation(Settings):
    """One side or member of a systematic. Its changes apply together.

    `sum_of_weights` is its own sum before any skim. `subsamples` are its systematic's.
    `generated` is its own truth, in an unfolding. Files that are `at_reference` have no hypotheses.
    """

    files: Files | None = None
    tree: str | None = None
    histogram: str | None = None
    jet_scale: PositiveFloat | None = None
    replace: dict[str, Expression] = {}
    weight: Expression | None = None
    cut: Expression | None = None
    scale: PositiveFloat | None = None
    cross_section: PositiveFloat | None = None
    sum_of_weights: PositiveFloat | TreeAndBranch | None = None
    generated: IfUsed[GeneratedSpec | None] = None
    at_reference: IfUsed[bool] = False
    subsamples: Names | None = Field(None, exclude=True)

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.subsamples:
            raise InputError("subsamples limits a whole systematic; move it beside up and down")
        if not self.model_fields_set:
            keys = (name for name, field in type(self).model_fields.items() if not field.exclude)
            raise InputError(f"it changes nothing; give {', '.join(keys)}")
        if self.cross_section and not self.files:
            raise InputError("cross_section is for its own files; use scale")
        return self

    @property
    def columns(self) -> set[str]:
        """The columns that it reads or replaces."""
        expressions = filter(None, [self.weight, self.cut, *self.replace.values()])
        scaled = {*SCALED, "jet_phi"} if self.jet_scale else set()
        return scaled.union(self.replace, *map(columns_in, expressions))

    @property
    def replaced(self) -> set[str]:
        """The columns that `replace` may change: a file's `Weight` is read as `weight`."""
        return {*self.replace, *({"weight"} & {name.casefold() for name in self.replace})}

    @property
    def needs_selection(self) -> bool:
        """Whether its events must pass through selection and reconstruction again."""
        return bool(self.files or self.tree or self.jet_scale or self.replace)

    @property
    def needs_events(self) -> bool:
        """Whether it cannot apply to a ready-made histogram."""
        return bool(self.jet_scale or self.replace or self.weight or self.cut)

    @property
    def only_scales(self) -> bool:
        """Whether it is no more than a factor on the rate."""
        return not (self.needs_events or self.needs_selection or self.histogram)

    def followed_by(self, other: "Variation") -> "Variation":
        """Both changes together, if they do not replace the same thing."""
        own, added = ({n: getattr(v, n) for n in v.model_fields_set} for v in (self, other))
        both: dict[str, Any] = own | added | {"replace": self.replace | other.replace}
        clashes = self.replace.keys() & other.replace.keys()
        for key in (own.keys() & added.keys()) - {"replace"}:
            if key in ("jet_scale", "scale"):
                both[key] = own[key] * added[key]
            elif key in ("weight", "cut"):
                both[key] = f"({own[key]}) {'*' if key == 'weight' else 'and'} ({added[key]})"
            else:
                clashes.add(key)
        if clashes:
            raise InputError(f"two of the variations replace {min(clashes)}")
        return Variation.model_construct(**both)


class Piece(NamedTuple):
    """An independent part of a systematic: its rate, shape or both, in one subsample or in all."""

    part: Part
    subsample: str | None


def _or_factor(given: Any) -> Any:
    return {"scale": given} if isinstance(given, int | float) else given


Side = Annotated[Variation, BeforeValidator(_or_factor)]


class SystematicSpec(Settings):
    """`samples` default to the signal for other files, and else to all. With `rate`, yields
    follow the variation's efficiency. `unaffected` are stored columns that do not depend on
    what it varies. See `Uncertainty` for the options of its templates."""

    subsamples: IfUsed[Names | None] = None
    up: Side | None = None
    down: Side | None = None
    members: list[Side] = []
    indices: tuple[int, int] | None = None
    combine: Combination | None = None
    confidence: float | None = None
    reference: Side | None = None
    samples: Names | None = None
    treatment: Treatment | dict[str, Treatment] = "external"
    group: str | None = None
    rate: bool | None = None
    renormalise: bool = False
    unaffected: IfUsed[Annotated[list[str], BeforeValidator(as_list)]] = []
    part: Part = "both"
    decorrelate: bool = False
    symmetrise: bool | None = None
    smooth: bool = False
    prune: NonNegativeFloat = 0.0
    independent: bool = False
    quote: Literal["shift", "larger"] = "shift"
    label: LabelField = None

    @model_validator(mode="before")
    @classmethod
    def _number_members(cls, content: Any) -> Any:
        """One table with {i} in it stands for a member at each of `indices`."""
        if not isinstance(content, dict) or not isinstance(content.get("members"), dict):
            return content
        try:
            first, last = TypeAdapter(tuple[int, int]).validate_python(content.get("indices"))
        except ValidationError as error:
            raise InputError("members is one table, so give indices = [first, last]") from error
        if not 0 <= last - first < _MOST_MEMBERS:
            raise InputError(f"indices must rise, and span at most {_MOST_MEMBERS} members")
        members = [_numbered(content["members"], index) for index in range(first, last + 1)]
        if members[0] == content["members"]:
            raise InputError(f'members needs {_INDEX} in it, as in weight = "pdf[{_INDEX}]"')
        return content | {"members": members}

    @field_validator("up", "down", "members", "reference")
    @classmethod
    def _in_subsamples(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, list):
            return [cls._in_subsamples(each, info) for each in given]
        limit = info.data.get("subsamples")
        return given.model_copy(update={"subsamples": limit}) if given and limit else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sides = sum(side is not None for side in (self.up, self.down))
        check_family(self.up is not None, sides, len(self.members), self.combine)
        to_one_sigma(self.confidence)
        if self.rate is False and (self.part != "both" or self.only_scales):
            raise InputError("rate = false keeps only the shape; remove it, or the change of rate")
        if not self.renormalise and any(v.sum_of_weights and not v.files for v in self.variations):
            raise InputError("sum_of_weights serves its own files, or else renormalise = true")
        return self

    def treatments(self, method: str | None) -> set[Treatment]:
        """How a method treats it; or, with None, how any might."""
        given = self.treatment if isinstance(self.treatment, dict) else {OTHERS: self.treatment}
        others = given.get(OTHERS, "external")
        return {others, *given.values()} if method is None else {given.get(method, others)}

    @property
    def sides(self) -> list[Variation]:
        """Up and, if it is two-sided, down; or a family's members."""
        return self.members or [side for side in (self.up, self.down) if side is not None]

    @property
    def variations(self) -> list[Variation]:
        """The sides, followed by their own reference if they have one."""
        return [*self.sides, *([self.reference] if self.reference else [])]

    @property
    def named_variations(self) -> dict[str, Variation]:
        """The variations, by their keys in the file."""
        named = {"up": self.up, "down": self.down, "reference": self.reference}
        named |= {f"members.{index}": each for index, each in enumerate(self.members)}
        return {key: each for key, each in named.items() if each is not None}

    @property
    def only_scales(self) -> bool:
        """Whether it changes nothing but rates."""
        return all(side.only_scales for side in self.variations)

    @property
    def changes_rate(self) -> bool:
        """Whether yields follow the variation, where toys are drawn from events."""
        by_default = not any(side.files or side.cut for side in self.variations)
        return self.part != "both" or (by_default if self.rate is None else self.rate)

    @property
    def needs_bins(self) -> bool:
        """Whether it can be profiled only in bins: as a symmetrised family, or on one side only."""
        if self.members:
            return bool(self.symmetrise)
        return self.symmetrise is False and self.down is None

    def pieces(self, name: str, subsamples: Sequence[str]) -> dict[str, Piece]:
        """By name, as `Uncertainty.components` has them."""
        split: dict[str, Part] = {f"{name}_rate": "rate", f"{name}_shape": "shape"}
        parts = split if self.part == "split" else {name: self.part}
        if not self.decorrelate:
            return {stem: Piece(part, None) for stem, part in parts.items()}
        return {f"{stem}_{s}": Piece(part, s) for stem, part in parts.items() for s in subsamples}

    def shift(
        self, name: str, sources: Sequence[ToySource], nominal: ToySource | None
    ) -> Systematic:
        """The external systematic whose sides, or members, are these sources."""
        up, down, *_ = (None, None) if self.members else (*sources, None)
        return Systematic(
            name,
            up,
            down,
            nominal,
            members=sources if self.members else (),
            combine=self.combine,
            confidence=self.confidence,
            at_least_error=self.quote == "larger",
        )

    def uncertainty(self, name: str, varied: Sequence[Varied], *, rate: bool) -> Uncertainty:
        """The uncertainty whose `variations` have these histograms, with or without its rate."""
        up, down, *_ = (None, None) if self.members else (*varied[: len(self.sides)], None)
        options = {"combine", "confidence", "decorrelate", "symmetrise", "smooth", "prune"}
        return Uncertainty(
            name,
            up,
            down,
            members=varied[: len(self.members)],
            reference=varied[-1] if self.reference else None,
            part=self.part if rate or self.part != "both" else "shape",
            **self.model_dump(include={*options, "independent"}),
        )


def _numbered(content: Any, index: int) -> Any:
    if isinstance(content, dict):
        return {key: _numbered(value, index) for key, value in content.items()}
    if isinstance(content, list):
        return [_numbered(value, index) for value in content]
    return content.replace(_INDEX, str(index)) if isinstance(content, str) else content

"""Layouts: how a file's branches become topstat's columns."""

import json
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from topstat._support.errors import InputError, unknown_name
from topstat._support.storage.files import AnyPath
from topstat._support.storage.settings import Settings
from topstat.events.expressions import columns_in

BUILT_IN = {
    path.stem: path for path in sorted(Path(__file__).with_name("built_in_layouts").glob("*.toml"))
}


def _as_alternatives(content: Any) -> tuple[str, ...]:
    expressions = content if isinstance(content, list | tuple) else [content]
    if not expressions or not all(isinstance(each, str | int | float) for each in expressions):
        raise InputError("must be an expression, or a list of alternative expressions")
    for expression in expressions:
        columns_in(str(expression))
    return tuple(map(str, expressions))


# Expressions of branches, of which the first that the file can supply is used.
Rule = Annotated[tuple[str, ...], pydantic.BeforeValidator(_as_alternatives)]


def choose(rule: Rule, branches: Collection[str]) -> str:
    """The first of a rule's expressions whose branches all exist, or else its last."""
    return next((each for each in rule if columns_in(each).issubset(branches)), rule[-1])


class _Momentum(Settings):
    pt: Rule | None = None
    phi: Rule | None = None
    px: Rule | None = None
    py: Rule | None = None

    def _require_one_of(self, *choices: tuple[str, ...]) -> Self:
        given = {name for choice in choices for name in choice if getattr(self, name)}
        if given not in [set(choice) for choice in choices]:
            raise InputError(f"give either {' or '.join(', '.join(each) for each in choices)}")
        return self


class MissingEnergy(_Momentum):
    """The missing transverse momentum."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        return self._require_one_of(("pt", "phi"), ("px", "py"))


class Particles(_Momentum):
    """A collection's momenta, and the cut that its members must pass."""

    eta: Rule | None = None
    pz: Rule | None = None
    select: Rule = ("true",)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        return self._require_one_of(("pt", "eta", "phi"), ("px", "py", "pz"))


class Leptons(Particles):
    """Charged leptons: one value per event, or a list. Zero means unknown."""

    charge: Rule = ("0",)
    flavour: Rule = ("0",)


class Jets(Particles):
    """Jets. Those nearer than `lepton_distance` in ΔR to any selected lepton are dropped."""

    mass: Rule | None = None
    energy: Rule | None = None
    btag: Rule
    lepton_distance: pydantic.NonNegativeFloat = 0.0
    extra: dict[str, Rule] = pydantic.Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _check_mass(self) -> Self:
        return self._require_one_of(("mass",), ("energy",))


class Layout(Settings):
    """A file format's branches, units, object selection and b-tag rule."""

    unit: Literal["GeV", "MeV"]
    event_id: Rule | None = None
    weight: Rule = ("1",)
    pass_through: bool = False
    extra: dict[str, Rule] = pydantic.Field(default_factory=dict)
    leptons: list[Leptons] = pydantic.Field(min_length=1)
    jets: Jets
    met: MissingEnergy
    # Defaults of the reconstruction for this detector, which its own schema checks.
    fit: dict[str, Any] = pydantic.Field(default_factory=dict)

    @property
    def mark(self) -> int:
        """A number that stands for this layout in the events that it gives."""
        content = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return zlib.crc32(content.encode()) >> 1

    def needs(self, branches: Collection[str]) -> set[str]:
        """The branches that it would read from a file that has `branches`."""
        rules = _rules(self.model_dump(exclude={"fit"}))
        return set().union(*(columns_in(choose(rule, branches)) for rule in rules))


def _rules(content: Any) -> Iterator[Rule]:
    if isinstance(content, tuple):
        yield content
    elif isinstance(content, dict | list):
        for part in content.values() if isinstance(content, dict) else content:
            yield from _rules(part)


def load_layout(layout: AnyPath | Layout) -> Layout:
    """A built-in layout by its name, or a layout file."""
    if isinstance(layout, Layout):
        return layout
    if layout in BUILT_IN:
        return Layout.from_file(BUILT_IN[str(layout)])
    if not Path(layout).suffix and not Path(layout).exists():
        raise unknown_name("layout", str(layout), BUILT_IN)
    return Layout.from_file(layout)


def recognise(branches: Collection[str]) -> str:
    """The name of the built-in layout that finds all its branches."""
    needs = {name: load_layout(name).needs(branches) for name in BUILT_IN}
    missing = {name: sorted(needed.difference(branches)) for name, needed in needs.items()}
    nearest = min(BUILT_IN, key=lambda name: len(missing[name]) / len(needs[name]))
    remedy = "describe the file in a layout, and give --layout FILE"
    if len(missing[nearest]) > len(needs[nearest]) / 2:
        raise InputError(
            f"no built-in layout ({', '.join(BUILT_IN)}) fits: 'topstat' needs the "
            f"missing branches {', '.join(missing['topstat'])}; {remedy}"
        )
    if missing[nearest]:
        raise InputError(
            f"no built-in layout fits: the nearest, {nearest!r}, needs the missing branches "
            f"{', '.join(missing[nearest])}; {remedy}"
        )
    return nearest

"""The nodes of HS3 that topstat reads, with the keys of ROOT 6.30 and later, and of pyhs3.

A node that shapes the likelihood refuses a key that it does not know. The others pass over it.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, check_unique, unknown_name
from topstat._support.storage.files import LARGEST_NUMBER
from topstat._support.storage.settings import Settings
from topstat.model.binned.sizes import MOST_BINS

HISTFACTORY, CHANNEL_PREFIX = "histfactory_dist", "model_"
DEFAULT_DOMAIN, DEFAULT_VALUES, NOMINAL_PREFIX = "default_domain", "default_values", "nom_"
OWN = "topstat"

Number = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
Name = Annotated[str, Field(min_length=1)]


class Section(Mapping[str, dict[str, Any]]):
    """One of the file's lists, by name. Its nodes are checked only when they are used."""

    def __init__(self, content: Mapping[str, Any], key: str, kind: str) -> None:
        nodes, self._kind = content.get(key) or [], kind
        if not isinstance(nodes, list) or not all(
            isinstance(node, dict) and isinstance(node.get("name"), str) for node in nodes
        ):
            raise InputError(f'"{key}" must be a list of objects, each with a "name"')
        check_unique(kind, (node["name"] for node in nodes))
        self._nodes = {node["name"]: node for node in nodes}

    def __getitem__(self, name: str) -> dict[str, Any]:
        if name not in self._nodes:
            raise unknown_name(self._kind, name, self._nodes)
        return self._nodes[name]

    def __contains__(self, name: object) -> bool:
        return name in self._nodes

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def of_type(self, name: str, *types: str) -> dict[str, Any]:
        """A node, which must be of one of these types."""
        if (found := self[name].get("type")) not in types:
            raise InputError(
                f"the {self._kind} {name!r} is of the type {found!r:.80}, and topstat reads only "
                f"{' or '.join(types)} there; it needs a binned HistFactory model"
            )
        return self[name]


class _Open(Settings):
    @model_validator(mode="before")
    @classmethod
    def _name_misspelt_keys(cls, content: Any) -> Any:
        return content

    model_config = ConfigDict(extra="ignore")


class Axis(_Open):
    name: Name
    min: Number | None = None
    max: Number | None = None
    nbins: Annotated[int, Field(ge=1, le=MOST_BINS)] | None = None
    edges: Annotated[list[Number], Field(min_length=2, max_length=MOST_BINS + 1)] | None = None

    def to_edges(self) -> Floats:
        if self.edges is not None:
            return np.array(self.edges)
        if self.min is None or self.max is None or self.nbins is None:
            raise InputError(f"the axis {self.name!r} needs edges, or min, max and nbins")
        return np.linspace(self.min, self.max, self.nbins + 1)


Axes = Annotated[list[Axis], Field(min_length=1, max_length=8)]


class Contents(_Open):
    contents: list[Number]
    errors: list[Number] | None = None


class BinnedData(Contents):
    axes: Axes | None = None


class UnbinnedData(_Open):
    axes: Axes
    entries: list[list[Number]]
    weights: list[Number] | None = None


class ModifierData(Settings):
    hi: Number | Contents | None = None
    lo: Number | Contents | None = None
    vals: list[Number] | None = None
    uncertainties: list[Number] | None = None


class Modifier(Settings):
    type: str
    name: Name | None = None
    parameter: Name | None = None
    parameters: list[Name] | None = None
    data: ModifierData | None = None
    constraint: str | None = None
    constraint_name: str | None = None
    constraint_type: str | None = None
    constraints: list[str | None] | None = None
    interpolation: Any = None

    @property
    def stated_constraint(self) -> str | None:
        """A type of constraint, or the name of a distribution."""
        return self.constraint_name or self.constraint_type or self.constraint


class Sample(Settings):
    name: Name | None = None
    data: Contents
    modifiers: list[Modifier] = []


class StaterrorSettings(Settings):
    threshold: Number = Field(0.0, alias="relThreshold")
    constraint: str | None = None
    constraint_type: str | None = None


class HistFactory(Settings):
    name: Name
    type: str
    axes: Axes | None = None
    samples: Annotated[list[Sample], Field(min_length=1)]
    staterror: StaterrorSettings = StaterrorSettings.from_dict({})
    default_interpolation: Any = None


class Gaussian(_Open):
    x: Name | Number
    mean: Name | Number
    sigma: Name | Number


class Poisson(_Open):
    x: Name | Number
    mean: Name
    integer: bool = False


class Function(_Open):
    expression: str = ""
    factors: list[Name | Number] = []
    summands: list[Name | Number] = []


class Range(_Open):
    model_config = ConfigDict(allow_inf_nan=True)

    name: Name
    min: float | None = None
    max: float | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -math.inf if self.min is None else self.min,
            math.inf if self.max is None else self.max,
        )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.bounds[0] <= self.bounds[1]:
            raise InputError(f"the min of {self.name!r} must not be above its max")
        return self


class Value(Range):
    value: Number
    const: bool = False


class Domain(_Open):
    axes: list[Range] = []


class Point(_Open):
    parameters: list[Value] = []


class Likelihood(_Open):
    distributions: Annotated[list[Name], Field(min_length=1)]
    data: list[Name | list[Number]]
    aux_distributions: list[Name] | None = None


class Analysis(_Open):
    likelihood: Name
    parameters_of_interest: list[Name] | None = None
    parameter_of_interest: list[Name] | Name | None = None
    domains: list[Name] | None = None
    domain: Name | None = None
    init: Name | None = None
    aux_likelihood_terms: list[Name] | None = None

    @property
    def pois(self) -> list[str]:
        named = self.parameters_of_interest or self.parameter_of_interest or []
        return [named] if isinstance(named, str) else named


class OwnParameter(Settings):
    group: str | None = None
    bounds: Literal["usual", "soft"] | None = None
    confined: bool = False


class OwnNotes(Settings):
    """What topstat keeps under "misc".

    `names` gives the model's name for each one that ROOT could not have read. `floored` are the
    samples, by channel, whose bins stop at zero. In ROOT, all that have shapes do.
    """

    names: dict[str, Name] = {}
    parameters: dict[str, OwnParameter] = {}
    groups: dict[str, list[str]] = {}
    floored: dict[str, list[str]] = {}
    asimov: str | None = None

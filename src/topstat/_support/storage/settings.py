"""Settings that users type, checked against a schema."""

import operator
from typing import Annotated, Any, Self, TypeVar

import pydantic

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import AnyPath, read_toml

# A saved model's subsamples, backgrounds in each, networks, and layers in each.
MOST_PARTS = 100
WIDEST_LAYER = 4096
_Weight = Annotated[float, pydantic.Field(ge=-1e9, le=1e9)]
_Row = Annotated[list[_Weight], pydantic.Field(min_length=1, max_length=WIDEST_LAYER + 1)]
_Matrix = Annotated[list[_Row], pydantic.Field(min_length=1, max_length=WIDEST_LAYER + 1)]
StoredLayers = Annotated[list[_Matrix], pydantic.Field(min_length=1, max_length=MOST_PARTS)]

_Setting = TypeVar("_Setting")
# Left out of a run's record while it is off or empty, so that a record without it is the same run.
IfUsed = Annotated[_Setting, pydantic.Field(exclude_if=operator.not_)]


class Settings(pydantic.BaseModel):
    """A frozen schema that refuses unknown keys, and fails with one clear message."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _name_misspelt_keys(cls, content: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in content if isinstance(content, dict) else ():
            if key not in known:
                raise unknown_name("setting", str(key), known)
        return content

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        """Validate `content`, or raise an InputError that names the first key at fault."""
        try:
            return cls.model_validate(content)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = ".".join(str(part) for part in first["loc"])
            problem = first["msg"].removeprefix("Value error, ")
            raise InputError(f"{place}: {problem}" if place else problem) from error

    @classmethod
    def from_file(cls, path: AnyPath) -> Self:
        """Read and validate a TOML file."""
        content = read_toml(path)
        with located(path):
            return cls.from_dict(content)

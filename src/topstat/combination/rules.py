"""The small file that says what a combination shares, where names alone would be wrong."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat

from topstat._support.storage.files import AnyPath
from topstat._support.storage.settings import Settings

Names = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


class ModelRules(Settings):
    """For one input: its parameters' new names and units, and the arguments of `load`."""

    rename: dict[str, Annotated[str, Field(min_length=1)]] = {}
    scale: dict[str, PositiveFloat] = {}
    measurement: str | None = None
    patches: Names = []
    poi: Names = []
    fix: dict[str, float] = {}
    free: Names = []
    bounds: dict[str, tuple[float, float]] = {}
    drop_channels: Names = []
    mass: float | None = None
    signals: dict[str, str] = {}

    def for_loading(self) -> dict[str, Any]:
        """The arguments of `load` that are set."""
        return self.model_dump(exclude={"rename", "scale"}, exclude_defaults=True)


class Rules(Settings):
    """`combine` describes the keys."""

    share: Names = []
    separate: Names = []
    correlations: dict[str, Any] = {}
    models: dict[str, ModelRules] = {}

    @classmethod
    def of(cls, given: AnyPath | Mapping[str, Any] | None) -> "Rules":
        """From a TOML file or its contents. A file's patches are found from its folder."""
        if given is None or isinstance(given, Mapping):
            return cls.from_dict(dict(given or {}))
        found, folder = cls.from_file(given), Path(given).parent
        models = {
            label: own.model_copy(update={"patches": [str(folder / x) for x in own.patches]})
            for label, own in found.models.items()
        }
        return found.model_copy(update={"models": models})

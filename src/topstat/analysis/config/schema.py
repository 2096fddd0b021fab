"""The analysis file."""

from typing import Any, Self

from pydantic import (
    ValidationInfo,
    model_validator,
)

from topstat._support.errors import InputError, located
from topstat.analysis.config.consistency import check_consistency
from topstat.analysis.config.contents import Contents
from topstat.analysis.config.parameters import with_first_parameter
from topstat.analysis.config.placeholders import check_chosen
from topstat.analysis.config.systematics import ANY_SIDE, SystematicSpec

# In a validation context, this leaves `check_consistency` to the caller.
TABLES_ONLY = "tables only"


class Analysis(Contents):
    """The whole file."""

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        check_chosen(content)
        return super().from_dict(content)

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, content: Any) -> Any:
        content = with_first_parameter(content) if isinstance(content, dict) else content
        tables = content if isinstance(content, dict) else {}
        defaults, given = (tables.get(key) for key in ("systematic_defaults", "systematics"))
        # An external systematic would be missing from every limit, significance and region.
        profiles = tables.keys() & {"inference", "parameters", "unfolding"}
        if any(tables[key] is not None for key in profiles) and isinstance(defaults, dict | None):
            defaults = {"treatment": "profiled"} | (defaults or {})
        if not (isinstance(defaults, dict) and isinstance(given, dict)):
            return content
        with located("systematic_defaults"):
            SystematicSpec.from_dict(ANY_SIDE | defaults)
        merged = {name: defaults | s if isinstance(s, dict) else s for name, s in given.items()}
        return content | {"systematics": merged}

    @model_validator(mode="after")
    def _with_variations_of_parameters(self) -> Self:
        """They are read, selected and learned as free systematics of the same names."""
        for name, spec in self.varied_parameters.items():
            if self.systematics.setdefault(name, spec.systematic) != spec.systematic:
                raise InputError(f"{name} is under both [parameters] and [systematics]; keep one")
        return self

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        if info.context != TABLES_ONLY:
            self.check_consistency()
        return self

    def check_consistency(self) -> None:
        """Refuse tables that contradict each other, with every contradiction."""
        check_consistency(self)

    def with_changes(self, **tables: Any) -> "Analysis":
        """With other tables, unchecked. Unlike a copy, it keeps nothing that was derived."""
        own = {name: getattr(self, name) for name in Analysis.model_fields}
        return Analysis.model_construct(**own | tables)

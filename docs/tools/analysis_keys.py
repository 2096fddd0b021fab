"""The tables of keys in reference/analysis-file.md.

Keys, types and defaults come from the schema, and only the last column is written by hand.
`python docs/tools/analysis_keys.py` brings the page up to date.
"""

import inspect
import json
import re
import types
import typing
from pathlib import Path

from pydantic import BaseModel

from topstat import NeuralSurface
from topstat.analysis.config.schema import Analysis
from topstat.methods.registry import METHODS
from topstat.methods.surface.method import Surface
from topstat.reconstruct import FitSettings

PAGE = Path(__file__).parents[1] / "reference/analysis-file.md"
_TABLE = re.compile(r"^<!-- keys: (.*) -->\n\n?((?:\|.*\n)*)", re.M)
_HEAD = "| key | type | default | meaning |\n|---|---|---|---|\n"
_WORDS = {str: "text", int: "integer", float: "number", bool: "true or false"}


def schemas():
    """Every table's fields and further defaults, by the name of its class or its method."""
    found = {}
    waiting = [Analysis, FitSettings, *(METHODS[name].method for name in METHODS)]
    while waiting:
        model = waiting.pop()
        found[model.__name__] = model.model_fields, {}
        waiting += [m for f in model.model_fields.values() for m in _models(f.annotation)]
    # Its other keys have their table already.
    found["VariationAt"] = {"value": found["VariationAt"][0]["value"]}, {}
    surface = {k: p.default for k, p in inspect.signature(NeuralSurface).parameters.items()}
    for name in METHODS:
        preset = METHODS[name]
        found.pop(preset.method.__name__, None)
        # These leave a setting that is not given to NeuralSurface.
        passed_on = Surface.model_fields.keys() - {"observables"}
        is_surface = passed_on <= preset.method.model_fields.keys()
        defaults = {key: surface[key] for key in passed_on if is_surface} | preset.defaults
        found[name] = preset.method.model_fields, defaults
    return found


def filled(markdown):
    """The page with the schema's keys, types and defaults, and its own meanings."""
    known = schemas()

    def table(found):
        fields, defaults = known[found[1]]
        meanings = dict(re.findall(r"^\| `(\w+)` \|.*?\|.*?\| ?(.*?) ?\|$", found[2], re.M))
        rows = {
            key: f"| `{key}` | {_type(f.annotation)} | {_default(f, defaults.get(key))} |"
            for key, f in fields.items()
        }
        order = [key for key in meanings | rows if key in rows]
        body = "".join(f"{rows[key]} {meanings.get(key, '')} |\n" for key in order)
        return f"<!-- keys: {found[1]} -->\n\n{_HEAD}{body}"

    return _TABLE.sub(table, markdown)


def undescribed(markdown):
    """The tables that a filled page lacks, and its keys that have no meaning."""
    tables = dict(_TABLE.findall(markdown))
    empty = re.compile(r"^\| `(\w+)` .*\|  \|$", re.M)
    keys = [f"{name}.{key}" for name, rows in tables.items() for key in empty.findall(rows)]
    return [f"{name}.*" for name in sorted(schemas().keys() - tables.keys())] + keys


def _models(kind):
    if inspect.isclass(kind) and issubclass(kind, BaseModel):
        yield kind
    for each in typing.get_args(kind):
        yield from _models(each)


def _type(kind):
    """A type in TOML's words."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return _type(parts[0])
    if origin is typing.Literal:
        return " or ".join(f"`{_toml(each)}`" for each in parts)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(_type(p) for p in parts if p is not type(None)))
    if origin is list or Ellipsis in parts:
        return f"list of {_type(parts[0])}"
    if origin is tuple:
        return f"[{', '.join(map(_type, parts))}]"
    return _WORDS.get(kind, "table")


def _default(field, other):
    if other is None and field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True) if other is None else other
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_defaults=True)
    if isinstance(value, tuple) and len(value) == 1:
        (value,) = value
    return "" if value in (None, "", [], {}) else f"`{_toml(value)}`"


def _toml(value):
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_defaults=True)
    if isinstance(value, dict):
        pairs = ", ".join(f"{key} = {_toml(each)}" for key, each in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text("utf-8")), "utf-8")
    for key in undescribed(PAGE.read_text("utf-8")):
        print(f"{PAGE.name} does not describe the key {key}")

"""HistFactory's XML files as checked tags. No entity is expanded, and no DTD is opened."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import LARGEST_NUMBER, read_text

LARGEST_XML = 16 << 20

_PLACE = "InputFile HistoPath HistoName"
_SIDES = " ".join(
    f"Histo{key}{side}" for key in ("File", "Path", "Name") for side in ("High", "Low")
)
# Each tag's attributes, and the tags that it may hold.
_GRAMMAR = {
    "Combination": ("OutputFilePrefix Mode", "Function Input Measurement"),
    "Function": ("Name Expression Dependents", ""),
    "Input": ("", ""),
    "Measurement": (
        "Name Lumi LumiRelErr BinLow BinHigh Mode ExportOnly",
        "POI ParamSetting ConstraintTerm Asimov",
    ),
    "POI": ("", ""),
    "ParamSetting": ("Val Const", ""),
    "ConstraintTerm": ("Type RelativeUncertainty", ""),
    "Asimov": ("Name FixParams", ""),
    "Channel": (f"Name {_PLACE}", "Data StatErrorConfig Sample"),
    "Data": (f"Name {_PLACE}", ""),
    "StatErrorConfig": ("RelErrorThreshold ConstraintType", ""),
    "Sample": (
        f"Name NormalizeByTheory {_PLACE}",
        "StatError HistoSys OverallSys ShapeSys NormFactor ShapeFactor",
    ),
    "StatError": (f"Activate {_PLACE}", ""),
    "HistoSys": (f"Name {_SIDES}", ""),
    "OverallSys": ("Name High Low", ""),
    "ShapeSys": (f"Name ConstraintType {_PLACE}", ""),
    "NormFactor": ("Name Val High Low Const", ""),
    "ShapeFactor": ("Name Const", ""),
}
# With this line left in, the parser would skip an unknown entity and say nothing.
_DOCTYPE = re.compile(r"<!DOCTYPE[^<\[>]*+>")


@dataclass
class Tag:
    """An element. `place` is its file and line."""

    kind: str
    attributes: dict[str, str]
    place: str
    children: list["Tag"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def content(self) -> str:
        return "".join(self.pieces).strip()

    def all(self, kind: str) -> list["Tag"]:
        """The children of one kind."""
        return [child for child in self.children if child.kind == kind]

    def text(self, key: str) -> str:
        """An attribute that must be there."""
        if not self.attributes.get(key):
            raise InputError(f'<{self.kind}> needs {key}="..."')
        return self.attributes[key]

    def number(self, key: str, default: float | None = None) -> float:
        """An attribute that is a number."""
        if default is not None and key not in self.attributes:
            return default
        return number_in(self.text(key), key)

    def flag(self, key: str, default: bool = False) -> bool:
        """An attribute that is True or False."""
        value = self.attributes.get(key, str(default))
        if value not in ("True", "true", "False", "false"):
            raise InputError(f'{key} must be "True" or "False", not {value!r:.40}')
        return value.lower() == "true"


def number_in(text: str, what: str) -> float:
    """A finite number."""
    try:
        if abs(value := float(text)) <= LARGEST_NUMBER:
            return value
    except ValueError:
        pass
    raise InputError(f"{what} must be a finite number, such as 1.05, not {text!r:.40}")


def read_tags(path: Path, kind: str) -> Tag:
    """A file's outermost tag, which must be of this kind."""
    text = read_text(path, most_bytes=LARGEST_XML)
    parser, stack = expat.ParserCreate(), [Tag("", {}, "")]

    def opened(name: str, attributes: dict[str, str]) -> None:
        tag = Tag(name, attributes, f"{path}: line {parser.CurrentLineNumber}")
        with located(tag.place):
            _check_tag(tag, stack[-1].kind, kind)
        stack[-1].children.append(tag)
        stack.append(tag)

    def declared(*_: object) -> None:
        raise InputError(
            f"{path}: its DOCTYPE has definitions in [...], and topstat expands no entities; "
            "remove them, and write their values out"
        )

    parser.StartElementHandler, parser.StartDoctypeDeclHandler = opened, declared
    parser.EndElementHandler = lambda _: stack.pop()
    parser.CharacterDataHandler = lambda piece: stack[-1].pieces.append(piece)
    try:
        parser.Parse(_DOCTYPE.sub(lambda line: "\n" * line[0].count("\n"), text), True)
    except expat.ExpatError as error:
        raise InputError(f"{path}: is not valid XML: {error}") from error
    return stack[0].children[0]


def _check_tag(tag: Tag, parent: str, outermost: str) -> None:
    if not parent and tag.kind != outermost:
        hint = "; name the file that lists it under <Input>" * (tag.kind == "Channel")
        raise InputError(f"holds a <{tag.kind:.40}>, not HistFactory's <{outermost}>{hint}")
    if parent and tag.kind not in (allowed := _GRAMMAR[parent][1].split()):
        raise unknown_name(f"tag in <{parent}> called", tag.kind, allowed)
    for key in tag.attributes:
        if key not in (allowed := _GRAMMAR[tag.kind][0].split()):
            raise unknown_name(f"attribute of <{tag.kind}> called", key, allowed)

"""Telling model files apart."""

import re
from contextlib import suppress
from typing import Literal

from topstat._support.errors import InputError
from topstat._support.storage.files import AnyPath, is_json, read_text

LARGEST_CARD = 64 << 20
_CARD_LINES = [re.compile(rf"^[^\S\n]*{word}\s", re.MULTILINE) for word in ("process", "rate")]


def is_model(path: AnyPath) -> bool:
    """Whether a file holds a model, and not events. A datacard may be named like a table."""
    if is_json(path) or str(path).lower().endswith(".xml"):
        return True
    with suppress(InputError):
        text = read_text(path, most_bytes=LARGEST_CARD)
        return all(line.search(text) for line in _CARD_LINES)
    return False


def language_of(path: AnyPath) -> Literal["json", "xml", "datacard"]:
    """Datacards have no ending of their own, so a file's first letter decides."""
    first = "{" if is_json(path) else read_text(path).lstrip()[:1]
    return "json" if first in ("{", "[") else "xml" if first == "<" else "datacard"


def is_hs3(content: object) -> bool:
    """Whether a JSON file's contents are HS3."""
    return isinstance(content, dict) and "distributions" in content

"""HS3's three ways of naming an interpolation: ROOT's numbers, words, and objects."""

from typing import Any

from topstat._support.errors import InputError

USUAL = {"histosys": "code4p", "normsys": "code4"}
OBJECTS: dict[str, dict[str, str | None]] = {
    "code0": {"type": "add", "in": "poly1", "out": None},
    "code2": {"type": "add", "in": "poly2", "out": "poly1"},
    "code4p": {"type": "add", "in": "poly6", "out": "poly1"},
    "code1": {"type": "mult", "in": "exp", "out": None},
    "code4": {"type": "mult", "in": "poly6", "out": "exp"},
}
# ROOT's 4 means one thing for a histosys, and another for a normsys.
_OTHER_NAMES: dict[str, dict[str, tuple[int | str, ...]]] = {
    "histosys": {"code0": (0, "lin"), "code2": (2, 3, "parabolic"), "code4p": (4, "poly6")},
    "normsys": {"code1": (1, "log"), "code4": (4, 5)},
}


def code_of(kind: str, stated: Any) -> str:
    """pyhf's name for the interpolation of a histosys or a normsys."""
    if stated is None:
        return USUAL[kind]
    for code, names in _OTHER_NAMES[kind].items():
        if stated in (*names, OBJECTS[code]):
            return code
    raise InputError(
        f"topstat has no interpolation {stated!r:.80} for a {kind}; remove it, to get the usual one"
    )

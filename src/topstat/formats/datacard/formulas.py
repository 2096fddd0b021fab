"""A rateParam's formula, from ROOT's language into topstat's. Neither is ever run."""

import re
from collections.abc import Callable, Sequence

from topstat._support.errors import InputError
from topstat.formats.datacard.card import NUMBER
from topstat.model.formulas.parsing import LONGEST_FORMULA

_FUNCTIONS = {
    "pow": "power",
    "max": "maximum",
    "min": "minimum",
    "fabs": "abs",
    "atan": "arctan",
}
_TOKEN = re.compile(
    r"(?P<place>@[0-9]{1,9}|\bx\[[0-9]{1,9}\])"
    r"|(?:TMath::|std::)?(?P<function>[A-Za-z_]\w*)\("
    r"|(?P<name>[A-Za-z_]\w*)"
    rf"|(?P<number>(?![-+]){NUMBER.pattern})"
)
_WHOLE_DIVISION = re.compile(r"(?<![\w.@^])[0-9]+/[0-9]+(?![\w.^])")


def translated(formula: str, arguments: Sequence[str], text_of: Callable[[str], str]) -> str:
    """The formula with `text_of` each argument in its place."""
    if len(formula) > LONGEST_FORMULA:
        raise InputError(f"a formula can have {LONGEST_FORMULA} characters; split it in two")
    if found := _WHOLE_DIVISION.search(formula):
        raise InputError(f"{found[0]} may be rounded down in C++; write its numbers with a point")

    def token(found: re.Match[str]) -> str:
        if found["place"]:
            if (place := int(found["place"].strip("@x[]"))) >= len(arguments):
                raise InputError(f"{found[0]} is beyond the {len(arguments)} arguments; add it")
            return text_of(arguments[place])
        if function := (found["function"] or "").lower():
            return f"{_FUNCTIONS.get(function, function)}("
        if found["name"] and found["name"] != "pi":
            if found["name"] not in arguments:
                raise InputError(f"{found['name']} is not among the formula's arguments; add it")
            return text_of(found["name"])
        return found[0]

    if "'" in formula or '"' in formula:
        raise InputError("a formula cannot hold quotes; write its arguments as @0, @1 and so on")
    return _TOKEN.sub(token, formula.replace("^", "**"))

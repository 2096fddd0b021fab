"""The lines of a datacard that follow `rate`."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from topstat._support.errors import InputError, unknown_name
from topstat.formats.datacard.card import (
    KINDS,
    NUMBER,
    Bounds,
    Card,
    Effect,
    Nuisance,
    Prior,
    Statistics,
    Variable,
    number_of,
    size_of,
)
from topstat.formats.datacard.edits import edit

_ENTRY = re.compile(rf"-+|{NUMBER.pattern}(?:/{NUMBER.pattern})?")
_REFUSED = {
    "discrete": "discrete parameters choose among RooFit functions, which topstat does not read",
    "constr": "constr lines are not read; constrain each parameter with a param line",
    **{kind: f"{kind} priors are not read; use lnU or trG" for kind in ("unif", "dFD", "dFD2")},
}


def read_directive(card: Card, line: int, words: Sequence[str]) -> None:
    """Add what one line says to the card."""
    if len(words) < 2:
        raise InputError(f"{words[0][:40]!r} stands alone; give its type, or put # before a remark")
    name, kind, *rest = words
    # Combine floats a [nofloat] nuisance in every fit too.
    name = name.removesuffix("[nofloat]")
    if kind in _REFUSED:
        raise InputError(f"{name}: {_REFUSED[kind]}")
    if kind in KINDS:
        _read_nuisance(card, line, "theta" * name[:1].isdigit() + name, kind, rest)
    elif kind in _READERS:
        _READERS[kind](card, line, name, rest)
    else:
        raise unknown_name("type of line", kind, TYPES)


def _read_nuisance(card: Card, line: int, name: str, kind: str, words: Sequence[str]) -> None:
    if name in card.nuisances:
        raise InputError(
            f"{name!r} is on line {card.nuisances[name].line} too; merge the two lines, with the "
            "type shape? if one is a shape and one an lnN"
        )
    nuisance = card.nuisances[name] = Nuisance(line, kind)
    if kind == "gmN":
        nuisance.count, words = number_of("".join(words[:1]), "a gmN's count"), words[1:]
        if nuisance.count < 0:
            raise InputError("a gmN's count cannot be negative")
    # Words may follow the entries as a remark. Further numbers mean that the columns have slipped.
    extra = words[len(card.rates) :]
    if len(words) < len(card.rates) or (extra and all(map(_ENTRY.fullmatch, extra))):
        raise InputError(
            f"{name} has {len(words)} entries, and the rate line has {len(card.rates)}; "
            "give one for each column, with - for no effect"
        )
    for column, word in zip(card.rates, words, strict=False):
        if word != "-" and (size := size_of(word, kind)):
            nuisance.effects[column] = Effect(size, name)


def _read_rate_parameter(card: Card, line: int, name: str, words: Sequence[str]) -> None:
    if len(words) not in (3, 4):
        raise InputError(
            "write it as: NAME rateParam BIN PROCESS START [LOW,HIGH], or with FORMULA ARGUMENTS "
            "after the process, and no spaces inside either"
        )
    channel, process, first, *rest = words
    if rest and not rest[0].startswith("["):
        own = Variable(line, formula=first, arguments=rest[0].split(","))
    else:
        own = _variable(line, first, rest)
    known = card.variables.setdefault(name, own)
    if (known.formula, known.arguments) != (own.formula, own.arguments) or (
        known.bounds and own.bounds and known.bounds != own.bounds
    ):
        raise InputError(
            f"{name} has another range or formula on line {known.line}; make them agree"
        )
    known.bounds = known.bounds or own.bounds
    channels = _matching("bin", channel, card.channels)
    processes = _matching("process", process, card.processes)
    columns = {c for c in card.rates if c.channel in channels and c.process in processes}
    for twice in sorted(columns & known.columns):
        raise InputError(f"{name} scales {twice} already; name each process once")
    known.columns |= columns


def _read_argument(card: Card, line: int, name: str, words: Sequence[str]) -> None:
    if len(words) not in (1, 2):
        raise InputError("write it as: NAME extArg START, and then [LOW,HIGH] or [const] if needed")
    is_constant = words[-1] == "[const]"
    own = _variable(line, words[0], () if is_constant else words[1:])
    known = card.variables.setdefault(name, own)
    if (known.start, known.bounds, known.formula) != (own.start, own.bounds, None):
        raise InputError(f"{name} has another value or range on line {known.line}; make them agree")
    card.frozen.update([name] * is_constant)


def _variable(line: int, start: str, rest: Sequence[str]) -> Variable:
    if ":" in start:
        raise InputError(f"{start!r} is in a RooWorkspace, which is not read; give a number")
    value = number_of(start, "its starting value")
    return Variable(line, value, _bounds(rest, value))


def _read_prior(card: Card, line: int, name: str, words: Sequence[str]) -> None:
    if len(words) < 2:
        raise InputError("write it as: NAME param MEAN ERROR, or with -DOWN/+UP for the error")
    mean, errors = number_of(words[0], "its mean"), words[1].split("/", 1)
    sizes = [number_of(each, "its error") for each in errors]
    below, above = (-sizes[0], sizes[1]) if len(sizes) == 2 else sizes * 2
    if not min(below, above) > 0:
        raise InputError(f"its error must be above zero, or like -0.1/+0.2, not {words[1]!r}")
    bounds = _bounds([word for word in words[2:3] if word.startswith("[")], mean)
    known = card.priors.setdefault(name, own := Prior(line, mean, below, above, bounds))
    if known[1:] != own[1:]:
        raise InputError(f"{name} has another constraint on line {known.line}; keep one")


def _bounds(words: Sequence[str], start: float) -> Bounds | None:
    if not words:
        return None
    if not (found := re.fullmatch(r"\[([^,]*),([^,]*)\]", words[0])):
        raise InputError(f"write its range as [LOW,HIGH], not {words[0][:40]!r}")
    low, high = (number_of(each, "each end of its range") for each in found.groups())
    if not low <= start <= high:
        raise InputError(f"its value {start:g} is outside its range {words[0]}; change one")
    return low, high


def _read_group(card: Card, line: int, name: str, words: Sequence[str]) -> None:
    if len(words) < 2 or words[0] not in ("=", "+="):
        raise InputError("write it as: NAME group = MEMBERS, with spaces around the = or +=")
    if words[0] == "=" and name in card.groups:
        raise InputError(f"the group {name!r} exists already; add to it with +=")
    card.groups.setdefault(name, {}).update(dict.fromkeys(words[1:], line))


def _read_statistics(card: Card, _: int, pattern: str, words: Sequence[str]) -> None:
    options = [*words[1:], *["0", "1"][len(words) - 1 :]]
    if not words or options not in (["0", "1"], ["1", "1"], ["0", "2"], ["1", "2"]):
        raise InputError(
            "write it as: BIN autoMCStats THRESHOLD, and then if needed 0 or 1 to count the "
            "signal, and 1 or 2 for the hist-mode"
        )
    own = Statistics(number_of(words[0], "the threshold"), options[0] == "1", options[1] == "1")
    card.statistics |= dict.fromkeys(_matching("bin", pattern, card.channels), own)


def _matching(kind: str, pattern: str, names: Sequence[str]) -> set[str]:
    if not (found := {name for name in names if name == pattern or fnmatchcase(name, pattern)}):
        raise unknown_name(kind, pattern, names)
    return found


_READERS: dict[str, Callable[[Card, int, str, Sequence[str]], None]] = {
    "rateParam": _read_rate_parameter,
    "extArg": _read_argument,
    "param": _read_prior,
    # Whatever has no constraint is flat already.
    "flatParam": lambda *_: None,
    "group": _read_group,
    "autoMCStats": _read_statistics,
    "edit": lambda card, line, _, words: edit(card, line, words),
}
TYPES = (*KINDS, *_READERS)

"""A datacard's `nuisance edit` lines. Their names are regular expressions, or * for all."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from topstat._support.errors import InputError, unknown_name
from topstat.formats.datacard.card import (
    KINDS,
    LOG_NORMALS,
    SHAPES,
    Card,
    Column,
    Effect,
    Nuisance,
    Size,
    sides_of,
    size_of,
)

_OPTIONS = ("ifexists", "addq", "overwrite", "p2n", "n2p")


def edit(card: Card, line: int, words: Sequence[str]) -> None:
    """Apply one, given the words after `nuisance edit`."""
    verb = "".join(words[:1])
    if verb not in _VERBS:
        raise unknown_name("nuisance edit", verb, _VERBS)
    given = [word for word in words[1:] if word not in _OPTIONS]
    editor, (method, form) = _Editor(card, line, set(words).intersection(_OPTIONS)), _VERBS[verb]
    if verb == "rename" and len(given) == 2:
        editor.rename_everywhere(*given)
    elif len(given) == len(form.split()):
        method(editor, *given)
    else:
        raise InputError(f"write it as: nuisance edit {verb} {form}")


@dataclass(frozen=True)
class _Editor:
    card: Card
    line: int
    options: Collection[str]

    def add(self, process: str, channel: str, name: str, kind: str, value: str) -> None:
        if kind not in KINDS or kind == "gmN":
            raise unknown_name("type to add", kind, set(KINDS) - {"gmN"})
        size, target = size_of(value, kind), self._target(name, Nuisance(self.line, kind))
        for column in self._columns(process, channel) if _acts(kind, size) else ():
            _put(target, column, Effect(size, name), self.options)

    def drop(self, process: str, channel: str, name: str) -> None:
        list(self._taken(process, channel, name))

    def rename(self, process: str, channel: str, old: str, new: str) -> None:
        if "\\" in new:
            raise InputError(f"the new name {new!r} must be a plain one; rename each in turn")
        for source, column, effect in self._taken(process, channel, old):
            _put(self._target(new, source), column, effect, self.options)

    def rename_everywhere(self, old: str, new: str) -> None:
        card = self.card
        if not self._found("nuisance", old, {old} & {*card.names}, card.names):
            return
        if old in card.nuisances:
            self.rename("*", "*", re.escape(old), new)
        elif new in card.names:
            raise InputError(f"{new!r} exists already; use one name on both their lines instead")
        if old in card.variables:
            card.variables[new] = card.variables.pop(old)
        if old in card.priors:
            card.priors[new] = card.priors.pop(old)
        card.frozen.update([new] * (old in card.frozen))
        for variable in card.variables.values():
            variable.arguments = [new if each == old else each for each in variable.arguments]

    def merge(self, process: str, channel: str, kept: str, merged: str) -> None:
        for source, column, effect in self._taken(process, channel, merged):
            _put(self._target(kept, source), column, effect, ["addq"])

    def split(self, process: str, channel: str, old: str, *names_and_values: str) -> None:
        parts = list(zip(names_and_values[:2], names_and_values[2:], strict=True))
        for source, column, effect in self._taken(process, channel, old):
            for name, value in parts if _acts(source.kind, effect.size) else ():
                if _acts(source.kind, size := size_of(value, source.kind)):
                    _put(self._target(name, source), column, Effect(size, name), ["overwrite"])

    def flip(self, process: str, channel: str, name: str) -> None:
        if not {"p2n", "n2p"}.intersection(self.options):
            raise InputError("add p2n to flip the entries that rise, or n2p for those that fall")
        for source, column, effect in self._taken(process, channel, name):
            if source.kind != "lnN":
                raise InputError(f"only an lnN can be flipped, and {name} is a {source.kind}")
            size, (down, up) = effect.size, sides_of(effect.size)
            if ("p2n" if down < 1 else "n2p") in self.options:
                size = (1 / down, 1 / up) if isinstance(size, tuple) else down
            source.effects[column] = effect._replace(size=size)

    def change_kind(self, name: str, kind: str) -> None:
        for each in self._nuisances(name):
            kinds = {each.kind, kind}
            if len(kinds) > 1 and not (kinds <= {*SHAPES} or kinds <= {*LOG_NORMALS, "trG"}):
                raise InputError(f"a {each.kind} cannot become a {kind}; write its line anew")
            for column, (size, stored_as) in each.effects.items() if "trG" in kinds else ():
                if isinstance(size, tuple):
                    raise InputError("a trG has no DOWN/UP entries; write its line anew")
                if each.kind != kind:
                    size = math.log(size) if kind == "trG" else math.exp(min(size, 40))
                each.effects[column] = Effect(size, stored_as)
            each.kind = kind

    def freeze(self, name: str) -> None:
        self.card.frozen.update(self._matching("nuisance", name, self.card.names))

    def _taken(
        self, process: str, channel: str, name: str
    ) -> Iterator[tuple[Nuisance, Column, Effect]]:
        """The effects that match, each removed from its nuisance."""
        columns = self._columns(process, channel)
        for source in self._nuisances(name):
            for column in columns:
                if column in source.effects:
                    yield source, column, source.effects.pop(column)

    def _target(self, name: str, like: Nuisance) -> Nuisance:
        fresh = Nuisance(like.line, like.kind, {}, like.count)
        target = self.card.nuisances.setdefault(name, fresh)
        if (target.kind, target.count) != (like.kind, like.count):
            raise InputError(
                f"{name} is a {target.kind} on line {target.line}, unlike this {like.kind}; "
                "choose another name"
            )
        return target

    def _nuisances(self, pattern: str) -> list[Nuisance]:
        known = self.card.nuisances
        return [known[name] for name in self._matching("line of systematics", pattern, known)]

    def _columns(self, process: str, channel: str) -> list[Column]:
        processes = {*self._matching("process", process, self.card.processes)}
        channels = {*self._matching("bin", channel.replace("+", r"\+"), self.card.channels)}
        return [c for c in self.card.rates if c.process in processes and c.channel in channels]

    def _matching(self, kind: str, pattern: str, known: Iterable[str]) -> list[str]:
        found = _fully_matching(pattern, names := list(known))
        self._found(kind, pattern, found, names)
        return found

    def _found(self, kind: str, pattern: str, found: Collection[str], known: list[str]) -> bool:
        if not found and "ifexists" not in self.options:
            raise InputError(f"{unknown_name(kind, pattern, known)} (ifexists allows that)")
        return bool(found)


def _fully_matching(pattern: str, names: list[str]) -> list[str]:
    if pattern == "*" or pattern.isidentifier():
        return [name for name in names if pattern in ("*", name)]
    # Arrow's engine takes linear time, whatever the pattern.
    import pyarrow
    from pyarrow import compute

    try:
        found = compute.match_substring_regex(pyarrow.array(names, "string"), f"^(?:{pattern})$")
    except pyarrow.ArrowInvalid as error:
        raise InputError(f"{pattern!r} is no regular expression; write .* for any text") from error
    return [name for name, matches in zip(names, found.to_pylist(), strict=True) if matches]


def _acts(kind: str, size: Size) -> bool:
    return size not in (0, 1 if kind in LOG_NORMALS else 0)


def _put(target: Nuisance, column: Column, effect: Effect, options: Collection[str]) -> None:
    old = target.effects.get(column)
    if old and _acts(target.kind, old.size) and "overwrite" not in options:
        if "addq" not in options or target.kind not in LOG_NORMALS:
            raise InputError(f"{column} has an entry already; add overwrite, or addq for an lnN")
        sides = zip(sides_of(old.size), sides_of(effect.size), strict=True)
        down, up = (_in_quadrature(*pair) for pair in sides)
        is_pair = isinstance(old.size, tuple) or isinstance(effect.size, tuple)
        effect = old._replace(size=(down, up) if is_pair else up)
    target.effects[column] = effect


def _in_quadrature(*factors: float) -> float:
    first, second = map(math.log, factors)
    if first * second < 0:
        raise InputError("entries that go opposite ways cannot be added in quadrature; flip one")
    return math.exp(math.copysign(min(math.hypot(first, second), 40), first + second))


_VERBS: dict[str, tuple[Callable[..., None], str]] = {
    "add": (_Editor.add, "PROCESS BIN NAME TYPE VALUE"),
    "drop": (_Editor.drop, "PROCESS BIN NAME"),
    "rename": (_Editor.rename, "PROCESS BIN OLD NEW"),
    "merge": (_Editor.merge, "PROCESS BIN KEPT MERGED"),
    "split": (_Editor.split, "PROCESS BIN OLD FIRST SECOND FIRST_VALUE SECOND_VALUE"),
    "flip": (_Editor.flip, "PROCESS BIN NAME"),
    "changepdf": (_Editor.change_kind, "NAME TYPE"),
    "freeze": (_Editor.freeze, "NAME"),
}

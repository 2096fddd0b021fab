"""A datacard's text, split into lines of words, and the table of channels and processes."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from topstat._support.errors import InputError, check_unique, located, unknown_name
from topstat.formats.datacard.card import DATA, NUMBER, Card, Column, Shapes, number_of
from topstat.formats.datacard.directives import TYPES, read_directive

# A line with wildcards is matched against every column.
_MOST_CELLS = 20_000_000
_KEYWORDS = ("imax", "jmax", "kmax", "shapes", "bin", "observation", "process", "rate")
_BRACKETS = re.compile(r"\[[^][]*\]")
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,9}")

_Line = tuple[int, list[str]]


def parse(text: str) -> Card:
    """A card, with its edits applied."""
    lines, head = _lines(text), _Head()
    for number, words in lines:
        with located(f"line {number}"):
            head.read(number, words)
        if head.card.rates:
            break
    else:
        raise InputError(
            "is no pyhf workspace, and no whole datacard: it has no line that starts with 'rate'"
        )
    card, rest = head.card, list(lines)
    if (len(rest) + 1) * len(card.rates) > _MOST_CELLS:
        raise InputError(
            f"has {len(rest):,} lines of systematics for {len(card.rates):,} columns, and the "
            f"limit of their product is {_MOST_CELLS:,}; merge or prune"
        )
    for number, words in rest:
        with located(f"line {number}"):
            read_directive(card, number, words)
    head.check_count("imax", len(card.channels), "bins")
    head.check_count("jmax", len(card.processes) - 1, "processes besides the first")
    if not any(words[1:2] == ["edit"] for _, words in rest):
        head.check_count("kmax", len(card.nuisances) + len(card.priors), "nuisance parameters")
    return card


def _lines(text: str) -> Iterator[_Line]:
    """Each line's number and words, without comments and rules."""
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        words = _BRACKETS.sub(lambda m: "".join(m[0].split()), line.partition("#")[0]).split()
        if words and not words[0].startswith("--") and "".join(words).strip("-=_*"):
            yield number, words


class _Head:
    """The lines up to `rate`."""

    def __init__(self) -> None:
        self.card, self._counts = Card(), dict[str, tuple[int, str]]()
        self._bins, self._processes = list[str](), list[list[str]]()
        self._observed, self._observed_bins = list[float](), list[str]()

    def read(self, number: int, words: Sequence[str]) -> None:
        keyword, *rest = words
        match keyword:
            case "imax" | "jmax" | "kmax":
                if not rest or not (rest[0] == "*" or _WHOLE_NUMBER.fullmatch(rest[0])):
                    raise InputError(f"{keyword} must be followed by a whole number, or *")
                self._counts[keyword] = number, rest[0]
            case "shapes":
                self._read_shapes(number, rest)
            case "bin":
                self._bins = rest
            case "observation" | "Observation":
                self._read_observations(number, rest)
            case "process":
                if len(self._processes) == 2:
                    raise InputError("this is a third process line; keep the names and the numbers")
                self._processes.append(self._for_each_column("process", rest))
            case "rate":
                self._read_rates(number, rest)
            case _:
                self._check_is_remark(words)

    def check_count(self, keyword: str, found: int, what: str) -> None:
        number, stated = self._counts.get(keyword, (0, "*"))
        if stated != "*" and int(stated) != found:
            raise InputError(
                f"line {number}: {keyword} is {stated}, but the card has {found} {what}; "
                f"check that no line is lost, or write '{keyword} *'"
            )

    def _check_is_remark(self, words: Sequence[str]) -> None:
        """Any other line is a title, unless it looks like something that was meant to count."""
        if len(words) > 2 and words[1] in TYPES and (self._counts or self._bins):
            raise InputError(f"a {words[1]} line must come after the rate line; move it")
        near = get_close_matches(words[0][:20].lower(), _KEYWORDS, 1, 0.75)
        if near and (self._counts or self._bins):
            raise InputError(
                f"there is no keyword {words[0]!r}; write {near[0]!r}, or put # before a remark"
            )

    def _read_shapes(self, number: int, words: Sequence[str]) -> None:
        if len(words) < 4 and words[2:] != ["FAKE"]:
            raise InputError("write it as: shapes PROCESS BIN FILE HISTOGRAM [VARIED_HISTOGRAM]")
        process, channel, file, *names = words
        if any(":" in name for name in names[:2]):
            raise InputError(
                f"{names[0]!r} is in a RooWorkspace or a tree, and topstat reads only TH1 "
                "histograms; write the shapes as histograms"
            )
        if (key := Column(channel, process)) in self.card.shapes:
            raise InputError(f"line {self.card.shapes[key].line} has the same {key}; keep one")
        nominal, varied = [*names, None, None][:2]
        self.card.shapes[key] = Shapes(number, file, nominal, varied)

    def _read_observations(self, number: int, words: Sequence[str]) -> None:
        if self._observed:
            raise InputError("this is a second observation line; keep one")
        self._observed = [number_of(word, "each observation") for word in words]
        self._observed_bins, self._bins, self.card.observation_line = self._bins, [], number
        if not words or len(words) != len(self._observed_bins or words):
            raise InputError(
                f"there are {len(words)} observations for {len(self._observed_bins)} bins; "
                "give one for each"
            )
        if any(count < 0 and count != -1 for count in self._observed):
            raise InputError("an observation cannot be negative, but -1 takes the histogram's")
        check_unique("bin", self._observed_bins)

    def _for_each_column(self, keyword: str, words: list[str]) -> list[str]:
        if not words or len(words) != len(self._bins):
            raise InputError(
                f"this {keyword} line has {len(words)} entries, and the bin line above it has "
                f"{len(self._bins)}; give each column a bin, two process entries and a rate"
            )
        return words

    def _read_rates(self, number: int, words: list[str]) -> None:
        if len(self._processes) < 2:
            raise InputError("two process lines must come first: one of names and one of numbers")
        names, ids = self._processes
        if all(map(NUMBER.fullmatch, names)) and not all(map(NUMBER.fullmatch, ids)):
            names, ids = ids, names
        if not all(map(_WHOLE_NUMBER.fullmatch, ids)):
            raise InputError("one of the process lines above must have whole numbers alone")
        if DATA in names:
            raise InputError(f"{DATA} is the data's name, so no process can have it; rename it")
        rates = [number_of(word, "each rate") for word in self._for_each_column("rate", words)]
        columns = list(map(Column, self._bins, self._for_each_column("process", names)))
        check_unique("bin and process", map(tuple, columns))
        card, numbered = self.card, list(zip(names, map(int, ids), strict=True))
        card.rates, card.rate_line = dict(zip(columns, rates, strict=True)), number
        card.signals = {name for name, each in numbered if each <= 0}
        for name in sorted(card.signals & {name for name, each in numbered if each > 0}):
            raise InputError(
                f"process {name!r} is a signal (number 0 or below) in one bin and a background in "
                "another; give it one number"
            )
        self._match_observations()

    def _match_observations(self) -> None:
        if not self._observed:
            return
        channels = self.card.channels
        bins = self._observed_bins or channels
        for name in set(channels).difference(bins):
            raise unknown_name("observation for the bin", name, bins)
        if not len(self._observed) == len(bins) == len(channels):
            raise InputError(
                f"there are {len(self._observed)} observations, and processes in {len(channels)} "
                "bins; give each bin both"
            )
        self.card.observations = dict(zip(bins, self._observed, strict=True))

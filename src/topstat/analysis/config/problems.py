"""Collecting an analysis's problems, so that all are reported at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from topstat._support.errors import InputError, UnknownNameError, causes


@dataclass(frozen=True)
class Problem:
    """A message, and the `place` in the file that it starts with, if any.

    `unknown` is a name that was not found. `about` is a table that lacks an entry.
    """

    text: str
    place: str = ""
    unknown: str | None = None
    about: str | None = None

    def within(self, place: str) -> "Problem":
        """The same problem, met while at another place."""
        return replace(self, text=f"{place}: {self.text}", place=place) if place else self


class Problems:
    """Problems that name a place and a remedy, each once, in the order in which they were met."""

    def __init__(self) -> None:
        self._found: dict[str, Problem] = {}

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._found.values())

    def add(self, problem: str | Problem | InputError, place: str = "") -> None:
        """Note a problem, or all those that an error holds."""
        if isinstance(problem, ProblemsError):
            found = problem.found
        elif isinstance(problem, InputError):
            names = (each.name for each in causes(problem) if isinstance(each, UnknownNameError))
            found = [Problem(str(problem), unknown=next(names, None))]
        else:
            found = [Problem(problem) if isinstance(problem, str) else problem]
        for each in (each.within(place) for each in found):
            self._found.setdefault(each.text, each)

    def has(self, place: str) -> bool:
        """Whether any was noted at this place."""
        return any(each.place == place for each in self)

    @contextmanager
    def at(self, place: str = "") -> Iterator[None]:
        """Note an InputError of the block as a problem at `place`, and carry on after it."""
        try:
            yield
        except InputError as error:
            self.add(error, place)

    def raise_any(self) -> None:
        """Stop, if there are any, with all of them."""
        if self._found:
            raise ProblemsError(list(self))


class ProblemsError(InputError):
    """One or more problems, a line each."""

    def __init__(self, found: list[Problem]) -> None:
        super().__init__("\n  and ".join(each.text for each in found))
        self.found = found

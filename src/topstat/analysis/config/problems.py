"""Collecting an analysis's problems, so that all are reported at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from topstat._support.errors import InputError


class Problems:
    """Messages that name a place and a remedy, each once, in the order in which they were met."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def __len__(self) -> int:
        return len(self.found)

    def add(self, message: str) -> None:
        """Note one problem."""
        if message not in self.found:
            self.found.append(message)

    @contextmanager
    def at(self, place: str = "") -> Iterator[None]:
        """Note an InputError of the block as a problem at `place`, and carry on after it."""
        try:
            yield
        except InputError as error:
            for message in error.found if isinstance(error, ProblemsError) else [str(error)]:
                self.add(f"{place}: {message}" if place else message)

    def raise_any(self) -> None:
        """Stop, if there are any, with all of them."""
        if self.found:
            raise ProblemsError(self.found)


class ProblemsError(InputError):
    """One or more problems, a line each."""

    def __init__(self, found: list[str]) -> None:
        super().__init__("\n  and ".join(found))
        self.found = list(found)

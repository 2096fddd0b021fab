"""The one exception that topstat raises for a user's mistake."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_NAMES_LISTED = 12
_LONGEST_NAME = 200


class InputError(ValueError):
    """A file, setting or argument is wrong. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    name, names = str(name)[:_LONGEST_NAME], [str(each)[:_LONGEST_NAME] for each in known]
    # "MET" is far from "met" for difflib, which counts case.
    same_letters = [each for each in names if each.casefold() == name.strip().casefold()]
    if nearest := same_letters or get_close_matches(name, names, n=1):
        return InputError(f"there is no {kind} {name!r}; did you mean {nearest[0]!r}?")
    listed = ", ".join(names[:_MOST_NAMES_LISTED]) or "none"
    more = ", ..." if len(names) > _MOST_NAMES_LISTED else ""
    return InputError(f"there is no {kind} {name!r}; the choices are: {listed}{more}")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put the file or setting that is being read in front of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {str(error).removeprefix(f'{place}: ')}") from error

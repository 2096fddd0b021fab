"""The one exception that topstat raises for a user's mistake."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_NAMES_LISTED = 12


class InputError(ValueError):
    """A file, setting or argument is wrong. The message names the cause and the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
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
        raise InputError(f"{place}: {error}") from error

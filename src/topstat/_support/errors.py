"""The one exception that topstat raises for a user's mistake."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_NAMES_LISTED = 12
_LONGEST_NAME = 200


class InputError(ValueError):
    """A file, setting or argument is wrong. The message names the cause and the remedy.

    It is a `ValueError`. The command line prints it without a traceback.

    Examples
    --------
    >>> import topstat
    >>> try:
    ...     topstat.Events({"mass": [171.0, 174.0]})["mas"]
    ... except topstat.InputError as error:
    ...     print(error)
    there is no column 'mas'; did you mean 'mass'?
    """

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class UnknownNameError(InputError):
    """There is no `kind` of thing called `name`. `nearest` is the one that was probably meant."""

    kind: str
    name: str
    nearest: str | None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and those from which it was raised."""
    while error is not None:
        yield error
        error = error.__cause__


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    shown, names = str(name)[:_LONGEST_NAME], [str(each)[:_LONGEST_NAME] for each in known]
    # "MET" is far from "met" for difflib, which counts case.
    same_letters = [each for each in names if each.casefold() == shown.strip().casefold()]
    nearest = next(iter(same_letters or get_close_matches(shown, names, n=1)), None)
    listed = ", ".join(names[:_MOST_NAMES_LISTED]) or "none"
    more = ", ..." if len(names) > _MOST_NAMES_LISTED else ""
    remedy = f"the choices are: {listed}{more}" if nearest is None else f"did you mean {nearest!r}?"
    error = UnknownNameError(f"there is no {kind} {shown!r}; {remedy}")
    error.kind, error.name, error.nearest = kind, str(name), nearest
    return error


def check_unique(kind: str, names: Iterable[object]) -> None:
    """Refuse a name that is there twice."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"the {kind} {name!r} appears {count} times; keep or rename one")


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put the file or setting that is being read in front of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {str(error).removeprefix(f'{place}: ')}") from error

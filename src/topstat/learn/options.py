"""Checks on the numbers that steer training and the search for cuts."""

from numbers import Integral

from topstat._support.errors import InputError

LARGEST_SEED = 2**31 - 1


def check_whole(option: str, value: object, least: int, most: int) -> None:
    """Refuse all but a whole number in this range."""
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(
            f"{option} must be a whole number, at least {least} and at most {most:,}, "
            f"not {value!r:.40}"
        )

"""Choices that an analysis file leaves to its user."""

from collections.abc import Iterator
from typing import Any

from topstat.analysis.config.problems import ProblemsError

CHOOSE = "CHOOSE:"


def check_chosen(content: Any) -> None:
    """Refuse every text that starts with `CHOOSE:`, by its place in the file."""
    if found := [f"{place}: replace this with your choice: {t}" for place, t in _marked(content)]:
        raise ProblemsError(found)


def _marked(content: Any, *place: object) -> Iterator[tuple[str, str]]:
    if isinstance(content, str) and content.startswith(CHOOSE):
        yield ".".join(map(str, place)), content
    elif isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            yield from _marked(value, *place, key)

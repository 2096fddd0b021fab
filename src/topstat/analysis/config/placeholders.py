"""Choices that an analysis file leaves to its user."""

from collections.abc import Iterator
from typing import Any

from topstat.analysis.config.problems import Problems

CHOOSE = "CHOOSE:"


def check_chosen(content: Any) -> None:
    """Refuse every text that starts with `CHOOSE:`, by its place in the file."""
    problems = Problems()
    for place, text in _marked(content):
        problems.add(f"replace this with your choice: {text}", place)
    problems.raise_any()


def _marked(content: Any, *place: object) -> Iterator[tuple[str, str]]:
    if isinstance(content, str) and content.startswith(CHOOSE):
        yield ".".join(map(str, place)), content
    elif isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            yield from _marked(value, *place, key)

"""How large a workspace may be. Each limit is far above any published analysis."""

from collections.abc import Iterable, Mapping
from typing import Any

from topstat._support.errors import InputError

MOST_BINS = 100_000
MOST_PARAMETERS = 20_000
# pyhf, which lays out the parameters, holds an entry for every modifier, sample and bin.
MOST_CELLS = 500_000_000

_PER_BIN = ("shapefactor", "shapesys", "staterror")


def check_size(channels: Iterable[Mapping[str, Any]]) -> None:
    """Refuse channels that would take minutes, or all the memory, to become a model."""
    bins, samples = 0, set()
    parameters: dict[str, int] = {}
    for channel in channels:
        size = len(channel["samples"][0]["data"])
        bins += size
        samples |= {sample["name"] for sample in channel["samples"]}
        kinds = {m["name"]: m["type"] for s in channel["samples"] for m in s["modifiers"]}
        for name, kind in kinds.items():
            earlier = parameters.get(name, 0) if kind == "staterror" else 0
            parameters[name] = earlier + size if kind in _PER_BIN else 1
    for what, count, most in (
        ("bins", bins, MOST_BINS),
        ("parameters", sum(parameters.values()), MOST_PARAMETERS),
        ("modifiers × samples × bins", len(parameters) * len(samples) * bins, MOST_CELLS),
    ):
        if count > most:
            raise InputError(f"has {count:,} {what}, and the limit is {most:,}; merge or prune")

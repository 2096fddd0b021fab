"""Channels that lie in separate files or folders."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

FIELD = "{subsample}"

_TOKEN = re.compile(r"[^\W_]+")
_FLAVOURS = r"((e|el|ele|elec|electron|mu|muon){1,2}|em|mm)(jets)?"
# Names that stand for separate events: flavours, numbered channels, regions, jet counts, years.
_CHANNEL = re.compile(
    rf"{_FLAVOURS}|(c|ch|channel|cat)\d+|[scv]r\d*|(\d[jbl])+|20[0-3]\d", re.IGNORECASE
)
_SUM_OF_CHANNELS = re.compile(r"all|ll|comb(ined)?|incl(usive)?|total|sum", re.IGNORECASE)


def is_channel(key: str) -> bool:
    """Whether a word is a usual name for a channel, which shares no event with its like."""
    return bool(_CHANNEL.fullmatch(key))


def is_sum_of_channels(key: str) -> bool:
    """Whether a word says that its events are those of all channels together."""
    return bool(_SUM_OF_CHANNELS.fullmatch(key))


def channels_in(names: Collection[str], data: Collection[str]) -> list[str]:
    """The words in which files differ, alike for the data, if there are any, and the simulation.

    Data alone that differ in a word are periods, and belong together.
    """
    simulated = list(_alternatives(name for name in names if name not in data))
    if data:
        found = [keys for keys in _alternatives(data) if any(len(keys & s) > 1 for s in simulated)]
    else:
        found = [{k for k in keys if is_channel(k) or is_sum_of_channels(k)} for keys in simulated]
    best = max(found, key=lambda keys: (sum(map(is_channel, keys)), len(keys)), default=set())
    return sorted(best) if len(best) > 1 else []


def key_in(name: str, keys: Collection[str]) -> str | None:
    """The channel that a name has as a word."""
    return next((token for token in reversed(_TOKEN.findall(name)) if token in keys), None)


def without_key(name: str, key: str) -> str:
    """A name without its channel."""
    return re.sub(rf"[-_./]{key}(?![^\W_])|^{key}[-_./]", "", name)


def with_field(path: str, key: str, start: int) -> str:
    """A path with the field in place of its channel, from the character `start` on."""
    return path[:start] + _TOKEN.sub(lambda m: FIELD if m[0] == key else m[0], path[start:])


def _alternatives(names: Iterable[str]) -> Iterator[set[str]]:
    """Sets of words that are the only difference between some names."""
    found = defaultdict(set)
    for name in names:
        for token in set(_TOKEN.findall(name)):
            # Other numbers count a sample's files.
            if is_channel(token) or not token.isdigit():
                found[with_field(name, token, 0)].add(token)
    return (keys for keys in found.values() if len(keys) > 1)

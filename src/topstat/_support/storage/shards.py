"""One job's share of a run that is spread over a batch system."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from topstat._support.errors import InputError

MOST_SHARDS = 100_000
_LONGEST_TURN = 32


class ShardDone(Exception):
    """This shard has done its share of some work, and what follows needs the other shares."""


@dataclass(frozen=True)
class Shard:
    """Shard `number` of `count`, numbered from 1."""

    number: int
    count: int

    def __post_init__(self) -> None:
        if not 1 <= self.number <= self.count <= MOST_SHARDS:
            raise InputError(
                f"there is no shard {self}: shards run from 1/N to N/N, with N up to {MOST_SHARDS}"
            )

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """From "I/N"."""
        if not (found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)):
            raise InputError(f"--shard {text!r}: write it as I/N, such as 3/20")
        return cls(int(found[1]), int(found[2]))

    def owns(self, block: int, series: int = 0) -> bool:
        """Whether a block of a series is this shard's, however many blocks follow it.

        Shards take turns that double in length, so short runs are shared evenly and long ones
        make few files. Each series starts with another shard.
        """
        turn = 1
        while turn < _LONGEST_TURN and block >= turn * self.count:
            block, turn = block - turn * self.count, 2 * turn
        return (block // turn + series) % self.count == self.number - 1


def check_complete(shards: Iterable[tuple[str, Shard]]) -> None:
    """Refuse named shards unless they are all those of one division, each once."""
    seen: dict[int, str] = {}
    count = 0
    for name, shard in shards:
        if count and shard.count != count:
            first = next(iter(seen.values()))
            raise InputError(
                f"{name} is one of {shard.count} shards, but {first} is one of {count}"
            )
        if shard.number in seen:
            raise InputError(f"{seen[shard.number]} and {name} overlap: both are shard {shard}")
        seen[shard.number], count = name, shard.count
    if missing := [str(number) for number in range(1, count + 1) if number not in seen]:
        listed = ", ".join(missing[:10]) + ", ..." * (len(missing) > 10)
        raise InputError(f"{len(missing)} of {count} shards are missing: {listed}")

"""Long work in blocks that are cached as they finish, so that it resumes and can be sharded."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np

from topstat._support.parallel import spread_blocks
from topstat._support.storage.cache import recall, remember
from topstat._support.storage.files import atomic_file
from topstat._support.storage.shards import Shard, ShardDone

Block = TypeVar("Block")
Shared = TypeVar("Shared")
Arrays: TypeAlias = dict[str, np.ndarray]

BLOCKS = "blocks"


@dataclass(frozen=True)
class _Share:
    shard: Shard
    folder: Path


_share: ContextVar[_Share | None] = ContextVar("share", default=None)


@contextmanager
def sharing(shard: Shard | None, folder: Path) -> Iterator[None]:
    """Within this context, `cached_blocks` does only a shard's share, and leaves it in `folder`."""
    token = _share.set(_Share(shard, folder / BLOCKS) if shard else None)
    try:
        yield
    finally:
        _share.reset(token)


def cached_blocks(
    function: Callable[[Shared, Block], Arrays],
    shared: Shared,
    blocks: Sequence[Block],
    keys: Sequence[str],
    *,
    workers: int | None = None,
    label: str | None = None,
) -> list[Arrays]:
    """`function(shared, block)` for every block, computed only where its key is not cached."""
    share = _share.get()
    wanted = [i for i in range(len(blocks)) if not share or share.shard.owns(i)]
    found = {i: arrays for i in wanted if (arrays := recall(keys[i], read_arrays)) is not None}
    missing = [i for i in wanted if i not in found]
    results = spread_blocks(
        function, shared, [blocks[i] for i in missing], workers=workers, label=label
    )
    for i, arrays in zip(missing, results, strict=True):
        remember(keys[i], arrays, write_arrays)
        found[i] = arrays
    if share is None:
        return [found[i] for i in wanted]
    for i in wanted:
        with atomic_file(share.folder / f"{keys[i]}.npz") as draft:
            write_arrays(found[i], draft)
    raise ShardDone


def adopt_blocks(files: Iterable[Path]) -> None:
    """Put the blocks that shards left into this machine's cache."""
    for file in files:
        remember(file.stem, file, shutil.copyfile)


def write_arrays(arrays: Arrays, path: Path) -> None:
    """Write named arrays, without pickles."""
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> Arrays:
    """The arrays that `write_arrays` wrote."""
    with path.open("rb") as file, np.load(file) as stored:
        return dict(stored)

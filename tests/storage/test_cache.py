import os
from dataclasses import dataclass

import awkward as ak
import numpy as np
import pytest

from topstat import Events
from topstat._support.storage import cache
from topstat._support.storage.blocks import cached_blocks, read_arrays, sharing, write_arrays
from topstat._support.storage.cache import cached, key_of
from topstat._support.storage.shards import Shard, ShardDone


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPSTAT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "results"


@dataclass
class Cut:
    value: float


def test_keys_tell_apart_what_differs():
    jets = ak.Array([[1.0, 2.0], [3.0]])
    parts = [
        *(1, 1.0, "1", True, None, [1], [[1]], [1, 1], ["a", "b"], ["ab"], {"a": 1}, {"a": 2}),
        *(np.ones(4), np.ones((2, 2)), np.ones(4, dtype=int), np.array(["a"]), Cut(1), Cut(2)),
        *(jets, ak.Array([[1.0], [2.0, 3.0]]), Events({"a": jets}), Events({"b": jets})),
    ]
    assert len({key_of(part) for part in parts}) == len(parts)


def test_keys_rest_on_contents_alone():
    longer = ak.Array([[9.0], [1.0, 2.0], [3.0]])
    assert key_of(longer[1:]) == key_of(ak.Array([[1.0, 2.0], [3.0]]))
    assert key_of(np.arange(6)[::2]) == key_of(np.array([0, 2, 4]))
    assert key_of(1, code=["events"]) != key_of(1)
    with pytest.raises(TypeError, match="is code"):
        key_of(lambda: 1)


def test_a_packages_key_depends_on_how_kernels_are_compiled(monkeypatch):
    def key_after_editing(package):
        monkeypatch.setattr(
            "topstat._support.storage.cache.source_digest", lambda *code: package in code
        )
        return key_of(1, code=["top.matrix_element"])

    assert key_after_editing("_jit") != key_after_editing("cli") == key_after_editing("report")


def test_a_damaged_entry_is_computed_again(empty_cache):
    calls = []

    def value():
        calls.append(1)
        return {"x": np.arange(100.0)}

    def fetch():
        return cached(key_of(1), value, write=write_arrays, read=read_arrays)["x"].sum()

    assert (fetch(), fetch(), len(calls)) == (4950, 4950, 1)
    (entry,) = empty_cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:500])
    assert (fetch(), fetch(), len(calls)) == (4950, 4950, 2)


def test_the_oldest_entries_make_room(empty_cache, monkeypatch):
    empty_cache.mkdir(parents=True)
    for age in range(4):
        (path := empty_cache / key_of(age)).write_bytes(bytes(100))
        os.utime(path, (1e9 - age, 1e9 - age))
    monkeypatch.setattr(cache, "MOST_BYTES", 250)
    cache.remember(key_of("new"), {}, write_arrays)
    assert {path.name for path in empty_cache.iterdir()} == set(map(key_of, (0, 1, "new")))


def square(done, block):
    if block in done["fail"]:
        raise KeyboardInterrupt
    done["blocks"].append(block)
    return {"x": np.array([block**2])}


def test_interrupted_blocks_resume():
    blocks, log = list(range(8)), {"fail": {5}, "blocks": []}
    keys = [key_of(block) for block in blocks]
    with pytest.raises(KeyboardInterrupt):
        cached_blocks(square, log, blocks, keys, workers=1)
    log = {"fail": set(), "blocks": []}
    found = cached_blocks(square, log, blocks, keys, workers=1)
    assert [int(each["x"][0]) for each in found] == [block**2 for block in blocks]
    assert log["blocks"] == [5, 6, 7]


def test_shards_leave_each_block_in_one_folder(tmp_path):
    blocks = list(range(20))
    keys, log = [key_of(block) for block in blocks], {"fail": set(), "blocks": []}
    for number in (1, 2, 3):
        with sharing(Shard(number, 3), tmp_path / f"shard{number}"), pytest.raises(ShardDone):
            cached_blocks(square, log, blocks, keys)
    assert sorted(log["blocks"]) == blocks
    assert sorted(path.stem for path in tmp_path.glob("shard*/blocks/*")) == sorted(keys)


def test_a_cache_that_is_off_is_neither_read_nor_written(empty_cache):
    log = {"fail": set(), "blocks": []}
    cached_blocks(square, log, [1], [key_of(1)])
    with cache.caching(False):
        cached_blocks(square, log, [1, 2], [key_of(1), key_of(2)], workers=1)
    assert (log["blocks"], len(list(empty_cache.iterdir()))) == ([1, 1, 2], 1)

import numpy as np
import pyarrow.parquet
import pytest

import topstat
from topstat import InputError
from topstat._support.storage.shards import Shard
from topstat.events.writing import to_arrow, write_parquet
from topstat.reconstruct import reconstruct
from topstat.samples import SAMPLES
from topstat.top.reconstruction.files import reconstruct_files
from topstat.top.reconstruction.output import merge_parts


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Three files, of which the first has no event that can be fitted, in blocks of 40."""
    monkeypatch.setattr("topstat.top.reconstruction.reconstruction._BLOCK", 40)
    monkeypatch.chdir(tmp_path)
    sample = topstat.read(SAMPLES / "ttbar_175.parquet")
    sample = sample.keep_columns(name for name in sample.columns if name != "event_id")
    first = sample.take(slice(10))
    write_parquet(first.with_columns({"lepton_pt": 0 * first["lepton_pt"]}), "in-a.parquet")
    write_parquet(sample.take(slice(10, 110)), "in-b.parquet")
    write_parquet(sample.take(slice(110, 160)), "in-c.parquet")
    return "in-*.parquet"


def parts_of(files, count, name="part", **options):
    return [
        reconstruct_files(files, f"{name}{n}.parquet", shard=Shard(n, count), **options).path
        for n in range(1, count + 1)
    ]


def columns(events):
    return {name: np.nan_to_num(np.ravel(events[name])).tolist() for name in events.columns}


def test_a_stream_gives_what_a_fit_in_memory_gives(files):
    output = reconstruct_files(files, "out.parquet", workers=2)
    whole = reconstruct(topstat.read(files, layout="topstat"), "topstat", workers=1)
    assert columns(topstat.read("out.parquet")) == columns(whole.events)
    assert output.record.left_out == whole.left_out
    assert output.fitted + sum(whole.left_out.values()) == 160
    assert len(set(whole.events.identifiers)) == output.fitted
    assert pyarrow.parquet.read_metadata("out.parquet").num_row_groups == 5


def test_dask_workers_write_the_same_file(files):
    distributed = pytest.importorskip("distributed")
    local = reconstruct_files(files, "local.parquet")
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(protocol="tcp", **options) as cluster,
        topstat.on_cluster(cluster),
    ):
        remote = reconstruct_files(files, "remote.parquet")
        assert cluster.scheduler.n_tasks >= 6
    assert remote.path.read_bytes() == local.path.read_bytes()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_merged_shards_are_the_whole_run_byte_for_byte(files, count):
    whole = reconstruct_files(files, "whole.parquet")
    merged = merge_parts(parts_of(files, count)[::-1], "merged.parquet")
    assert merged.path.read_bytes() == whole.path.read_bytes()


def test_parts_that_are_not_one_whole_run_are_refused(files, tmp_path):
    parts, other = parts_of(files, 3), parts_of(files, 3, "other", solutions=False)
    for given, message in [
        (parts[:2], "missing: 3"),
        ([*parts, parts[0]], "overlap"),
        ([*parts[:2], other[2]], "different runs"),
        (["in-a.parquet"], "not written by"),
    ]:
        with pytest.raises(InputError, match=message):
            merge_parts(given, "merged.parquet")
    assert not (tmp_path / "merged.parquet").exists()


@pytest.mark.parametrize(
    ("column", "factor", "message"),
    [("met", np.nan, "in-c.parquet: column 'met' is NaN"), ("mtop", np.float64(1), "type.*mtop")],
)
def test_a_fault_in_the_last_file_leaves_the_earlier_result(
    files, tmp_path, column, factor, message
):
    last = topstat.read("in-c.parquet")
    table = to_arrow(last.with_columns({column: last[column] * factor})).drop_columns("event_id")
    pyarrow.parquet.write_table(table, "in-c.parquet")
    (tmp_path / "out.parquet").write_text("earlier")
    with pytest.raises(InputError, match=message):
        reconstruct_files(files, "out.parquet", overwrite=True)
    assert (tmp_path / "out.parquet").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 4

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import uproot

import topstat
from topstat import Events, InputError
from topstat._support.storage.shards import Shard
from topstat.events.reading import read_chunks
from topstat.events.writing import to_arrow, write_parquet
from topstat.samples import SAMPLES

X = np.random.default_rng(0).random(250)
JETS = ak.unflatten(np.arange(375.0), np.tile([0, 3], 125))


def write(path, kind, rows):
    columns = {"x": X[rows], "unread": np.full(len(X), np.nan)[rows]}
    if kind == "csv":
        pyarrow.csv.write_csv(pa.table(columns), path)
        return
    columns["jets"] = ak.to_packed(JETS[rows])
    if kind == "parquet":
        pyarrow.parquet.write_table(to_arrow(Events(columns)), path, row_group_size=45)
        return
    with uproot.recreate(path) as file:
        getattr(file, kind)("t", columns)


@pytest.fixture(params=["csv", "parquet", "mktree", "mkrntuple"])
def two_files(request, tmp_path):
    ending = "root" if request.param.startswith("mk") else request.param
    write(tmp_path / f"b.{ending}", request.param, slice(150, None))
    write(tmp_path / f"a.{ending}", request.param, slice(150))
    return f"{tmp_path}/*.{ending}" + ":t" * (ending == "root")


@pytest.mark.parametrize(("size", "shards"), [(1000, 1), (40, 1), (50, 2), (17, 4), (100, 5)])
def test_chunks_and_shards_add_up_to_the_files(two_files, size, shards):
    columns = ["x"] if "csv" in two_files[-3:] else ["x", "jets"]
    chunks = [
        chunk
        for index in range(1, shards + 1)
        for chunk in read_chunks(two_files, columns=columns, size=size, shard=Shard(index, shards))
    ]
    assert max(map(len, chunks)) == min(size, 150)
    events = Events.concatenate(chunks)
    assert events.columns == [*columns, "event_id"]
    np.testing.assert_array_equal(events["x"], X)
    assert events.identifiers.tolist() == [*range(150), *range(2**40, 2**40 + 100)]
    assert "jets" not in columns or events["jets"].tolist() == JETS.tolist()


@pytest.mark.parametrize("name", ["cms_nanoaod_ttbar", "cms_nanoaod_ttbar_rntuple"])
def test_a_layout_gives_the_same_in_chunks(public_data, name):
    source = public_data / f"events/{name}.root"
    whole = topstat.read(source, layout="nanoaod")
    chunks = list(read_chunks(source, layout="nanoaod", size=len(whole) // 2 - 1))
    assert to_arrow(Events.concatenate(chunks)).equals(to_arrow(whole))


def test_chunks_judge_units_and_count_rows_as_the_whole_file_does(tmp_path):
    events = topstat.read(SAMPLES / "ttbar_175.parquet").take(slice(41))

    def read_with(lepton_pt):
        write_parquet(events.with_columns({"lepton_pt": lepton_pt}), tmp_path / "a.parquet")
        return list(read_chunks(tmp_path / "a.parquet", layout="topstat", size=20))

    assert len(read_with([40.0] * 40 + [5000.0])[-1]) == 1
    with pytest.raises(InputError, match="seems to be in MeV"):
        read_with([4e4] * 41)
    with pytest.raises(InputError, match="seems to be in GeV"):
        read_with([0.04] * 41)
    with pytest.raises(InputError, match="NaN or infinite, first in row 33"):
        read_with([40.0] * 33 + [np.nan] * 8)


def test_lists_of_files_that_would_mislead_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("x,weight\n1,2\n")
    (tmp_path / "b.csv").write_text("x\n1\n")
    for source, message in [
        (tmp_path / "*.csv", r"b\.csv: .*'weight'"),
        ([tmp_path / "a.csv", tmp_path / "a*"], "named twice"),
        (tmp_path / "*.root", "no file matches"),
        ([], "at least one"),
    ]:
        with pytest.raises(InputError, match=message):
            topstat.read(source, columns=["x"])


COLUMNS = {"x": np.array([1.0, 2.0, 3.0]), "y": np.array([4.0, 5.0, 6.0])}


@pytest.mark.parametrize(
    "table",
    [
        COLUMNS,
        {"x": [1, 2, 3], "y": pd.Series([4, 5, 6], index=[9, 8, 7])},
        np.rec.fromarrays(list(COLUMNS.values()), names="x,y"),
        np.column_stack(list(COLUMNS.values())),
        ak.Array(COLUMNS),
        pd.DataFrame(COLUMNS, index=[5, 1, 3]),
        pa.table(COLUMNS),
        Events(COLUMNS),
    ],
    ids=lambda table: type(table).__name__,
)
def test_tables_in_memory(table):
    events = topstat.read(table, columns=["x", "y"])
    assert [events[name].tolist() for name in events.columns] == [[1, 2, 3], [4, 5, 6], [0, 1, 2]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.ones((3, 2)), "2 unnamed"),
        ({"x": [1.0], "y": [1.0, 2.0]}, "same length"),
        ({"x": 1.0}, "not a table"),
        (None, "not a table"),
        ({"x": np.ma.array([1.0, 2.0], mask=[0, 1])}, "'x' is NaN.*row 1"),
        (ak.Array({"x": [1.0, None]}), "'x' is NaN.*row 1"),
        (pd.DataFrame({"x": pd.array([1, None], dtype="Int64")}), "'x' is NaN.*row 1"),
    ],
)
def test_bad_tables_in_memory_are_refused(table, message):
    with pytest.raises(InputError, match=message):
        topstat.read(table, columns=["x"])

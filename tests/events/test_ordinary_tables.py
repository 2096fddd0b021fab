"""Tables as people save them give the clean file's events, or a message that names the cause."""

import gzip

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import topstat
from topstat._support.errors import InputError
from topstat._support.storage.records import file_hashes
from topstat._support.storage.shards import Shard
from topstat.events import read_chunks
from topstat.events.reading import as_events

NAMES = ["mrec", "ht", "weight"]


@pytest.fixture(params=[1, 3, 40, 1200])
def table(request):
    rng, size = np.random.default_rng(1), request.param
    values = rng.normal(170, 60, size), rng.uniform(90, 1500, size), rng.normal(1, 1, size)
    return dict(zip(NAMES, np.round(values, 2), strict=True))


def check(source, table, **options):
    events = topstat.read(source, **options)
    assert {name: events[name].tolist() for name in events.columns} == {
        **{name: values.tolist() for name, values in table.items()},
        "event_id": list(range(len(events))),
    }


def text_of(table, between=",", cell="{}"):
    rows = [list(table), *zip(*table.values(), strict=True)]
    return "".join(between.join(map(cell.format, row)) + "\n" for row in rows)


DIALECTS = {
    "commas": text_of,
    "commas and blanks": lambda t: text_of(t, ", "),
    "tabs": lambda t: text_of(t, "\t"),
    "bars": lambda t: text_of(t, "|"),
    "semicolons": lambda t: text_of(t, ";"),
    "semicolons and blanks": lambda t: text_of(t, "; "),
    "decimal commas": lambda t: text_of(t, ";").replace(".", ","),
    "decimal commas and tabs": lambda t: text_of(t, "\t").replace(".", ","),
    "decimal commas in quotes": lambda t: text_of(t, ",", '"{}"').replace(".", ","),
    "blanks": lambda t: text_of(t, " "),
    "right-aligned": lambda t: text_of(t, "", "{:>12}"),
    "left-aligned": lambda t: text_of(t, "", "{:<12}"),
}
SURROUNDINGS = {
    "bare": lambda text: text,
    "title": lambda text: "Top masses\n" + text,
    "two titles": lambda text: "Top masses, by me\nRun 2011\n\n" + text,
    "title with numbers": lambda text: "Run 7 of 2011\n" + text,
    "comments": lambda text: "# a, b; c\n" + text.replace("\n", "\n# 1,2,3\n", 2) + "# end",
    "commented names": lambda text: "# My events of today\n# " + text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n") + "  \r\n",
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_text_in_any_dialect(tmp_path, table, dialect):
    for name, surround in SURROUNDINGS.items():
        (path := tmp_path / f"{name}.txt").write_bytes(surround(DIALECTS[dialect](table)).encode())
        check(path, table)


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.dat", "a.csv.gz", "it's [1]; x.txt.gz"])
def test_what_savetxt_writes(tmp_path, table, name):
    path, rows = tmp_path / name, np.column_stack(list(table.values()))
    for delimiter, between in ("  ", ",,", ", ", "\t\t", "\t "):
        np.savetxt(path, rows, delimiter=delimiter, header=between.join(NAMES))
        check(path, table)
    np.savetxt(path, rows)
    check(path, table, columns=NAMES)
    np.savetxt(path, table["mrec"], header="mrec")
    check(path, {"mrec": table["mrec"]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\n172,5\n168,25\n", "line 2, '172,5'.*if some commas are decimal"),
        ("x,y\n1,2\n3,4,1\n5,6,7\n8,9,1\n", "line 3, '3,4,1', has 3 cell"),
        ("x,y\n1,2,0\n3,4\n5,6\n", "line 2, '1,2,0', has 3 cell"),
        ("x,y\n1,2\n# a note\n3,4\n5", "line 5, '5', has 1 cell"),
        ("x y z\n1 2 3\n4   6\n7 8 9\n", "line 3, '4 6', has 2 cell"),
        ("x;y\n1,234;2\n17;3\n", "'1,234' in row 0.*decimals or thousands"),
        ("x;y\n1,5;1.234\n2,5;17\n", "beside other columns' decimal points"),
        ("x,y\n#DIV/0!,2\n3,4\n", "'x' must hold one number.*row 0 holds '#DIV/0!'"),
        ("x,y\n3,4\nn/a,high\n5,6\n", "'x' is NaN.*row 1"),
        ("x,y\n1,2\nx,y\n3,4\n", "row 1 holds 'x'"),
        ("tag,x\na,1\nb,2\nTotal,3\n", "'Total,3', is no event"),
        ("1.5,2\n3.5,4\n", "have no names"),
        ("# the mass of each event\n1.5\n2.5\n", "no branch 'x'|have no names"),
        ("x,y\n", "no rows"),
        ("# x y\n1,5 2\n3,5 4\n6,5 7\n", "no branch 'x'|have no names"),
        ("x,y\nlow,low\n1,2\n", "row 0 holds 'low'"),
        ("tag,x\na,\nb,2\n", "'x' is NaN.*row 0"),
    ],
)
def test_ambiguous_text_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        topstat.read(tmp_path / "a.csv", columns=["x"]).numbers("x")


def test_damaged_or_foreign_files_are_refused(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"x\n" + b"1\n" * 5000)[:-9])
    (tmp_path / "b.csv").write_text("x\n1\n", encoding="utf-16")
    np.save(tmp_path / "c.npy", np.array([{}]))
    np.savez(tmp_path / "d.npz", x=np.array([{}]))
    np.save(tmp_path / "e.npy", np.ones((5, 2)))
    np.savez(tmp_path / "f.npz", x=[1], y=[1, 2])
    causes = ("cut short", "UTF-8", "objects", "objects", "2 unnamed", "same length")
    for path, cause in zip(sorted(tmp_path.iterdir()), causes, strict=True):
        with pytest.raises(InputError, match=cause):
            topstat.read(path)


def test_numpy_and_feather_files(tmp_path, table):
    records = np.rec.fromarrays(list(table.values()), dtype=[(name, ">f8") for name in NAMES])
    np.save(tmp_path / "a.npy", records)
    np.savez(tmp_path / "a.npz", **table, luminosity=20.0)
    np.savez_compressed(tmp_path / "b.npz", events=records)
    np.savez(tmp_path / "c.npz", **{name: values[:, None] for name, values in table.items()})
    pyarrow.feather.write_feather(pa.table(table), tmp_path / "a.feather", chunksize=7)
    for path in tmp_path.iterdir():
        check(path, table)
    np.save(tmp_path / "plain.npy", np.column_stack(list(table.values())))
    check(tmp_path / "plain.npy", table, columns=NAMES)


def test_hdf5_files(tmp_path, table):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(table)
    check(tmp_path / "a.h5", table)
    with h5py.File(path := tmp_path / "b.hdf5", "w") as file:
        file.create_group("run/columns").update(table)
        file["records"] = np.rec.fromarrays(list(table.values()), names=NAMES)
        frame = file.create_group("frame")
        frame.attrs.update(pandas_type="frame", nblocks=1)
        frame["block0_items"] = np.array(NAMES, "S")
        frame["block0_values"] = np.column_stack(list(table.values()))
    for name in ("run/columns", "/records", "frame"):
        check(f"{path}:{name}", table)
    with pytest.raises(InputError, match="tables frame, records, run/columns; name one"):
        topstat.read(path)


@pytest.mark.filterwarnings("ignore:serializing objects with pickle")
@pytest.mark.parametrize("form", ["fixed", "table"])
def test_what_pandas_writes_as_hdf5(tmp_path, table, form):
    pytest.importorskip("h5py")
    table = table | {"jets": np.arange(len(table["ht"]))}
    pd.DataFrame(table).to_hdf(tmp_path / "a.h5", key="df", format=form, data_columns=["ht"])
    check(tmp_path / "a.h5", table)


def test_a_parquet_folder_is_one_table(tmp_path, table):
    whole, step = pa.table(table), len(table["ht"]) // 11 + 1
    for part in range(12):
        pq.write_table(whole.slice(part * step, step), tmp_path / f"part.{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    check(tmp_path, table)
    shards = [read_chunks(tmp_path, size=17, shard=Shard(number, 3)) for number in (1, 2, 3)]
    assert [x for shard in shards for part in shard for x in part["ht"]] == table["ht"].tolist()
    with pytest.raises(InputError, match="count twice"):
        topstat.read(tmp_path / "**")
    before = file_hashes([tmp_path])
    pq.write_table(whole.drop_columns("weight"), tmp_path / "part.3.parquet")
    assert file_hashes([tmp_path]) != before
    with pytest.raises(InputError, match="do not all have the column 'weight'"):
        topstat.read(tmp_path)


def test_partitions_give_their_column(tmp_path):
    whole = pa.table({"mtop": [170, 170, 175], "jet_pt": [[1.0], [], [2.0, 3.0]]})
    pq.write_to_dataset(whole, tmp_path / "a.parquet", partition_cols=["mtop"])
    events = topstat.read(tmp_path / "a.parquet")
    assert {name: events[name].tolist() for name in whole.column_names} == whole.to_pydict()


def test_lists_from_any_library():
    lists = {"jet_pt": [[1.0], [], [2.0, 3.0]], "x": [1.0, 2.0, 3.0]}
    arrow = pa.table(lists)
    columns = {name: arrow[name] for name in lists}
    frame = pd.DataFrame(lists)
    for table in (
        *(arrow, arrow.to_batches()[0], columns, topstat.Events(columns), frame, dict(frame)),
        ak.to_arrow_table(ak.Array(lists)),
    ):
        events = topstat.read(table)
        assert {name: events[name].tolist() for name in lists} == lists
        assert topstat.events.evaluate("sum(jet_pt) + x", events).tolist() == [2, 2, 8]


def test_one_column_from_any_library():
    x = np.array([1.0, 2.0])
    for column in (x[:, None], pd.Series(x), ak.Array(x), pa.array(x), pa.chunked_array([x])):
        assert as_events(column, ["x"])["x"].tolist() == [1, 2]
        assert topstat.read({"x": column})["x"].tolist() == [1, 2]
        assert topstat.Events({"weight": column}).weights.tolist() == [1, 2]
    assert topstat.read(pd.Series(x, name="x"))["x"].tolist() == [1, 2]


def test_a_row_that_starts_like_a_comment_is_not_dropped(tmp_path):
    path, text = tmp_path / "table.csv", "sample,mrec\nttbar,170.5\nFIRST,90.5\nttbar,180.5\n"
    path.write_text(text.replace("FIRST", "#gamma+jets"))
    with pytest.raises(InputError, match=r"line 3.*could be a row or a comment"):
        topstat.read(path)
    for first, rows in ('"#gamma+jets"', 3), ("# wjets", 2):
        path.write_text(text.replace("FIRST", first))
        assert len(topstat.read(path, columns=["mrec"])) == rows


def test_a_header_with_commas_above_blanks(tmp_path, table):
    np.savetxt(tmp_path / "a.txt", np.transpose([*table.values()]), header=", ".join(table))
    check(tmp_path / "a.txt", table)


@pytest.mark.parametrize("case", [str.upper, str.title])
def test_capitalised_headings_answer_to_lower_case(tmp_path, table, case):
    (tmp_path / "a.csv").write_text(text_of({case(name): table[name] for name in table}))
    check(tmp_path / "a.csv", table, columns=NAMES)
    assert "mrec" not in topstat.read(tmp_path / "a.csv")


@pytest.mark.parametrize("names", ["mT,x", "MT,Mt"])
def test_a_case_that_may_have_a_meaning_is_kept(tmp_path, names):
    (tmp_path / "a.csv").write_text(f"{names}\n1.5,2.5\n")
    with pytest.raises(InputError, match="did you mean"):
        topstat.read(tmp_path / "a.csv", columns=["mt"])


def test_a_row_of_units_is_skipped_unless_they_are_not_gev(tmp_path, table):
    path, text = tmp_path / "a.csv", text_of(table)
    path.write_text(text.replace("\n", "\nGeV,[GeV],\n", 1))
    check(path, table)
    path.write_text(text.replace("\n", "\nMeV,MeV,\n", 1))
    with pytest.raises(InputError, match="MeV"):
        topstat.read(path, columns=["mrec"]).numbers("mrec")

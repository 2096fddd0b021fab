"""`inspect`, `init --from` and a run read the same tables, with the same weights."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from drafts import PATH, choices, draft, edit
from small_studies import contents, trained

import topstat

EVENTS = 400


def write(name, weight="Weight"):
    columns = {"mrec": np.random.default_rng(len(name)).normal(172, 20, EVENTS)}
    columns[weight] = np.full(EVENTS, 0.25)
    rows = zip(*columns.values(), strict=True)
    text = f"mrec\t{weight}\n" + "".join(f"{x}\t{w}\n" for x, w in rows)
    path = Path(name)
    match path.suffix:
        case ".tsv":
            path.write_text(text)
        case ".gz":
            path.write_bytes(gzip.compress(text.replace("\t", ",").encode()))
        case ".npz":
            np.savez(path, **columns)
        case ".feather":
            pyarrow.feather.write_feather(pa.table(columns), path)
        case ".h5":
            with pytest.importorskip("h5py").File(path, "w") as file:
                file.create_group("events").update(columns)
        case _:
            path.mkdir()
            pyarrow.parquet.write_table(pa.table(columns), path / "part-0.parquet")


@pytest.mark.parametrize("ending", [".tsv", ".csv.gz", ".npz", ".feather", ".h5", ""])
def test_every_format_gives_the_yield_that_inspect_shows(topstat_command, ending):
    for name in ("signal", "qcd"):
        write(name + ending)
    shown = topstat_command("inspect", f"signal{ending}").out
    assert (shown.count("the yield is"), "By Weight, the yield is 100 " in shown) == (1, True)
    assert "only where" not in shown
    found = draft(topstat_command, f"signal{ending}", f"qcd{ending}")
    assert (list(found["samples"]), choices()) == (["signal", "qcd"], [])
    edit((r"^mrec = .*", "mrec = { range = [0, 400] }"))
    assert contents(trained(PATH))["all"]["signal"].sum() == pytest.approx(100)


def test_a_weight_that_a_run_would_pass_over_is_named(topstat_command):
    write("signal.tsv", "EventWeight")
    assert topstat.read("signal.tsv").weights.sum() == EVENTS
    assert "A run uses EventWeight only where" in topstat_command("inspect", "signal.tsv").out
    assert draft(topstat_command, "signal.tsv")["samples"]["signal"]["weight"] == "EventWeight"

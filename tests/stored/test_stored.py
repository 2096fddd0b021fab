"""Every release must open these files, and get from them what the one that wrote them got."""

import json
from pathlib import Path

import pyarrow.parquet
import pytest
from stored.readings import reading_of

import topstat
from topstat._support.storage.files import FORMAT, read_json, write_json

HERE = Path(__file__).parent
RECORDED = {
    readings.with_name(name): numbers
    for readings in sorted(HERE.glob("format-*/readings.json"))
    for name, numbers in json.loads(readings.read_text()).items()
}
CURRENT = HERE / f"format-{FORMAT}"


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_file_gives_its_recorded_numbers(path, tmp_path):
    # Fits stop within 0.01σ of the minimum.
    assert reading_of(path, tmp_path) == pytest.approx(RECORDED[path], rel=1e-6, abs=0.005)


@pytest.mark.parametrize("name", ["surface.json.gz", "discriminant.json.gz"])
def test_a_later_format_of_model_is_refused(name, tmp_path):
    write_json(tmp_path / name, read_json(CURRENT / name) | {"format": FORMAT + 3, "new": 1})
    with pytest.raises(topstat.InputError, match="upgrade topstat"):
        topstat.load(tmp_path / name)


def test_a_later_format_of_table_is_refused(tmp_path):
    table = pyarrow.parquet.read_table(CURRENT / "data.parquet")
    later = table.replace_schema_metadata({"topstat.record": json.dumps({"format": FORMAT + 1})})
    pyarrow.parquet.write_table(later, tmp_path / "a.parquet")
    with pytest.raises(topstat.InputError, match="upgrade topstat"):
        topstat.read(tmp_path / "a.parquet")

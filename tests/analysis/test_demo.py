import json

import pyarrow.parquet


def test_the_demo_shows_closure(topstat_command, tmp_path):
    outcome = topstat_command("demo", "--methods", "surface", "--out", "demo")
    assert outcome.status == 0
    assert "pseudo-dataset" in outcome.out
    assert pyarrow.parquet.read_table(tmp_path / "demo" / "data.parquet").num_rows == 76

    summary = json.loads((tmp_path / "demo" / "surface" / "summary.json").read_text())
    points, slope = summary["points"], summary["calibration"]["slope"]
    assert [point["truth"] for point in points] == list(range(160, 191, 5))
    assert all(point["failed"] < 0.005 * point["toys"] for point in points)
    widths = [point["pull_width"] for point in points]
    mean = sum(width["value"] for width in widths) / len(widths)
    assert abs(mean - 1) <= 0.06
    assert all(abs(width["value"] - mean) <= 3 * width["error"] for width in widths)
    assert abs(slope["value"] - 1) <= 3 * slope["error"] <= 0.09
    assert summary["closure"]["holds"]

    shifts = summary["systematics"]
    assert list(shifts) == ["jes", "isr", "fsr", "btag", "pdf", "generator"]
    # Jets carry most, but not all, of the mass: 3% of 175 GeV is the limit.
    assert 0.5 * 5.25 < shifts["jes"]["value"] < 5.25

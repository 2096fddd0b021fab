import json
import subprocess
import sys

from pages import ROOT


def test_the_study_reports_every_check(tmp_path):
    options = ["--events", "600", "--toys", "100", "--points", "256"]
    script = ROOT / "examples/matrix_element/study.py"
    subprocess.run([sys.executable, script, tmp_path, *options], check=True, capture_output=True)
    report = json.loads((tmp_path / "report.json").read_text())
    assert all(section["items"] for section in report["sections"])
    page = (tmp_path / "report.html").read_text()
    assert all(size in page for size in ("12 + 10", "24 + 40", "20 + 44"))
    assert "F0" in page

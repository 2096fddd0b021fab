import json
import os
import subprocess
import sys
from pathlib import Path

import pyhf
import pytest

ROOT = Path(__file__).parents[2]


def test_a_quick_run_recovers_what_was_injected(tmp_path):
    command = [sys.executable, ROOT / "examples/btagger/run.py", "--quick", "--toys", "1000"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    folder = tmp_path / "btagger-results"
    assert "Working points" in (folder / "report.html").read_text()
    results = json.loads((folder / "results.json").read_text())
    assert any(each["value"] - 1 > 3 * each["error"] for each in results["gains"]["charm"])
    mean = results["scale_factor_mean"]
    assert mean["value"] == pytest.approx(0.97, abs=3 * mean["error"])
    assert mean["error"] < 0.005

    for name in ("vertex_only", "workspace"):
        workspace = pyhf.Workspace(json.loads((folder / f"{name}.json").read_text()))
        model = workspace.model()
        best = pyhf.infer.mle.fit(workspace.data(model), model)
        assert best[model.config.poi_index] == pytest.approx(results[name]["value"], abs=0.02)
        assert all(each["value"] > 0.683 - 3 * each["error"] for each in results[name]["coverage"])

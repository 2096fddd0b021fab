"""A run's total error, on counting experiments whose errors have closed forms."""

import json

import numpy as np
import pytest
from small_studies import STRENGTH, write_root, written

import topstat

TEXT = f"""{STRENGTH}
[samples]
signal = {{ role = "signal", files = "all.root", histogram = "signal", statistics = false }}
flat = {{ role = "background", files = "all.root", histogram = "flat" }}
[observables.x]
range = [0, 2]
[data]
files = "all.root"
histogram = "data"
[systematics]
efficiency = {{ samples = "signal", up.scale = 1.1, down.scale = 0.9 }}
flat = {{ samples = "flat", up.scale = 1.02, down.scale = 0.98 }}
"""


def measured(folder, strength, more="", *, unblind=True):
    counts = {"signal": 5000, "flat": 10_000, "data": 10_000 + 5000 * strength}
    edges = np.arange(3.0)
    write_root(folder / "all.root", **{n: (np.full(2, c / 2), edges) for n, c in counts.items()})
    path, out = written(folder, TEXT + more), folder / "out"
    topstat.run(path, out=out, toys=1000, workers=1, unblind=unblind)
    files = ("result.json", "uncertainties.json")
    return [json.loads((out / "template" / name).read_text()) for name in files]


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


@pytest.mark.parametrize("strength", [12, 3, 0.1, 0])
def test_a_strengths_shifts_are_taken_at_its_fit(tmp_path, strength):
    result, budget = measured(tmp_path, strength)
    assert "lower limit" not in result["warning"]
    assert budget["statistical"] == pytest.approx(
        (10_000 + 5000 * strength) ** 0.5 / 5000, rel=0.02
    )
    shifts = {name: budget["groups"][name]["external"] for name in ("efficiency", "flat")}
    assert shifts == pytest.approx({"efficiency": 0.1 * strength, "flat": 0.04}, abs=0.003)
    assert result["calibrated"]["systematic"] == pytest.approx(np.hypot(*shifts.values()))


def test_a_blind_strengths_shifts_do_not_give_it_away(tmp_path):
    result, budget = measured(tmp_path, 3, unblind=False)
    assert budget["expected"]
    assert result["calibrated"]["systematic"] == pytest.approx(np.hypot(0.1, 0.04), abs=0.003)


def test_the_bootstrap_does_not_count_a_staterror_again(tmp_path):
    _, budget = measured(tmp_path, 1, "[ensemble]\nbootstrap = 5")
    assert budget["systematic"]["profiled"] == pytest.approx(0.02, rel=0.05)
    assert budget["total"] == pytest.approx(np.linalg.norm([0.1, 0.04, 0.02, 0.0245]), abs=0.003)
    assert "template_statistics" not in budget["groups"]

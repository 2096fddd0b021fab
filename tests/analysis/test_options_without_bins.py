"""`part`, `decorrelate`, `renormalise` and `symmetrise`, where toys and fits are of events."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import topstat
from topstat.analysis.build.pipeline import Pipeline
from topstat.analysis.run import AnalysisRun

HEAD = """
parameter = { name = "mass", reference = 175 }
samples.top = { role = "signal", files = "top.parquet" }
subsamples.a = { cut = "c < 0.25", events = 100, background_fraction = [0, 0] }
subsamples.b = { cut = "c >= 0.25", events = 300, background_fraction = [0, 0] }
observables.x = { range = [60, 300] }
methods.multiclass = { nodes = 9 }
ensemble = { toys = 300, points = [165, 175, 185] }
data.pseudo = 175
"""
SHIFTS = 'up.replace.x = "x + 3"\ndown.replace.x = "x - 1"\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("options"), np.random.default_rng(1)
    mass = np.repeat([155.0, 165, 175, 185, 195], 8000)
    columns = {"mass": mass, "x": rng.normal(mass, 20), "c": rng.uniform(size=len(mass))}
    pyarrow.parquet.write_table(pa.table(columns), folder / "top.parquet")
    return folder


def pools(folder, options, half="test"):
    """By piece and side: each subsample's expected events, and how far its mean has moved."""
    path = folder / "analysis.toml"
    path.write_text(f"{HEAD}[systematics.s]\n{options}")
    samples = Pipeline(*AnalysisRun(path=str(path))._prepare(1), blind=True).samples

    def figures(pool):
        parts = pool.components
        means = [np.average(each.events["x"], weights=each.events.weights) for each in parts]
        return np.array([[each.expected for each in parts], means])

    nominal = figures(samples.pools(half)[2]) * [[0], [1]]
    found = samples.systematics(["s"], half)
    return {s.name: np.array([figures(side) - nominal for side in s.sides]) for s in found}


def test_parts_and_subsamples_move_alone(folder):
    found = pools(
        folder, 'up = { replace.x = "x + 3", scale = 1.2 }\npart = "split"\ndecorrelate = true'
    )
    expected = {
        "s_rate_a": [[120, 300], [0, 0]],
        "s_rate_b": [[100, 360], [0, 0]],
        "s_shape_a": [[100, 300], [3, 0]],
        "s_shape_b": [[100, 300], [0, 3]],
    }
    assert list(found) == list(expected)
    for name, figures in expected.items():
        assert found[name][0] == pytest.approx(np.array(figures), abs=1e-6)


def test_renormalising_keeps_only_the_acceptance(folder):
    found = pools(folder, 'up.weight = "1 + (c < 0.25)"\nrenormalise = true')
    # 8,000 events give the first subsample's share to 0.005.
    assert found["s"][0, 0] == pytest.approx(np.array([200, 300]) / 1.25, rel=0.012)


def test_symmetrised_sides_teach_and_the_true_ones_test(folder):
    taught, tested = (pools(folder, f"{SHIFTS}symmetrise = true", h) for h in ("training", "test"))
    assert taught["s"][:, 1] == pytest.approx(np.array([[2, 2], [-2, -2]]))
    assert tested["s"][:, 1] == pytest.approx(np.array([[3, 3], [-1, -1]]))


def test_a_ratio_profiles_each_piece(folder, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    options = 'symmetrise = true\ndecorrelate = true\ntreatment = "profiled"'
    (folder / "analysis.toml").write_text(f"{HEAD}[systematics.s]\n{SHIFTS}{options}")
    found = topstat.run(folder / "analysis.toml", workers=1).methods["multiclass"]
    shifts = found.ensemble.summary.systematics
    assert {name: each.profiled for name, each in shifts.items()} == {"s_a": True, "s_b": True}
    # Each subsample measures the mass to 20/√events ⊕ 2.
    ideal = sum(1 / (20**2 / events + 2**2) for events in (100, 300)) ** -0.5
    error = topstat.fit(found.model, found.model.asimov(found.model.start))["mass"].error
    assert error == pytest.approx(ideal, rel=0.1)
    (budget,) = (each for each in found.tables if each.title == "Uncertainties of mass")
    assert "s" in [row[0] for row in budget.rows]

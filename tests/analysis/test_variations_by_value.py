"""x peaks at the mass. Its variations shift it by known amounts that depend on the mass."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import topstat
from topstat.analysis.build.pipeline import Pipeline
from topstat.analysis.run import AnalysisRun

MASSES, SIZE, WIDTH = (155, 165, 175, 185, 195), 30_000, 10


def files(stem, masses=MASSES):
    return "{ " + ", ".join(f'{mass} = "{stem}{mass}.parquet"' for mass in masses) + " }"


def shift_at(mass):
    return 2 + 0.08 * (mass - 175)


HEAD = f"""
parameter = {{ name = "mass", reference = 175 }}
samples.top = {{ role = "signal", files = {files("top")} }}
subsamples.all = {{ events = 1000, background_fraction = [0, 0] }}
observables.x = {{ range = [100, 250] }}
ensemble.toys = 200
"""
GROWING = f"""
[systematics]
moved = {{ up.replace.x = "x + shift", down.replace.x = "x - shift" }}
weighted.up.weight = "tilt"
generated.up.files = {files("other")}
lacking.up.replace.x = "x + only_here"
padded.up.weight = "padded"
single.up.files = "other175.parquet"
"""
GROWTHS = dict.fromkeys(("moved", "weighted", "generated"), 0.08)
GROWTHS |= dict.fromkeys(("lacking", "padded", "single"), 0.0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("by_value"), np.random.default_rng(1)
    for mass in MASSES:
        z, shift = rng.normal(size=(2, SIZE)), shift_at(mass)
        top = {"x": mass + WIDTH * z[0], "shift": shift + 1e-6 * z[1], "event_id": np.arange(SIZE)}
        top["tilt"] = np.exp(shift / WIDTH * z[0] - (shift / WIDTH) ** 2 / 2)
        top["padded"] = top["tilt"] if mass == 175 else np.full(SIZE, float(mass > 175))
        top["broken"] = np.where((top["event_id"] == SIZE - 1) & (mass != 175), 0.0, top["tilt"])
        top |= {"only_here": top["shift"]} if mass == 175 else {}
        other = {"x": mass + shift + WIDTH * z[1], "event_id": SIZE + np.arange(SIZE)}
        for stem, columns in (("top", top), ("other", other)):
            pyarrow.parquet.write_table(pa.table(columns), folder / f"{stem}{mass}.parquet")
    data = {"x": rng.normal(183, WIDTH, 1000)}
    pyarrow.parquet.write_table(pa.table(data), folder / "data.parquet")
    return folder


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


def pipeline(folder, text):
    (folder / "analysis.toml").write_text(text)
    return Pipeline(*AnalysisRun(path=str(folder / "analysis.toml"))._prepare(1), blind=True)


def run(folder, text, **options):
    (folder / "analysis.toml").write_text(text)
    (method,) = topstat.run(folder / "analysis.toml", workers=1, **options).methods.values()
    return method


PROFILED = 'methods.template = {}\nsystematic_defaults.treatment = "profiled"\n'


def test_each_variation_grows_if_its_own_inputs_are_there(folder):
    built = pipeline(folder, HEAD + PROFILED + GROWING).ready("template").built
    # Independent samples at ±10 give the slope to 0.006. A mirrored side loses a few per cent.
    assert {n.name: n.growth for n in built.nuisances} == pytest.approx(GROWTHS, abs=0.018)
    assert not any(n.growth for n in built.nuisances if not GROWTHS[n.name])


def test_an_unbinned_method_is_taught_the_same_ones(folder):
    samples = pipeline(folder, HEAD + "methods.gauss-gamma = {}" + GROWING).samples
    names = [each.name for each in samples.taught(list(GROWTHS))]
    assert {name: names.count(name) for name in GROWTHS} == {
        name: 3 if growth else 1 for name, growth in GROWTHS.items()
    }


def test_a_fault_at_another_value_is_not_hidden(folder):
    with pytest.raises(topstat.InputError, match=r"systematics\.a.*NaN or infinite"):
        pipeline(folder, HEAD + PROFILED + 'systematics.a.up.weight = "1 / broken"').ready(
            "template"
        )


@pytest.mark.parametrize("draw", ["bins", "events"])
def test_external_shifts_are_quoted_at_the_fit(folder, draw):
    text = f'{HEAD}ensemble.draw = "{draw}"\nmethods.template = {{}}\ndata.files = "data.parquet"'
    found = run(folder, text + GROWING, unblind=True, out=folder / draw)
    budget = json.loads((folder / draw / "template" / "uncertainties.json").read_text())
    sizes = {name: budget["groups"][name] for name in GROWTHS}
    for name, growth in GROWTHS.items():
        # One that exists only at the reference might be a scale.
        expected = 2 + (growth or 2 / 175) * (found.measurement.value - 175)
        # The calibration slope and the bins each allow about 1%.
        allowed = 3 * sizes[name]["external_error"] + 0.02 * expected
        assert sizes[name]["external"] == pytest.approx(expected, abs=allowed), name
    assert sizes["moved"]["external_error"] < 0.05
    whole = np.linalg.norm([each["external"] for each in sizes.values()])
    assert found.measurement.systematic == pytest.approx(whole)
    assert found.ensemble.summary.systematics["moved"].value == pytest.approx(2, abs=0.1)


def test_blind_shifts_do_not_give_the_mass_away(folder):
    text = f'{HEAD}methods.template = {{}}\ndata.files = "data.parquet"'
    found = run(folder, text + GROWING[: GROWING.index("weighted")])
    assert found.measurement.systematic == found.ensemble.summary.systematic_total.value


def with_masses(*masses):
    text = HEAD.replace(files("top"), files("top", masses)).replace("= 200", "= 1000")
    return text + 'methods.template = {}\nsystematics.a.up.replace.x = "x + 0.4"'


def test_three_masses_give_a_total(folder):
    summary = run(folder, with_masses(165, 175, 185)).ensemble.summary
    # A thousand toys give the spread to 3%, and the bins and the simulation add up to 5% to it.
    assert summary.expected_error.value == pytest.approx(WIDTH / 1000**0.5, rel=0.14)
    whole = np.hypot(summary.expected_error.value, 0.4)
    assert summary.total_error.value == pytest.approx(whole, rel=0.04)


def test_two_masses_say_why_they_give_none(folder):
    found = run(folder, with_masses(175, 185))
    (table,) = (each for each in found.tables if each.title == "Total error")
    assert found.ensemble.summary.total_error is None
    assert "on both sides of the reference" in table.note

"""Methods and densities of other packages."""

import json
import os
import subprocess
import sys
import tempfile
import time

import pytest
from flat_analysis import TEXT, write_analysis
from plugins import EXAMPLE, forget, install, install_example

import topstat
from topstat import InputError
from topstat._support import plugins
from topstat.analysis.config.methods import chosen_methods, unsuited_methods
from topstat.analysis.config.schema import Analysis
from topstat.methods.registry import METHODS
from topstat.unbinned.stored import DENSITIES

STORED = EXAMPLE.parents[1] / "tests/stored/format-1"
SHORT = TEXT.split("[systematics")[0]
pytestmark = pytest.mark.usefixtures("without_ensemble_plots")


@pytest.fixture
def example(tmp_path, monkeypatch):
    install_example(monkeypatch, tmp_path / "example")
    return tmp_path / "example"


@pytest.fixture
def analysis(tmp_path):
    return write_analysis(tmp_path, SHORT)


def test_the_example_runs_with_its_report_and_is_saved_and_loaded(example):
    assert len((example / "sliding_template.py").read_text().splitlines()) < 60
    result = topstat.run(example / "analysis.toml", toys=300, workers=1)
    fitted = result.methods["sliding"].measurement.fit["mtop"]
    assert abs(fitted.value - 175) < 3 * fitted.error < 30
    assert "Held-out events (points)" in (result.folder / "report.html").read_text()

    # A new process knows the density only through its entry point.
    model, data = result.folder / "sliding/model.json", result.folder / "data.parquet"
    command = [sys.executable, "-m", "topstat", "fit", model, "--data", data, "--json"]
    path = os.pathsep.join([str(example), *sys.path])
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True)
    assert done.returncode == 0, done.stderr
    again = json.loads(done.stdout)["parameters"]["mtop"]
    assert (again["value"], again["error"]) == pytest.approx((fitted.value, fitted.error), abs=1e-3)


@pytest.fixture
def saved(example, tmp_path):
    shape = DENSITIES["SlidingShape"](
        {"x": (0, 4)}, (topstat.Axis("m", 1.9, 2.1, 5, 2),), 1.0, [0, 2, 4], [1, 3, 1]
    )
    topstat.Mixture(shape, events=50).save(tmp_path / "model.json")
    return tmp_path / "model.json"


def test_a_model_whose_package_is_gone_names_its_density(saved, example):
    assert type(topstat.load(saved).subsamples[0].signal).__name__ == "SlidingShape"
    sys.path.remove(str(example))
    with pytest.raises(
        InputError, match=r"no kind of density 'SlidingShape'.*install that package"
    ):
        topstat.load(saved)


def test_a_file_cannot_name_code(saved, example):
    (example / "marker.py").write_text("raise SystemExit('imported')")
    text = saved.read_text()
    for kind in ("marker:Anything", "marker.Anything", "sliding_template:SlidingShape"):
        saved.write_text(text.replace('"SlidingShape"', json.dumps(kind)))
        with pytest.raises(InputError, match="no kind of density"):
            topstat.load(saved)


def test_a_reader_that_stumbles_gets_one_message(saved):
    saved.write_text(saved.read_text().replace('"places"', '"palaces"'))
    with pytest.raises(InputError, match=r"model\.json.*sliding_template cannot read.*KeyError"):
        topstat.load(saved)


def test_a_density_is_saved_under_its_own_name_or_not_at_all(tmp_path):
    original = topstat.load(STORED / "gauss-gamma.json.gz").subsamples[0].signal
    namesake = type("GaussGamma", (topstat.GaussGamma,), {}).from_dict(original.to_dict())
    with pytest.raises(InputError, match=r"cannot be saved.*entry point of topstat\.densities"):
        topstat.Mixture(namesake).save(tmp_path / "model.json")
    assert not (tmp_path / "model.json").exists()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "No module named 'broken'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("", "has no attribute 'Thing'"),
        ("Thing = 3", "3 is n"),
        ("from topstat import Method as Thing", "does not define train|not a subclass"),
    ],
)
def test_a_broken_plug_in_harms_only_what_asks_for_it(
    source, cause, analysis, tmp_path, monkeypatch
):
    entries = {"mine": "broken:Thing"}
    install(monkeypatch, tmp_path / "lab", methods=entries, densities=entries)
    forget(monkeypatch, "broken")
    if source is not None:
        (tmp_path / "lab/broken.py").write_text(source)
    for registry in (METHODS, DENSITIES):
        with pytest.raises(InputError, match=f"'mine' of the package lab cannot be.*({cause})"):
            registry["mine"]
    file = Analysis.from_file(analysis)
    assert "surface" in chosen_methods(file, ["all"])
    assert "package lab" in unsuited_methods(file)["mine"]
    with pytest.raises(InputError, match=r"methods\.mine: .*package lab"):
        chosen_methods(file, ["mine"])
    topstat.load(STORED / "gauss-gamma.json.gz").save(tmp_path / "again.json")
    assert plugins.plugin_key()


def test_damaged_metadata_hide_no_other_package(example, tmp_path, monkeypatch):
    install(monkeypatch, tmp_path / "lab")
    (tmp_path / "lab/lab-1.0.dist-info/entry_points.txt").write_text("[topstat.methods]\nnonsense")
    assert METHODS["sliding"].from_dict({}).smoothing == 2


def test_a_name_that_is_registered_twice_is_refused(example, tmp_path, monkeypatch):
    twice = {"sliding": "sliding_template:Sliding", "surface": "sliding_template:Sliding"}
    install(monkeypatch, tmp_path / "lab", methods=twice)
    with pytest.raises(InputError, match=r"by lab and by sliding_template.*uninstall"):
        METHODS["sliding"]
    with pytest.raises(InputError, match=r"by topstat and by lab.*rename it in lab"):
        METHODS["surface"]
    assert METHODS["multiclass"].from_dict({}).hidden == [16]


def test_one_package_in_two_places_is_no_clash(example, tmp_path, monkeypatch):
    install_example(monkeypatch, tmp_path / "second")
    assert list(METHODS).count("sliding") == 1
    assert METHODS["sliding"].method.__name__ == "Sliding"


def test_a_preset_s_defaults_are_not_the_user_s_settings():
    preset = METHODS["discriminant"]
    assert preset.from_dict({"bins": 4}).model_fields_set == {"bins"}
    assert preset.from_dict({"variables": ["a"]}).variables == ["a"]
    assert METHODS["neural-mrec"].method is METHODS["neural-ht"].method


def test_the_cache_serves_a_model_only_to_the_code_that_made_it(example, analysis, monkeypatch):
    source = example / "sliding_template.py"
    calls, train = [], topstat.DensityMethod.train
    monkeypatch.setattr(
        topstat.DensityMethod, "train", lambda *a, **k: calls.append(1) or train(*a, **k)
    )

    def run(*, new_process=True):
        if new_process:
            forget(monkeypatch, "sliding_template")
            monkeypatch.setattr(plugins, "FIRST_IMPORTED", time.time() + 1e-3)
        before, out = len(calls), tempfile.mkdtemp(dir=analysis.parent)
        result = topstat.run(analysis, out=out, methods=["sliding"], toys=20, workers=1)
        record = json.loads((result.folder / "run.json").read_text())
        heights = result.methods["sliding"].model.subsamples[0].signal.heights
        return len(calls) - before, len(heights), record["versions"]["sliding_template"]

    first, again = run(), run()
    assert (first[:2], again) == ((1, 100), (0, *first[1:]))
    # This process still runs the old code, whose model must not be kept for the new.
    source.write_text(source.read_text().replace("x, 100,", "x, 50,"))
    assert run(new_process=False)[:2] == (1, 100)
    edited = run()
    assert edited[:2] == (1, 50)
    assert edited[2] != first[2]

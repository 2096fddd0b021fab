import os

import hist
import numpy as np
import pytest
from small_studies import STRENGTH, write_root, written

import topstat
from topstat import InputError
from topstat.analysis.model_ensemble import ModelTest
from topstat.analysis.samples.classified import Classified

TEXT = """
[samples.s]
role = "signal"
files = "signal*.root"
[data]
files = "data.root"
[observables]
x = { range = [0, 1] }
[ensemble]
toys = 20
"""


def write(path, size, as_histogram):
    x = np.random.default_rng(size).random(size)
    write_root(path, h=hist.Hist.new.Reg(2, 0, 1).Weight().fill(x) if as_histogram else {"x": x})


def prepare(folder, monkeypatch, as_histogram, meanwhile):
    """An analysis whose first run is disturbed once its inputs are hashed."""
    write(folder / "signal.root", 2000, as_histogram)
    write(folder / "data.root", 1000, as_histogram)
    begin = Classified.of

    def disturbed(preparer):
        monkeypatch.undo()
        meanwhile()
        return begin(preparer)

    monkeypatch.setattr(Classified, "of", disturbed)
    return written(folder, STRENGTH + TEXT + '[subsamples.a]\nhistogram = "h"' * as_histogram)


def strength(path):
    result = topstat.run(path, out=path.parent / "out", unblind=True, workers=1)
    return result.methods["template"].measurement.fit["mu"].value


@pytest.mark.parametrize("as_histogram", [False, True])
@pytest.mark.parametrize("name", ["signal.root", "data.root"])
def test_a_replaced_input_stops_the_run_and_is_not_cached(
    tmp_path, monkeypatch, name, as_histogram
):
    file = tmp_path / name

    def replace():
        status = file.stat()
        write(file, 500, as_histogram)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    path = prepare(tmp_path, monkeypatch, as_histogram, replace)
    original = file.read_bytes()
    with pytest.raises(InputError, match=f"{name} was changed during the run"):
        strength(path)
    assert not (tmp_path / "out/run.json").exists()
    file.write_bytes(original)
    assert strength(path) == pytest.approx(0.5, abs=0.005)


def test_a_file_that_appears_during_a_run_is_not_read(tmp_path, monkeypatch):
    path = prepare(
        tmp_path, monkeypatch, False, lambda: write(tmp_path / "signal2.root", 900, False)
    )
    assert strength(path) == pytest.approx(0.5, abs=0.005)


def test_an_ensemble_does_not_record_another_model_s_hash(topstat_command, monkeypatch):
    def save(events):
        filled = topstat.Histogram.fill({"x": np.zeros(events)}, {"x": [0, 1]})
        topstat.build_workspace({"s": topstat.Sample({"c": filled}, "mu")}, poi="mu").save("m.json")

    def disturbed(test, load=ModelTest.design):
        design = load(test)
        save(50)
        return design

    save(100)
    monkeypatch.setattr(ModelTest, "design", disturbed)
    outcome = topstat_command("ensemble", "m.json", "--toys", 20)
    assert outcome.status == 2
    assert "changed during the run" in outcome.err

"""The samples of the classifiers' examples. Only the last test needs a generator."""

import json
import shlex
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import topstat

EXAMPLES = Path(__file__).parents[3] / "examples"
FILES = sorted(EXAMPLES.glob("*/samples/*.parquet"))


def record(path):
    return json.loads(pq.read_schema(path).metadata[b"topstat"])


def options(command):
    _, _, process, *words = shlex.split(command)
    return process, {
        name: float(value) if value.replace(".", "").isdigit() else value
        for name, value in zip(words[::2], words[1::2], strict=True)
    }


def test_they_are_small_and_share_no_events():
    assert sum(path.stat().st_size for path in FILES) < 10e6
    assert len({record(path)["seed"] for path in FILES}) == len(FILES) > 0


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parts[-3]}/{path.stem}")
def test_each_reads_and_has_its_command_in_the_script(path):
    made = record(path)
    events = topstat.read(path, layout=None if made["selection"] == "tagged_jets" else "topstat")
    assert events.weights.mean() == pytest.approx(1, abs=0.02)
    assert np.all(events.identifiers >> 32 == made["seed"])
    lines = path.with_name("remake.sh").read_text().splitlines()
    process, listed = options(next(line for line in lines if line.endswith(f" {path.name}")))
    assert process == made["process"]
    assert listed.items() <= options(made["command"])[1].items()


@pytest.mark.parametrize("name", ["single_top/samples/wbb", "dilepton/samples/fakes"])
def test_the_recorded_command_remakes_a_sample(topstat_command, monkeypatch, name):
    pytest.importorskip("fastjet")
    pytest.importorskip("pythia8mc")
    monkeypatch.setattr("topstat.top.simulation.pythia._COLLISIONS_FOR_CROSS_SECTION", 100)
    path = EXAMPLES / f"{name}.parquet"
    # A shorter run is the start of a longer one, but for the weights' unit.
    command = shlex.split(record(path)["command"])[1:]
    assert topstat_command(*command, "--collisions", 4000).status == 0
    remade = pq.read_table(path.name).drop_columns("weight")
    assert remade.equals(pq.read_table(path).drop_columns("weight").slice(0, len(remade)))

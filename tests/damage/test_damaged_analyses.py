"""A damaged analysis file is refused by `check`, or else it runs to finite numbers."""

import copy
import json
import re
import tomllib

import numpy as np
import pytest
from damage.harm import as_toml, damaged, for_every_seed

import topstat
from topstat.events.writing import write_parquet

ANALYSIS = """
title = "W"
parameter = { name = "mw", reference = 80, unit = "GeV" }
define = { x = "raw / 1000" }
selection = { cuts = ["quality > 0.1"] }
observables.x = { range = [40, 130] }
methods.template = { observables = ["x"] }

[samples.signal]
role = "signal"
files = { 74 = "s74.parquet", 80 = "s80.parquet", 86 = "s86.parquet" }

[samples.noise]
role = "background"
files = ["noise*.parquet"]
weight = "0.2"

[systematics]
rate = { up = 1.1, down = 0.9, samples = "noise", treatment = "profiled" }
scale = { up.replace = { raw = "raw * 1.01" }, down.replace = { raw = "raw * 0.99" } }
tilt = { samples = ["signal"], up.weight = "exp(0.01 * (x - 80))", rate = false }
"""
IN_BINS = tomllib.loads(ANALYSIS) | {
    "subsamples": {"low": {"cut": "quality < 0.5"}, "high": {"cut": "quality >= 0.5"}},
    "ensemble": {"toys": 50, "seed": 1},
    "data": {"files": "s80.parquet"},
}
FROM_EVENTS = tomllib.loads(ANALYSIS) | {
    "subsamples": {"all": {"events": 100, "background_fraction": [0.3, 0.05]}},
    "ensemble": {"toys": 50, "points": [80], "luminosities": [2]},
    "data": {"pseudo": 80},
}


def write_samples():
    rng, size = np.random.default_rng(0), 2000
    samples = {f"s{mass}": rng.normal(mass, 8, size) for mass in (74, 80, 86)}
    for name, x in (samples | {"noise": rng.uniform(30, 140, size)}).items():
        events = topstat.Events({"raw": 1000 * x, "quality": rng.uniform(size=size)})
        write_parquet(events, f"{name}.parquet")


@pytest.mark.parametrize("content", [IN_BINS, FROM_EVENTS], ids=["in bins", "from events"])
def test_analysis_files(topstat_command, tmp_path, monkeypatch, content):
    write_samples()
    # Drawing is most of a small run's time.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    inputs = {path.name for path in tmp_path.iterdir()}

    def runs(text, *, if_accepted=True):
        (tmp_path / "a.toml").write_bytes(text)
        outcome = topstat_command("check", "a.toml")
        if outcome.status == 0 and if_accepted:
            outcome = topstat_command("run", "a.toml", "--out", "out", "--overwrite", "--toys", 50)
        assert {path.name for path in tmp_path.iterdir()} <= inputs | {"a.toml", "out"}
        assert "\x1b" not in outcome.out
        if outcome.status == 2:
            assert "topstat: " in outcome.err
            return False
        assert outcome.status == 0 or "topstat: " in outcome.err
        assert not re.search(r"\bnan\b", outcome.out)
        return True

    assert runs(as_toml(content))
    summary = json.loads((tmp_path / "out/template/summary.json").read_text())
    assert 0 < summary["points"][0]["median_error"]["value"] < 3
    for_every_seed(lambda rng: runs(damaged(content, as_toml, rng), if_accepted=rng.random() < 0.5))


def test_a_toy_beyond_the_limit_is_refused(topstat_command, tmp_path):
    write_samples()
    content = FROM_EVENTS | {"subsamples": {"all": {"events": 1e17}}}
    (tmp_path / "a.toml").write_bytes(as_toml(content))
    outcome = topstat_command("check", "a.toml")
    assert (outcome.status, "subsamples.all.events" in outcome.err) == (2, True)


def test_names_in_an_analysis_stay_text(topstat_command, tmp_path):
    write_samples()
    name = "_../../$\\nosuch{$<i>[/red]\x1b[2J"
    content = copy.deepcopy(FROM_EVENTS) | {"title": name}
    content["parameter"]["unit"] = name
    content["samples"][name] = content["samples"].pop("noise")
    content["subsamples"] = {name: content["subsamples"]["all"]}
    content["systematics"] = {name: content["systematics"]["scale"]}
    (tmp_path / "a.toml").write_bytes(as_toml(content))
    before = set(tmp_path.rglob("*"))
    outcome = topstat_command("run", "a.toml", "--out", "a/b/c")
    assert (outcome.status, "\x1b" in outcome.out) == (0, False), outcome.err
    page = (tmp_path / "a/b/c/report.html").read_text()
    assert ("&lt;i&gt;" in page, "<i>" in page) == (True, False)
    written = [path.relative_to(tmp_path) for path in set(tmp_path.rglob("*")) - before]
    assert all(re.fullmatch(r"a(/b(/c(/[\w.=-]+)*)?)?", path.as_posix()) for path in written)

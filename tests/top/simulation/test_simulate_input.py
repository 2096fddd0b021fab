"""Mistakes in the command and in the detector's settings."""

import sys

import pytest

from topstat.top.simulation.response import RUN1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tbar", "--mass", 175], "did you mean 'ttbar'"),
        (["ttbar"], "give --mass"),
        (["ttbar", "--mass", "nan"], "from 100 to 500"),
        (["wjets", "--mass", 175], "leave out the mass"),
        (["wjets", "--variation", "fsr-up"], "did you mean 'fsr_up'"),
        (["wjets", "--seed", 0], "the seed must be from 1"),
        (["wjets", "--collisions", 0], "collisions must be from 1"),
        (["wjets", "--detector", "absent.toml"], "absent.toml: cannot be read"),
        (["wjets", "--out", "a.root"], "ends in .parquet"),
    ],
)
def test_bad_arguments(topstat_command, tmp_path, arguments, message):
    outcome = topstat_command("simulate", "--out", "a.parquet", *arguments)
    assert outcome.status == 2
    assert message in outcome.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("angular_resolution", "angle_resolution", "did you mean 'angular_resolution'"),
        ("acceptance = 0.65", "acceptance = 65", "svx.acceptance: "),
        ("acceptance = 0.65", "acceptance = true", "svx.acceptance: "),
        ("b = [0.03, 0.07, 0.1]", "b = [0.1]", "slt: b needs 3 values"),
        ("[75.0, 105.0]", "[105.0, 75.0]", "vetoes.z_window: must be in increasing order"),
        ("min_pt = 10.0", "min_pt = 30.0", "as loose as the leptons'"),
    ],
)
def test_bad_settings(topstat_command, tmp_path, right, wrong, message):
    (tmp_path / "mine.toml").write_text(RUN1.read_text().replace(right, wrong))
    outcome = topstat_command("simulate", "wjets", "--detector", "mine.toml", "--out", "a.parquet")
    assert outcome.status == 2
    assert "mine.toml: " in outcome.err
    assert message in outcome.err


def test_a_missing_extra_is_named(topstat_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "pythia8mc", None)
    outcome = topstat_command("simulate", "wjets", "--out", "a.parquet")
    assert outcome.status == 2
    assert "pip install 'fastjet>=" in outcome.err
    assert "'pythia8mc>=" in outcome.err

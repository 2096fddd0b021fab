"""Pythia, and the command from end to end."""

import json
import shlex
from dataclasses import replace

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest

from topstat.samples import SAMPLES
from topstat.top.simulation.processes import PROCESSES, VARIATIONS
from topstat.top.simulation.response import RUN1

pytest.importorskip("pythia8mc")
pytest.importorskip("fastjet")

from topstat.top.simulation.clustering import find_jets
from topstat.top.simulation.pythia import Generator


def assert_mean(values, expected):
    assert values.mean() == pytest.approx(expected, abs=4 * values.std() / np.sqrt(len(values)))


@pytest.mark.parametrize(("variation", "size"), [("nominal", 3000), ("vincia", 300)])
def test_top_decays_follow_the_closed_forms(variation, size):
    commands = ["6:m0 = 175", *VARIATIONS[variation].commands]
    collisions = Generator(PROCESSES["ttbar"], commands, seed=1).generate(range(size))
    f0 = 175**2 / (175**2 + 2 * 80.385**2)
    for name in ("cos_theta_lepton", "cos_theta_hadron"):
        assert_mean(collisions.truth[name], (1 - f0) / 2)
        assert_mean(collisions.truth[name] ** 2, (2 - f0) / 5)
    b, other_b, up, down = (collisions.top_quarks[:, row] for row in range(4))
    assert np.median((up + down).mass) == pytest.approx(80.385, abs=12 / np.sqrt(size))
    assert set(abs(up.pdg_id).tolist()) == {2, 4}
    assert ak.all(b.pdg_id == -other_b.pdg_id)
    # Half of the events are mirrored, and a b still goes with the positive lepton's neutrino.
    particles = collisions.particles
    neutrino = particles[(abs(particles.pdg_id) == 12) | (abs(particles.pdg_id) == 14)][:, 0]
    assert ak.all(np.sign(neutrino.pdg_id) == np.sign(b.pdg_id))
    assert_mean(np.sign(np.asarray(b.pdg_id)), 0)


def test_thinning_leaves_the_jet_multiplicity_alone():
    size = 6000

    def tallies(process):
        collisions = Generator(process, [], seed=2).generate(range(size))
        particles = collisions.particles
        coloured = particles[(abs(particles.pdg_id) <= 5) | (particles.pdg_id == 21)]
        count = np.minimum(ak.sum(find_jets(coloured, 0.4).pt > 8, axis=1).to_numpy(), 5)
        return [np.bincount(count, collisions.weights**power)[3:] for power in (1, 2)]

    thinned, its_variance = tallies(PROCESSES["wjets"])
    whole, variance = tallies(replace(PROCESSES["wjets"], jets_sought=0))
    assert (abs(thinned - whole) < 4 * np.sqrt(variance + its_variance)).all()


def test_the_recorded_command_remakes_a_bundled_sample(topstat_command):
    bundled = pq.read_table(SAMPLES / "ttbar_175.parquet")
    record = json.loads(bundled.schema.metadata[b"topstat"])
    # A shorter run is the start of a longer one.
    outcome = topstat_command(*shlex.split(record["command"])[1:], "--collisions", 4000)
    remade = pq.read_table("ttbar_175.parquet")
    assert outcome.status == 0
    assert f"{len(remade):,} events" in outcome.out
    assert len(remade) > 1000
    assert remade.equals(bundled.slice(0, len(remade)))


@pytest.mark.parametrize("process", ["wjets", "multijet"])
def test_backgrounds_are_weighted(topstat_command, process):
    assert (
        topstat_command("simulate", process, "--collisions", 3000, "--out", "a.parquet").status == 0
    )
    events = ak.from_parquet("a.parquet")
    assert "mtop" not in events.fields
    assert ak.mean(events.weight) == pytest.approx(1, abs=0.02)
    assert set(ak.flatten(events.jet_parton).tolist()) == {0, 5}


def test_a_run_that_stores_nothing_keeps_the_old_file(topstat_command, tmp_path):
    (tmp_path / "d.toml").write_text(RUN1.read_text().replace("min_met = 17.0", "min_met = 900"))
    (tmp_path / "a.parquet").write_text("old")
    options = ["--mass", 175, "--collisions", 50, "--detector", "d.toml", "--out", "a.parquet"]
    outcome = topstat_command("simulate", "ttbar", *options, "--overwrite")
    assert outcome.status == 2
    assert "none of the 50 collisions" in outcome.err
    assert (tmp_path / "a.parquet").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2

"""Other generators' files."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest

import topstat

pytest.importorskip("pyhepmc")
pytest.importorskip("pylhe")
pytest.importorskip("pythia8mc")
pytest.importorskip("fastjet")

import pyhepmc

from topstat.top.simulation import pythia
from topstat.top.simulation.processes import COMMON, PROCESSES

SIZE, SEED = 60, 5


def record(path):
    return json.loads(pq.read_schema(path).metadata[b"topstat"])


def write_pythia(path, *, hadrons, units=(pyhepmc.Units.GEV, pyhepmc.Units.MM), offset=0.0):
    """Pythia's whole record of t-channel events, with a vertex for each particle's origin."""
    process = PROCESSES["single_top_t"]
    commands = (*COMMON, *process.commands, *process.decays, "6:m0 = 175.0")
    generator = pythia._start(commands, SEED, None)
    with pyhepmc.open(path, "w", precision=17) as file:
        for _ in range(SIZE):
            assert generator.next()
            assert not hadrons or generator.forceHadronLevel()
            event, vertices = pyhepmc.GenEvent(), {}
            for each in generator.event.particles()[3:]:
                place = (each.xProd() + offset, each.yProd(), each.zProd() + offset, 0)
                if place not in vertices:
                    vertices[place] = pyhepmc.GenVertex(place)
                    vertices[place].add_particle_in(pyhepmc.GenParticle((0, 0, 1, 1), 21, 4))
                    event.add_vertex(vertices[place])
                momentum = (each.px(), each.py(), each.pz(), each.e())
                particle = pyhepmc.GenParticle(momentum, each.id(), each.statusHepMC())
                vertices[place].add_particle_out(particle)
            event.set_units(*units)
            file.write(event)


@pytest.mark.parametrize(
    ("selection", "name", "options"),
    [
        ("four_jets", "a.hepmc", {"hadrons": False}),
        ("two_jets", "a.hepmc.gz", {"hadrons": True}),
        (
            "tagged_jets",
            "a.hepmc",
            {"hadrons": True, "units": (pyhepmc.Units.MEV, pyhepmc.Units.CM), "offset": 7.0},
        ),
    ],
)
def test_pythias_events_are_the_same_by_both_routes(
    topstat_command, monkeypatch, selection, name, options
):
    monkeypatch.setattr(pythia, "_COLLISIONS_FOR_CROSS_SECTION", 100)
    write_pythia(name, **options)
    shared = ["--mass", 175, "--seed", SEED, "--selection", selection, "--collisions", SIZE]
    assert topstat_command("simulate", "single_top_t", *shared, "--out", "a.parquet").status == 0
    outcome = topstat_command("simulate", name, *shared, "--out", "b.parquet")
    assert "the file gives no cross-section" in outcome.out
    direct = pq.read_table("a.parquet")
    assert len(direct) > 1
    assert direct.equals(pq.read_table("b.parquet"))


# A muon, a neutrino and two quarks, so hard that every event is stored.
PARTICLES = [(13, 60, 0, 0), (-14, 0, -150, 0), (1, -160, 0, 0), (2, 100, 150, 0)]


def lhe(weights, *, strategy=3, processes=1, particles=PARTICLES):
    rows = [f"{kind} 1 0 0 0 0 {x} {y} {z} {np.hypot(x, y)} 0 0 9\n" for kind, x, y, z in particles]
    events = [f"<event>\n4 1 {weight} 90 0.01 0.1\n{''.join(rows)}</event>\n" for weight in weights]
    header = f"2212 -2212 900 900 0 0 0 0 {strategy} {processes}\n" + "7 0.1 1 1\n" * processes
    body = f"<init>\n{header}</init>\n{''.join(events)}"
    return f'<LesHouchesEvents version="1.0">\n{body}</LesHouchesEvents>\n'


def hepmc(weights):
    rows = [
        f"P {number} -1 {kind} {x} {y} {z} {np.hypot(x, y)} 0 1\n"
        for number, (kind, x, y, z) in enumerate(PARTICLES, start=2)
    ]
    events = [
        f"E {number} 1 5\nU GEV MM\nW {weight}\nA 0 GenCrossSection {7 + len(weights) - number} 1\n"
        f"P 1 0 21 0 0 1 1 0 4\nV -1 0 [1]\n{''.join(rows)}"
        for number, weight in enumerate(weights, start=1)
    ]
    head = "HepMC::Version 3.02.06\nHepMC::Asciiv3-START_EVENT_LISTING\nW Weight\n"
    return f"{head}{''.join(events)}HepMC::Asciiv3-END_EVENT_LISTING\n"


WEIGHTS = [6, -2, 4, 4]


@pytest.mark.parametrize(
    ("text", "cross_section"),
    [
        (lhe(WEIGHTS, strategy=-4), 3),
        (lhe(WEIGHTS, processes=2), 14),
        (lhe(WEIGHTS).replace("\n", "\r\n"), 7),
        (hepmc(WEIGHTS), 7),
    ],
    ids=["mean weight", "header", "windows", "hepmc"],
)
def test_signed_weights_and_the_cross_section_are_kept(topstat_command, text, cross_section):
    Path("events").write_bytes(gzip.compress(text.encode()))
    outcome = topstat_command("simulate", "events", "--selection", "two_jets", "--out", "a.parquet")
    assert outcome.status == 0
    weights = topstat.read("a.parquet", layout="topstat").weights
    assert weights.tolist() == [1.5, -0.5, 1, 1]
    assert weights.sum() * record("a.parquet")["pb_per_weight"] == pytest.approx(
        0.8 * cross_section
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "cannot be read"),
        ("", [], "not a HepMC3 or Les Houches"),
        ("pt,eta\n1,2\n", [], "not a HepMC3 or Les Houches"),
        ("HepMC::IO_GenEvent-START_EVENT_LISTING\n", [], "convert it from HepMC2"),
        (lhe(WEIGHTS)[:-60], [], "truncated: 4 events start"),
        (hepmc(WEIGHTS)[:-33], [], "truncated: 4 events start"),
        (gzip.compress(lhe(WEIGHTS).encode())[:-30], [], "compressed data are truncated"),
        (lhe([]), [], "holds no events"),
        (lhe([1, "x"]), [], "event 2 of 2 is damaged"),
        (lhe([1, 1, "nan"]), [], "event 3 of 3 is damaged"),
        (lhe([1, "<"]), [], "event 2 of 2 is damaged"),
        (lhe([1], particles=PARTICLES[:3]), [], "event 1 of 1 is damaged"),
        (hepmc(WEIGHTS).replace("E 3 1 5", "E 3 1 6"), [], "event 3 of 4 is damaged"),
        (hepmc(WEIGHTS).replace(" 13 60 ", " 13 6o "), [], "event 1 of 4 is damaged"),
        (hepmc(WEIGHTS).replace("GEV", "KEV"), [], "event 1 of 4 is damaged"),
        (hepmc(WEIGHTS).replace("V -1 0 [1]\n", "", 1), [], "event 1 of 4 is damaged"),
        (lhe([1]).replace("7 0.1", "nan 0.1"), [], "event 1 of 1 is damaged"),
        (lhe([1, -3]), [], "must have a positive sum"),
        (lhe([1], strategy=2, processes=2), [], "unweight it"),
        (lhe([1], particles=[(6, 9, 9, 0)] * 4), [], "has a top quark"),
        (lhe([1]), ["--selection", "tagged_jets"], "tracks need hadrons"),
        (lhe([1]), ["--variation", "pdf"], "a variation changes Pythia"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 35 else "",
)
def test_bad_files(topstat_command, content, options, message):
    if content is not None:
        Path("in.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    arguments = ["in.txt", "--selection", "two_jets", *options, "--out", "a.parquet"]
    outcome = topstat_command("simulate", *arguments)
    assert outcome.status == 2
    assert "in.txt: " in outcome.err
    assert message in outcome.err
    assert not Path("a.parquet").exists()


def test_a_lost_line_gives_one_message_and_none_from_the_library(tmp_path):
    path = tmp_path / "in.hepmc"
    path.write_text(hepmc(WEIGHTS).replace("E 3 1 5", "E 3 1 6"))
    command = [sys.executable, "-m", "topstat", "simulate", path, "--out", tmp_path / "a.parquet"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (2, "")
    assert "ReaderAscii" not in run.stderr


def test_a_cross_section_of_zero_is_unknown(topstat_command):
    Path("in.lhe").write_text(lhe(WEIGHTS).replace("7 0.1", "0 0.1"))
    topstat_command("simulate", "in.lhe", "--selection", "two_jets", "--out", "a.parquet")
    assert record("a.parquet")["pb_per_weight"] is None


def test_public_files(topstat_command, public_data):
    folder = public_data / "generator"
    for name in ("ttbar_tevatron.lhe", "ttbar.hepmc"):
        options = ["--selection", "two_jets", "--mass", 173, "--out", f"{name}.parquet"]
        assert topstat_command("simulate", folder / name, *options).status == 0
    assert record("ttbar_tevatron.lhe.parquet")["cross_section_pb"] == pytest.approx(5.4803624)
    assert record("ttbar.hepmc.parquet")["generated"] == 10
    events = topstat.read("ttbar_tevatron.lhe.parquet", layout="topstat")
    assert 15 < len(events) < 50
    assert np.median(ak.sum(events["jet_flavour"] == 5, axis=1).to_numpy()) == 2

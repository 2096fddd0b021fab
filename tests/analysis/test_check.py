import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from flat_analysis import TEXT, write_analysis

import topstat
from topstat.analysis.check import analysis_file as check
from topstat.analysis.check import first_events as trial
from topstat.analysis.starter.demo import DEMO


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_analysis(tmp_path_factory.mktemp("check")).parent
    rng = np.random.default_rng(3)
    tables = {
        "mev": rng.normal(80, 8, 500) * 1e6,
        "shifted": rng.normal(130, 8, 500) * 1e3,
        "few": rng.normal(77, 8, 150) * 1e3,
        "nan": np.append(rng.normal(77, 8, 500) * 1e3, np.nan),
        "sorted": np.sort(rng.uniform(0, 140, 20_000)) * 1e3,
    }
    for name, raw in tables.items():
        table = pa.table({"raw": raw, "quality": np.ones(len(raw))})
        pyarrow.csv.write_csv(table, folder / f"{name}.csv")
    shutil.copy(folder / "s80.csv", folder / "copy.csv")
    return folder


def changed(folder, *changes):
    text = TEXT
    for old, new in changes:
        assert old in text
        text = text.replace(old, new, 1)
    (folder / "changed.toml").write_text(text)
    return folder / "changed.toml"


def test_sound_analyses_have_no_problem(folder, topstat_command):
    outcome = topstat_command("check", folder / "analysis.toml")
    assert (outcome.status, outcome.err) == (0, "")
    assert "in all its events" in outcome.out
    assert topstat.check(DEMO, methods=["all"]).problems == ()


MISTAKES = [
    ("toys = 1000", "toy = 1000", "ensemble: there is no setting 'toy'; did you mean 'toys'"),
    ('unit = "GeV"', 'unti = "GeV"', "parameter: there is no setting 'unti'"),
    ("networks = 1", "networks = 0", "methods.surface: networks"),
    ("s77.csv", "s78.csv", "samples.signal: no file matches"),
    ("s83.csv", "s93.csv", "s93.csv; did you mean 's"),
    ("noise.root:events", "noise.root:event", "there is no tree 'event'; did you mean 'events'"),
    ('"quality > 0.2"', '"quality > 0.2", "raw >"', "selection.cuts.1: expression 'raw >'"),
    ('"raw * 0.99"', '"rwa * 0.99"', "no column 'rwa'; did you mean 'raw'"),
    ('samples = "signal"', 'samples = "sig"', "systematics.tilt: there is no sample 'sig'"),
    ('"other.csv"', '"nan.csv"', "NaN"),
    ("[subsamples.all]", "[subsamples.a]\n[subsamples.all]", "'a' and 'all' share events"),
]


def test_every_problem_is_listed_once_and_run_lists_the_same(folder, topstat_command):
    path = changed(folder, *((old, new) for old, new, _ in MISTAKES))
    problems = topstat.check(path).problems
    for _, _, message in MISTAKES:
        assert any(message in each for each in problems), message
    # The data's subsamples overlap too.
    assert len(problems) == len(MISTAKES) + 1
    for command in ("check", "run"):
        outcome = topstat_command(command, path)
        assert outcome.status == 2
        assert all(each in outcome.err for each in problems)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"data.csv"',
            '"mev.csv"',
            "data: x is outside the templates' range, 40 to 130, and about",
        ),
        ('"data.csv"', '"shifted.csv"', "of its events have x outside the templates' range"),
        ("s77.csv", "few.csv", "the pool of 'signal' at mw = 77 has"),
        ('"other.csv"', '"few.csv"', "systematics.other: the pool of 'signal'"),
        ('"s80.csv"', '["s80.csv", "copy.csv"]', "hold the same events"),
        ("toys = 1000", "points = [77, 90]", "ensemble.points: no sample has 90"),
        ("[subsamples.all]", '[subsamples.a]\ncut = "x < 0"\n[subsamples.all]', "a: is empty"),
        (
            "[methods.surface]\nnetworks = 1",
            "[methods.template]\n[in_situ]\nsystematic = 'scale'\nmethods = 'template'",
            "an in-situ fit needs",
        ),
        (
            "[methods.surface]\nnetworks = 1",
            "[methods.gauss-gamma]\nobservables = ['x']\nspan = [74, 77]",
            "80 is outside the grid",
        ),
        ('x = "raw / 1000"', 'x = "raw / "', "define.x: expression"),
        ("range = [40, 130]", "range = [130, 40]", "observables.x.range"),
        ('role = "background"', 'role = "backgrund"', "samples.noise.role"),
        ("[parameter]", "[parameter", "not valid TOML"),
        ("reference = 80", "", "parameter.reference: Field required"),
    ],
)
def test_one_mistake_is_one_problem(folder, old, new, message):
    (problem,) = topstat.check(changed(folder, (old, new))).problems
    assert message in problem


def test_first_events_that_all_fail_are_only_a_doubt(folder, monkeypatch):
    monkeypatch.setattr(trial, "_SAMPLE_ROWS", (1000, 1000))
    monkeypatch.setattr(check, "_QUICK_EVENTS", (0, 0))
    found = topstat.check(changed(folder, ("noise.root:events", "sorted.csv")))
    assert found.problems == ()
    assert "samples.noise: among its first 1,000 events" in found.doubts[0]


def test_a_damaged_file_gives_problems_and_never_a_traceback(folder, monkeypatch):
    monkeypatch.setattr(trial, "_SAMPLE_ROWS", (100, 100))
    monkeypatch.setattr(check, "_QUICK_EVENTS", (0, 0))
    rng, refused = np.random.default_rng(0), 0
    values = [
        "0",
        "-1",
        "1e400",
        "nan",
        '""',
        '"x"',
        '"x > 0"',
        "[]",
        "[[1]]",
        "{}",
        "{ a = 1 }",
        "true",
    ]
    for _ in range(rounds := 60):
        lines = [line for line in TEXT.splitlines() if line]
        for row in rng.choice(len(lines), 2, replace=False):
            key, is_setting, _ = lines[row].partition(" = ")
            other = f"{key} = {rng.choice(values)}" if is_setting else f"[{key}]"
            lines[row] = rng.choice([other, other, "", lines[row].replace("e", "", 1)])
        (path := folder / "damaged.toml").write_text("\n".join(lines))
        problems = topstat.check(path).problems
        assert not any("\n" in each for each in problems)
        refused += bool(problems)
    assert refused > rounds / 2

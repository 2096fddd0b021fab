import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import topstat
from topstat._support.storage import cache
from topstat.analysis.build.pipeline import Pipeline
from topstat.analysis.check.analysis_file import checked
from topstat.analysis.samples import filling
from topstat.analysis.samples import selection as selecting
from topstat.analysis.samples.cache import Cache
from topstat.analysis.samples.files import Inputs
from topstat.analysis.samples.preparer import Preparer
from topstat.methods.registry import METHODS
from topstat.methods.surface.method import Surface
from topstat.plotting.tables import Table

TEXT = """
[parameter]
name = "mw"
reference = 80
[samples.signal]
role = "signal"
files = { 77 = "77.parquet", 80 = "80?.parquet", 83 = "83.parquet" }
[samples.noise]
role = "background"
files = "noise.parquet"
weight = "0.3 * q"
[define]
x = "raw * 1"
[selection]
cuts = ["q > 0.1"]
[observables]
x = { range = [50, 110] }
[methods.template]
edges = { x = 6 }
[ensemble]
toys = 50
draw = "DRAW"
[systematics.scale]
up = { replace = { raw = "raw * 1.01" } }
"""
TWO_OBSERVABLES = """
[parameter]
name = "mw"
reference = 80
[samples]
signal = { role = "signal", files = "signal.parquet" }
noise = { role = "background", files = "noise.parquet" }
[subsamples]
all = { events = 100, background_fraction = [0.3, 0.05] }
[observables]
mrec = { range = [50, 105] }
ht = { range = [50, 105] }
"""
TO_SURFACE = "[methods.template]\nedges = { x = 6 }", "[methods.surface]\nnetworks = 1\nnodes = 7"
MORE = '[systematics.more]\nsamples = "signal"\nup = { replace = { raw = "raw + shift" } }\n'
REWEIGHTED = '[systematics.sf]\nup = { weight = "1 + shift / 10" }\n'


def write(path, centre, seed):
    rng = np.random.default_rng(seed)
    columns = {"raw": rng.normal(centre, 8, 1500), "q": rng.random(1500), "shift": rng.random(1500)}
    pyarrow.parquet.write_table(pa.table(columns), path)


@pytest.fixture(params=["events", "bins"])
def text(request, tmp_path, monkeypatch):
    monkeypatch.setenv("TOPSTAT_CACHE", str(tmp_path / "cache"))
    for seed, name in enumerate(("77", "80a", "80b", "83", "noise")):
        write(tmp_path / f"{name}.parquet", 70 if name == "noise" else int(name[:2]), seed)
    return TEXT.replace("DRAW", request.param)


@pytest.fixture
def work(monkeypatch):
    """Counts the files that are prepared, the variations that are filled, and the trainings."""
    done = Counter()

    def counting(owner, name, kind, amount=lambda *_: 1):
        original = getattr(owner, name)

        def counted(*arguments, **options):
            done[kind] += amount(*arguments)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    counting(selecting, "_from_file", "files")
    counting(filling.Filler, "_run", "files", lambda _, job: len(job.tasks))
    counting(Surface, "train", "trainings")
    return done


def outcome(folder, text, *, cached=True):
    """The workspace, and the Asimov data of every source of toys, or else their −2 ln L."""
    path = folder / "analysis.toml"
    path.write_text(text)
    analysis, methods = checked(path, None, {})
    preparer = Preparer(analysis, Inputs(folder, "mw"), 1, cache=Cache(cached))
    trained, toys, _ = Pipeline(preparer, methods, blind=False).ready(next(iter(methods)))
    sources = [*toys.sources, *(each.up for each in toys.systematics)]
    at_start = trained.model.parameters.start
    data = [source.supply(trained.model).asimov() for source in sources]
    data = [
        d.tolist() if isinstance(d, np.ndarray) else trained.model.cost(d)(*at_start) for d in data
    ]
    return trained.files["workspace.json"].spec, data


def test_a_new_systematic_is_the_only_new_work(tmp_path, text, work):
    outcome(tmp_path, text)
    # A morph's narrow cells take one more pass through the three nominal files at the reference.
    assert work["files"] == 8 + 3 * ('"bins"' in text)
    for added, files in (("", 0), (MORE, 2), (MORE + REWEIGHTED, 3 * ('"bins"' in text))):
        work.clear()
        found = outcome(tmp_path, text + added)
        assert work["files"] == files
        assert found == outcome(tmp_path, text + added, cached=False)


@pytest.mark.parametrize("text", ["events"], indirect=True)
def test_a_new_systematic_trains_nothing_again(tmp_path, text, work):
    for added in ("", MORE + REWEIGHTED):
        outcome(tmp_path, text.replace(*TO_SURFACE) + added)
        assert work["trainings"] == 1


CHANGES = [
    ("q > 0.1", "q > 0.2"),
    ("raw * 1", "raw * 1.001"),
    ("0.3 * q", "0.3 * q * q"),
    ("[50, 110]", "[52, 110]"),
    ("x = 6", "x = 5"),
    ("raw * 1.01", "raw * 1.02"),
    ('"80?.parquet"', '"80a.parquet"'),
    ('77 = "77', '76 = "77'),
    ('role = "background"', 'role = "background"\ncut = "shift > 0.2"'),
    ("[ensemble]", '[subsamples.all]\ncut = "shift > 0.2"\n[ensemble]'),
]


def test_no_change_reuses_a_stale_result(tmp_path, text):
    first = outcome(tmp_path, text)
    own = [("toys = 50", "test_fraction = 0.4")] * ('"events"' in text)
    for old, new in CHANGES + own:
        other = text.replace(old, new, 1)
        assert first != outcome(tmp_path, other) == outcome(tmp_path, other, cached=False), new
    write(tmp_path / "noise.parquet", 75, 9)
    assert first != outcome(tmp_path, text) == outcome(tmp_path, text, cached=False)


def test_other_code_or_a_damaged_entry_means_fresh_work(tmp_path, text, work, monkeypatch):
    first, fresh = outcome(tmp_path, text), dict(work)
    for entry in (tmp_path / "cache" / "results").iterdir():
        entry.write_bytes(entry.read_bytes()[:100])
    for _ in range(2):
        work.clear()
        assert outcome(tmp_path, text) == first
        assert work == fresh
        monkeypatch.setattr(cache, "source_digest", lambda: "edited")


def test_a_cached_run_equals_one_without_the_cache(tmp_path, text, work, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    (path := tmp_path / "analysis.toml").write_text(text)
    fresh = topstat.run(path, out=tmp_path / "fresh", cache=False).methods["template"]
    amount = dict(work)
    work.clear()
    topstat.run(path)
    assert work == amount
    again = topstat.run(path, out=tmp_path / "again").methods["template"]
    assert work == amount
    assert again.ensemble.toys["value"].equals(fresh.ensemble.toys["value"])
    for name in ("summary.json", "workspace.json"):
        one, other = ((tmp_path / f / "template" / name).read_text() for f in ("fresh", "again"))
        assert json.loads(one) == json.loads(other)


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"template"}))
def test_every_method_s_cached_model_is_the_fresh_one(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TOPSTAT_CACHE", str(tmp_path / "cache"))
    rng, masses = np.random.default_rng(0), np.repeat([74.0, 80, 86], 1500)
    for file, centres in {"signal": masses, "noise": np.full(2000, 65.0)}.items():
        columns = {
            "mw": centres,
            **dict(zip(("mrec", "ht"), rng.normal(centres, 9, (2, len(centres))), strict=True)),
        }
        pyarrow.parquet.write_table(pa.table(columns), tmp_path / f"{file}.parquet")
    quick = {"networks": 2, "epochs": 2, "variables": ["mrec", "ht"]}
    settings = "".join(
        f"{k} = {v}\n" for k, v in quick.items() if k in METHODS[name].method.model_fields
    )
    (path := tmp_path / "analysis.toml").write_text(
        f"{TWO_OBSERVABLES}[methods.{name}]\n{settings}"
    )
    if topstat.check(path).problems:
        pytest.skip("it needs more than a flat table")
    analysis, methods = checked(path, None, {})
    preparer = Preparer(analysis, Inputs(tmp_path, "mw"), 1, methods[name].needs)
    study = Pipeline(preparer, methods, blind=False)
    fresh, toys, _ = study.ready(name)
    monkeypatch.setattr(METHODS[name].method, "train", None)
    again = study.ready(name).built
    one, other = (
        topstat.ensemble(each.model, toys.reference, toys=30).toys for each in (fresh, again)
    )
    assert one["value"].equals(other["value"])
    assert fresh.files["workspace.json"].spec == again.files["workspace.json"].spec
    one, other = (
        [i for s in each.exhibits for i in s.items if isinstance(i, Table)]
        for each in (fresh, again)
    )
    assert one == other


def test_a_model_depends_on_the_files_that_its_method_reads(tmp_path, text, work, monkeypatch):
    table = tmp_path / "table.txt"
    monkeypatch.setattr(Surface, "files", [str(table)])
    for content, trainings in (("a", 1), ("a", 1), ("b", 2)):
        table.write_text(content)
        outcome(tmp_path, text.replace('"bins"', '"events"').replace(*TO_SURFACE))
        assert work["trainings"] == trainings

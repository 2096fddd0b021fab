"""However a run is spread out or interrupted, its toys are the same, row for row."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from analytic import Falling, Peak, background_events, signal_events
from drawn_events import CUT, changed
from flat_analysis import TEXT, write_analysis
from workspace_examples import one_bin_file

import topstat
from topstat._support.storage.folders import Output, ResultFolder
from topstat._support.storage.shards import Shard
from topstat.ensembles import recording, toys
from topstat.samples import SAMPLES
from topstat.top.matrix_element import tables
from topstat.top.matrix_element.drawing import draw
from topstat.top.matrix_element.measured import LeptonAndJets

RUN = ("ensemble", "model.json", "--scan", "mu=0.5,1", "--shift", "bkg", "--seed", 3)
TOYS = 40_000


@pytest.fixture
def command(topstat_command, tmp_path):
    one_bin_file(tmp_path / "model.json")

    def run(out, *options, toys=TOYS):
        return topstat_command(*RUN, "--toys", toys, "--out", out, *options)

    return run


@pytest.fixture
def fitted(monkeypatch):
    """How many toys each call of the minimiser fitted."""
    counts, fit_inflated = [], toys.fit_inflated

    def counting_fits(model, datasets, inflation, **options):
        counts.append(len(datasets))
        return fit_inflated(model, datasets, inflation, **options)

    monkeypatch.setattr(toys, "fit_inflated", counting_fits)
    return counts


def assert_same_rows(one, other):
    one, other = pyarrow.parquet.read_table(one), pyarrow.parquet.read_table(other)
    assert one.schema.names == other.schema.names
    for name in one.schema.names:
        np.testing.assert_array_equal(one[name].to_numpy(), other[name].to_numpy(), err_msg=name)


def assert_same_run(one, other):
    for name in ("toys", "varied_toys"):
        assert_same_rows(Path(one, name), Path(other, name))
    assert Path(one, "summary.json").read_text() == Path(other, "summary.json").read_text()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_one_worker_two_and_merged_shards_agree(command, topstat_command, fitted):
    assert command("one", "--workers", 1).status == command("two", "--workers", 2).status == 0
    assert_same_run("one", "two")
    toy_numbers = pyarrow.parquet.read_table("one/toys")["toy"].to_numpy()
    np.testing.assert_array_equal(toy_numbers, np.tile(np.arange(TOYS), 2))
    fitted.clear()
    for number in (1, 2, 3):
        assert "topstat merge" in command(f"s{number}", "--shard", f"{number}/3").out
    assert sum(fitted) == 8 * TOYS
    fitted.clear()
    assert topstat_command("merge", "s3", "s1", "s2", "--out", "merged").status == 0
    assert max(fitted) <= 16
    assert_same_run("one", "merged")


def test_merge_refuses_what_is_not_exactly_one_run(command, topstat_command, tmp_path):
    shards = {"a": "1/2", "b": "2/2", "again": "1/2", "third": "2/3"}
    for name, shard in shards.items():
        command(name, "--shard", shard, toys=9000)
    command("seed", "--shard", "2/2", "--seed", 4, toys=9000)
    command("more", "--shard", "2/2", toys=9001)
    command("whole", toys=10)
    for name in ("lost", "cut", "stopped"):
        shutil.copytree("b", name)
    next(Path("lost/toys").iterdir()).unlink()
    next(Path("cut/toys").iterdir()).write_bytes(b"PAR1")
    Path("stopped/.unfinished").mkdir()
    messages = {
        (): "1 of 2 shards are missing: 2",
        ("b", "again"): "a and again overlap",
        ("third",): "one of 3 shards",
        ("seed",): "differ in their seed",
        ("more",): "differ in their toys",
        ("whole",): "a whole run",
        ("lost",): "missing or cut short",
        ("cut",): "missing or cut short",
        ("stopped",): "is unfinished",
        ("nowhere",): "holds no finished run",
    }
    for others, message in messages.items():
        outcome = topstat_command("merge", "a", *others, "--out", "merged")
        assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    one_bin_file(tmp_path / "model.json", signal=401.0)
    assert "inputs changed" in topstat_command("merge", "a", "b", "--out", "merged").err
    assert not Path("merged").exists()


@pytest.mark.parametrize("text", ["0/3", "4/3", "1", "a/b"])
def test_a_shard_that_cannot_exist_is_refused(command, text):
    outcome = command("out", "--shard", text)
    assert (outcome.status, "/N" in outcome.err) == (2, True)


@pytest.mark.parametrize("count", [1, 3, 50])
def test_every_block_has_one_owner_and_shards_get_even_shares(count):
    owners = np.array([[Shard(i + 1, count).owns(b, 2) for b in range(5000)] for i in range(count)])
    assert (owners.sum(axis=0) == 1).all()
    assert np.ptp(owners.sum(axis=1)) <= 32
    assert (owners[:, :count].sum(axis=1) == 1).all()


def test_more_toys_extend_a_run_and_only_the_new_ones_are_fitted(command, fitted):
    command("whole")
    command("grown", toys=10_001)
    fitted.clear()
    assert command("grown").status == 0
    assert sum(fitted) == 8 * (TOYS - 10_001 + 16)
    assert_same_run("whole", "grown")


def test_a_run_killed_at_random_moments_twenty_times_resumes(tmp_path):
    one_bin_file(tmp_path / "model.json")
    script = Path(__file__).with_name("killed_runs.py")
    arguments = [sys.executable, script, *map(str, RUN), "--toys", "200000", "--workers", "2"]
    printed = subprocess.run(arguments, cwd=tmp_path, capture_output=True, check=True, text=True)
    assert int(printed.stdout.split()[-2]) >= 5
    assert_same_run(tmp_path / "whole", tmp_path / "killed")
    assert not (tmp_path / "killed" / ".unfinished").exists()


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_run_resumes_whichever_write_stops_it(error, tmp_path, monkeypatch, fitted):
    model = topstat.load(one_bin_file(tmp_path / "model.json"))
    monkeypatch.setattr(recording, "_SECONDS_IN_A_PIECE", (0, 0))
    whole, replace = topstat.ensemble(model, toys=20_000), Path.replace

    for step in range(1, 100):
        folder, calls = tmp_path / str(step), []

        def failing(path, target, step=step, calls=calls):
            calls.append(path)
            if len(calls) == step:
                raise error
            return replace(path, target)

        topstat.ensemble(model, toys=100, out=folder)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing)
            try:
                topstat.ensemble(model, toys=20_000, out=folder)
                break
            except (KeyboardInterrupt, topstat.InputError):
                stored = sum(len(pyarrow.parquet.read_table(p)) for p in folder.rglob("0*.parquet"))
        fitted.clear()
        resumed = topstat.ensemble(model, toys=20_000, out=folder)
        assert sum(count for count in fitted if count > 16) == 20_000 - stored
        assert resumed.toys.equals(whole.toys)
        assert topstat.Ensemble.load(folder).toys.equals(whole.toys)
    assert 8 < step < 99


def test_other_runs_and_other_processes_leave_a_folder_intact(command, topstat_command):
    command("out", toys=100)
    before = contents("out")
    for options, message in ((("--seed", 4), "its seed"), (("--shard", "1/2"), "this run, whole")):
        outcome = command("out", *options, toys=100)
        assert (outcome.status, message in outcome.err) == (2, True)
    holder = ResultFolder.choose(Output("out", True), "", entries=[], settings={}, toys=1)
    with pytest.raises(KeyboardInterrupt), holder.writing():  # noqa: PT012
        arguments = [sys.executable, "-m", "topstat", *map(str, RUN), "--out", "out"]
        other = subprocess.run(arguments, capture_output=True, text=True)
        raise KeyboardInterrupt
    assert (other.returncode, "another process is writing" in other.stderr) == (2, True)
    assert contents("out") == before


def test_an_unfinished_run_is_not_given_up_for_another(command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(topstat.Ensemble, "save", lambda *_: signal_interrupt())
        stopped = command("out", toys=100)
    assert (stopped.status, "same command" in stopped.err) == (130, True)
    before = contents("out")
    assert "different run" in command("out", "--seed", 4, toys=100).err
    assert "with 100 toys" in command("out", toys=50).err
    with monkeypatch.context() as patch:
        patch.setattr("topstat._support.storage.records.source_digest", lambda: "later")
        assert "was begun with topstat source" in command("out", toys=100).err
    assert contents("out") == before


def signal_interrupt():
    raise KeyboardInterrupt


def mixture_and_pool(width=25.0):
    model = topstat.Mixture(Peak(width), Falling(), background_fraction=(0.4, 0.1), events=76)
    rng = np.random.default_rng(1)
    return model, topstat.pools(model, signal_events(rng, 2000), background_events(rng, 2000))


def test_stored_toys_are_not_taken_for_a_changed_models(tmp_path):
    topstat.ensemble(*mixture_and_pool(), toys=100, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(topstat.InputError, match="model or the source has changed"):
        topstat.ensemble(*mixture_and_pool(25.01), toys=200, out=tmp_path)
    assert contents(tmp_path) == before
    fresh = topstat.ensemble(*mixture_and_pool(25.01), toys=200, out=tmp_path, overwrite=True)
    assert fresh.toys.equals(topstat.ensemble(*mixture_and_pool(25.01), toys=200).toys)


def test_a_run_records_what_it_rests_on(command, tmp_path):
    import hashlib

    command("out", "--bounds", "mu=-1,inf", toys=10)
    record = json.loads(Path("out/run.json").read_text())
    digest = hashlib.sha256(Path("model.json").read_bytes()).hexdigest()
    assert (record["settings"]["inputs"], record["settings"]["seed"]) == ([digest], 3)
    assert record["versions"]["numpy"] == np.__version__
    assert topstat.replay("out", 3).minuit.limits["mu"] == (-1, np.inf)


@pytest.mark.parametrize("point", [0, 1, "bkg (held at nominal):up"])
def test_any_toy_replays_as_an_iminuit_fit(command, topstat_command, point, monkeypatch, tmp_path):
    command("out", toys=9000)
    name = "toys" if isinstance(point, int) else "varied_toys"
    chosen = [("point", "=", point), ("toy", "=", 8500)]
    (row,) = pyarrow.parquet.read_table(Path("out", name), filters=chosen).to_pylist()
    monkeypatch.chdir(tmp_path / "out")
    replayed = topstat.replay(".", 8500, point=point)
    minuit = replayed.minuit
    assert replayed.twice_nll == pytest.approx(row["twice_nll"], abs=1e-3)
    assert minuit.values["mu"] == pytest.approx(row["value"], abs=0.03 * minuit.errors["mu"])
    assert f"{row['twice_nll']:.4f}" in topstat_command("replay", ".", 8500, "--point", point).out
    assert "no toy 9000" in topstat_command("replay", ".", 9000).err
    assert "no point '7'" in topstat_command("replay", ".", 1, "--point", 7).err


def test_a_toy_from_a_pool_replays_in_python():
    result = topstat.ensemble(*mixture_and_pool(), toys=3000)
    minuit, row = result.replay(2999), result.toys.to_pylist()[2999]
    assert minuit.values["mass"] == pytest.approx(row["value"], abs=0.03 * row["error"])


def test_shards_of_a_reconstruction_merge(topstat_command):
    files = SAMPLES / "ttbar_12?.parquet"
    topstat_command("reconstruct", files, "--out", "whole.parquet")
    for number in (1, 2):
        topstat_command(
            "reconstruct", files, "--out", f"{number}.parquet", "--shard", f"{number}/2"
        )
    assert topstat_command("merge", "2.parquet", "1.parquet", "--out", "all.parquet").status == 0
    assert Path("all.parquet").read_bytes() == Path("whole.parquet").read_bytes()


class Cluster:
    """A real `dask scheduler` and `dask worker` processes on loopback, in a folder of their own."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address, self.folder, self.processes = f"tcp://127.0.0.1:{port}", folder, []
        self._start("scheduler", "--port", str(port))

    def add_worker(self):
        return self._start("worker", self.address, "--nthreads", "1", "--no-nanny")

    def _start(self, *arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        paths = os.pathsep.join([*filter(None, sys.path)])
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *local],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": paths},
            stderr=subprocess.DEVNULL,
        )
        self.processes.append(process)
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.workers = [cluster.add_worker() for _ in range(2)]
        with distributed.Client(cluster.address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            cluster.client = client
            yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


def test_dask_gives_the_same_toys(command, cluster, fitted):
    assert command("dask", "--scheduler", cluster.address).status == 0
    assert not fitted
    command("here")
    assert_same_run("here", "dask")


def test_a_client_in_python_spreads_toys_from_a_pool(cluster, fitted):
    with topstat.on_cluster(cluster.client):
        there = topstat.ensemble(*mixture_and_pool(), toys=5000)
    assert not fitted
    assert there.toys.equals(topstat.ensemble(*mixture_and_pool(), toys=5000).toys)


def test_dask_gives_the_same_reconstruction(topstat_command, cluster):
    arguments = ("reconstruct", SAMPLES / "ttbar_120.parquet", "--out")
    assert topstat_command(*arguments, "dask.parquet", "--scheduler", cluster.address).status == 0
    topstat_command(*arguments, "here.parquet")
    assert Path("dask.parquet").read_bytes() == Path("here.parquet").read_bytes()


def test_dask_gives_the_same_matrix_elements(cluster, monkeypatch, tmp_path):
    model, grid = changed(points=128), topstat.Grid(topstat.Axis("mtop", 160, 190, 4, 175))
    events = LeptonAndJets.of(draw(model, topstat.Grid(), 50, cut=CUT))
    expected = np.log(model.probabilities(events, grid).values).astype(np.float32)
    # The workers know nothing of this cache, and this process can no longer integrate.
    monkeypatch.setenv("TOPSTAT_CACHE", str(tmp_path))
    monkeypatch.setattr(tables, "_WORK_IN_A_BLOCK", 10 * 4 * 128)
    monkeypatch.setattr("topstat.top.matrix_element.signal.integrate", None)
    with topstat.on_cluster(cluster.client):
        np.testing.assert_array_equal(tables.ProbabilityTable(model, grid)(events), expected)
    lost, *kept = (tmp_path / "results").iterdir()
    assert len(kept) == 4
    np.testing.assert_array_equal(tables.ProbabilityTable(model, grid)(events), expected)
    lost.write_bytes(b"PK")
    with topstat.on_cluster(cluster.client):
        np.testing.assert_array_equal(tables.ProbabilityTable(model, grid)(events), expected)


def test_a_worker_with_other_code_is_refused(command, cluster, monkeypatch):
    monkeypatch.setattr("topstat._support.cluster.source_digest", lambda: "other")
    assert "another version of topstat" in command("out", "--scheduler", cluster.address).err


def test_killing_a_worker_loses_nothing(command, cluster):
    unfinished = []

    def kill_once_toys_are_stored():
        while not list(Path("dask").rglob("0*.parquet")) and not unfinished:
            time.sleep(0.01)
        cluster.workers[0].kill()
        unfinished.append(not list(Path("dask").rglob("summary.json")))

    killer = threading.Thread(target=kill_once_toys_are_stored)
    killer.start()
    outcome = command("dask", "--scheduler", cluster.address, toys=150_000)
    unfinished.append(None)
    killer.join()
    assert (outcome.status, unfinished[0], len(cluster.client.nthreads())) == (0, True, 1)
    command("here", toys=150_000)
    assert_same_run("here", "dask")


def test_a_scheduler_that_does_not_answer_is_named(command, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("topstat._support.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outcome = command("out", "--scheduler", f"127.0.0.1:{closed.getsockname()[1]}")
    assert (outcome.status, "no Dask scheduler answers" in outcome.err) == (2, True)


def test_an_analysis_is_sharded_extended_and_replayed(topstat_command, tmp_path):
    path = write_analysis(
        tmp_path, TEXT.replace("[methods.surface]\nnetworks = 1", "[methods.template]")
    )

    def run(out, *options, toys=5000):
        assert topstat_command("run", path, "--toys", toys, "--out", out, *options).status == 0

    run("whole", toys=300)
    run("whole")
    for number in (1, 2):
        run(f"s{number}", "--shard", f"{number}/2")
    assert not list(Path("s1").rglob("summary.json"))
    assert topstat_command("merge", "s1", "s2").status == 0
    assert_same_run("whole/template", "merged/template")
    replayed = topstat.replay("merged/template", 4321, point="scale:down")
    assert replayed.twice_nll == pytest.approx(replayed.row["twice_nll"], abs=1e-3)


def test_stored_toys_are_not_taken_for_a_rescaled_signal(tmp_path):
    """Such a change leaves every toy's −2 ln L as it was."""
    model, doubled = (topstat.load(one_bin_file(tmp_path / f"{s}.json", s)) for s in (400, 800))
    topstat.ensemble(model, model, toys=100, out=tmp_path / "out")
    with pytest.raises(topstat.InputError, match="has changed"):
        topstat.ensemble(doubled, model, toys=100, out=tmp_path / "out")


def test_overwrite_gives_up_a_changed_models_unfinished_toys(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(topstat.Ensemble, "save", lambda *_: signal_interrupt())
        topstat.ensemble(*mixture_and_pool(), toys=100, out=tmp_path)
    topstat.ensemble(*mixture_and_pool(26), toys=100, out=tmp_path, overwrite=True)
    stored = pyarrow.parquet.read_table(tmp_path / "toys")["value"]
    assert stored.equals(topstat.ensemble(*mixture_and_pool(26), toys=100).toys["value"])


def test_saving_leaves_a_recorded_run_alone(command):
    command("out", toys=100)
    before = contents("out")
    with pytest.raises(topstat.InputError, match="holds a recorded run"):
        topstat.ensemble(topstat.load("model.json"), toys=10).save("out")
    assert contents("out") == before


def test_unfinished_toys_without_a_readable_record_are_kept(command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(topstat.Ensemble, "save", lambda *_: signal_interrupt())
        command("out", toys=100)
    Path("out/.unfinished/run.json").write_text("")
    before = contents("out")
    assert "cannot be read" in command("out", toys=100).err
    assert contents("out") == before

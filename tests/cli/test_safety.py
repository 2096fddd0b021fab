"""No command loses a user's file, and each says truly why it stopped."""

import errno
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import topstat
from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks, spread_blocks
from topstat._support.storage.folders import Output, ResultFolder
from topstat._support.versions import library_versions
from topstat.events import write_parquet
from topstat.samples import SAMPLES

WORKSPACE = Path(__file__).parents[2] / "workspaces" / "cross_section.json"


def folder_for(path, **options):
    output = Output(path, overwrite=True)
    return ResultFolder.choose(output, "", entries=["surface"], settings={}, toys=1, **options)


def test_a_run_never_replaces_its_own_input(topstat_command):
    with folder_for("out").writing() as draft:
        (draft / "surface").mkdir()
        (draft / "surface/model.json").write_bytes(WORKSPACE.read_bytes())
    Path("link.json").symlink_to("out/surface/model.json")
    options = ("--toys", 20, "--out", "out", "--overwrite")
    for model in (["out/surface/model.json"], ["link.json"], [WORKSPACE, "--source", "link.json"]):
        outcome = topstat_command("ensemble", *model, *options)
        assert (outcome.status, "this run's input" in outcome.err) == (2, True)
        assert Path("link.json").read_bytes() == WORKSPACE.read_bytes()
    # A file that the user put there is not the earlier run's, and stays.
    Path("out/mine.json").write_bytes(WORKSPACE.read_bytes())
    assert topstat_command("ensemble", "out/mine.json", *options).status == 0
    assert Path("out/mine.json").exists()


def test_a_merge_never_replaces_a_shard(topstat_command):
    topstat_command("ensemble", WORKSPACE, "--toys", 20, "--shard", "1/1", "--out", "a")
    assert "this run's input" in topstat_command("merge", "a", "--out", "a", "--overwrite").err
    assert topstat_command("merge", "a", "--out", "b").status == 0


def check_replaces_only_its_own(command, out):
    Path(out).write_text("mine")
    outcome = command()
    assert (outcome.status, "--overwrite" in outcome.err) == (2, True)
    assert Path(out).read_text() == "mine"
    assert command("--overwrite").status == 0
    assert command().status == 0


def test_reconstruct_and_merge_replace_only_their_own_files(topstat_command):
    sample = topstat.read(min(SAMPLES.glob("wjets*.parquet"))).take(slice(50))
    write_parquet(sample, "in/a.parquet")
    fit = ("reconstruct", "in", "--shard", "1/1", "--out")
    check_replaces_only_its_own(lambda *o: topstat_command(*fit, "b.parquet", *o), "b.parquet")
    merge = ("merge", "b.parquet", "--out", "c.parquet")
    check_replaces_only_its_own(lambda *o: topstat_command(*merge, *o), "c.parquet")
    write_parquet(sample, "d.parquet")
    assert "did not write it" in topstat_command(*fit, "d.parquet").err
    for out in ("in/a.parquet", "in/new.parquet"):
        assert "is the input" in topstat_command(*fit, out, "--overwrite").err


def test_simulate_replaces_only_its_own_files(topstat_command):
    pytest.importorskip("pythia8mc")
    make = ("simulate", "ttbar", "--mass", 175, "--collisions", 40, "--out")
    check_replaces_only_its_own(lambda *o: topstat_command(*make, "a.parquet", *o), "a.parquet")
    pq.write_table(pq.read_table("a.parquet").slice(1), "skim.parquet")
    assert "did not write it" in topstat_command(*make, "skim.parquet").err
    outcome = topstat_command("simulate", "a.parquet", "--out", "a.parquet", "--overwrite")
    assert "is the input" in outcome.err


@pytest.mark.parametrize("name", ["a.png", "a.pdf", "a.svg"])
def test_a_plot_replaces_only_a_plot(topstat_command, name):
    plot = ("pulls", WORKSPACE, "--plot", name)
    check_replaces_only_its_own(lambda *options: topstat_command(*plot, *options), name)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["--help"], ["init"]])
def test_a_full_disk_on_standard_output(tmp_path, arguments):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "topstat", *arguments]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr == "topstat: standard output cannot be written: No space left on device\n"


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(tmp_path, monkeypatch, caplog, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    with folder_for(tmp_path / "out").writing() as draft:
        (draft / "result").write_text("1")
    assert (tmp_path / "out/result").read_text() == "1"
    assert "has no locks (flock)" in caplog.text


def test_a_worker_with_other_libraries_is_refused(monkeypatch):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, topstat.on_cluster(cluster):
        assert list(spread_blocks(pow, 2, [3])) == [8]
        monkeypatch.setitem(library_versions(), "scipy", "0.1")
        with pytest.raises(InputError, match=r"worker has scipy [\d.]+.*, not 0.1"):
            list(spread_blocks(pow, 2, [3]))


def test_an_interrupt_does_not_wait_for_a_busy_thread():
    released, finished = threading.Event(), []

    def busy(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        finished.append(released.wait(30))

    with pytest.raises(KeyboardInterrupt):
        map_blocks(busy, [0], workers=1)
    assert not finished
    released.set()


def test_an_interrupt_ends_a_command_that_python_cannot_stop():
    program = (
        "import hashlib, os, signal, threading\n"
        "from topstat.cli.interrupts import end_on_interrupt\n"
        "end_on_interrupt()\n"
        "threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()\n"
        # One call into C that would take many minutes, as a call into LLVM can.
        "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)\n"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 130

"""Peak memory and time of `topstat reconstruct`, at two sizes of a tiled bundled sample.

python benchmarks/reconstruction.py [SMALL LARGE]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from topstat.samples.folder import SAMPLES

SIZES = (1_000_000, 5_000_000)
TARGET = "five million events in under 2,000 MB, in a time that is linear in the events"


def write_tiled(path, events):
    """In pyarrow's default row groups of a million events, as users' files are."""
    sample = pyarrow.parquet.read_table(SAMPLES / "ttbar_175.parquet").drop_columns("event_id")
    tiled = pa.concat_tables([sample] * -(-events // len(sample))).slice(0, events)
    pyarrow.parquet.write_table(tiled, path)


def measure(folder, events):
    """The command's CPU seconds, elapsed seconds and peak megabytes."""
    source, out = folder / "in.parquet", folder / "out.parquet"
    # In a process of its own, because a child's peak starts from its parent's memory.
    subprocess.run([sys.executable, __file__, "--write", source, str(events)], check=True)
    command = [sys.executable, "-m", "topstat", "reconstruct", source, "--out", out]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"topstat reconstruct failed on {events:,} events")
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1024


def main(sizes):
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), 100)
        start_up = measure(Path(folder), 100)[0]
        print(f"target: {TARGET}\nstart-up, left out of µs an event: {start_up:.1f} CPU s")
        print(f"{'events':>10} {'CPU s':>7} {'elapsed s':>10} {'µs an event':>12} {'peak MB':>8}")
        for events in sizes:
            cpu, elapsed, peak = measure(Path(folder), events)
            each = 1e6 * (cpu - start_up) / events
            print(f"{events:10,} {cpu:7.1f} {elapsed:10.1f} {each:12.1f} {peak:8.0f}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_tiled(sys.argv[2], int(sys.argv[3]))
    else:
        main([int(size) for size in sys.argv[1:]] or SIZES)

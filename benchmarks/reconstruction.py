"""Peak memory and time of `topstat reconstruct`, at two sizes of a tiled bundled sample.

python benchmarks/reconstruction.py [SMALL LARGE]
"""

import sys
import tempfile
from pathlib import Path

from features_inputs import write_tiled
from measuring import of_command

SIZES = (1_000_000, 5_000_000)
TARGET = "five million events in under 2,000 MB, in a time that is linear in the events"


def measure(events):
    with tempfile.TemporaryDirectory() as folder:
        write_tiled(Path(folder, "in.parquet"), events)
        return of_command("reconstruct in.parquet --out out.parquet", folder)


def main(sizes):
    measure(100)
    start_up = measure(100).cpu
    print(f"target: {TARGET}\nstart-up, left out of µs an event: {start_up:.1f} CPU s")
    print(f"{'events':>10} {'CPU s':>7} {'elapsed s':>10} {'µs an event':>12} {'peak MB':>8}")
    for events in sizes:
        cost = measure(events)
        each = 1e6 * (cost.cpu - start_up) / events
        print(f"{events:10,} {cost.cpu:7.1f} {cost.clock:10.1f} {each:12.1f} {cost.megabytes:8.0f}")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or SIZES)

"""Long runs: the memory of ten million toys, and Dask beside this machine's own cores.

python benchmarks/campaigns.py [memory] [dask]

Both write their toys to a folder, and count the summary. Dask's two workers share the two cores
with the scheduler and the client, whose time is what limits a larger cluster.
"""

import sys
import tempfile
import time

from measuring import of_command

import topstat
from workspaces import PUBLIC_DATA

WORKSPACES = PUBLIC_DATA / "workspaces"
TOYS_IN_A_BLOCK = 256


def memory():
    for toys in (10**3, 10**6, 10**7):
        with tempfile.TemporaryDirectory() as out:
            model = WORKSPACES / "pyhf_2bin_1channel.json"
            cost = of_command(["ensemble", model, "--toys", toys, "--out", out])
        print(f"{toys:>10,} toys of two bins: {cost.clock:5.1f} s, {cost.megabytes / 1e3:.2f} GB")


def rate(model, toys):
    """Toys a second, and this process's own seconds for each block."""
    with tempfile.TemporaryDirectory() as out:
        wall, own = time.perf_counter(), time.process_time()
        topstat.ensemble(model, toys=toys, workers=2, out=out)
        wall, own = time.perf_counter() - wall, time.process_time() - own
    return toys / wall, own / toys * TOYS_IN_A_BLOCK


def dask(toys=150_000):
    from distributed import LocalCluster

    model = topstat.load(WORKSPACES / "atlas_ttbar_ljets_xsec.json")
    rate(model, 1000)
    local, work = rate(model, toys)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, topstat.on_cluster(cluster):
        rate(model, 3000)
        spread, serial = rate(model, toys)
    print(
        f"two threads: {local:,.0f} toys/s; two Dask workers: {spread:,.0f}, {spread / local:.0%}"
    )
    print(
        f"a block of {TOYS_IN_A_BLOCK} toys: {1e3 * work:.1f} ms in all, and {1e3 * serial:.1f} ms "
        f"in the scheduler and the client, which can so feed {work / serial:.0f} cores"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("memory", "dask"):
        {"memory": memory, "dask": dask}[name]()

"""Toys of public workspaces on one core, against pyhf with Minuit, jax.vmap and RooFit.

python benchmarks/workspaces.py [WORKSPACE.json ...] [--peers pyhf,jax,vmap,roofit]

topstat's time is that of a whole `ensemble` call: generating toys, fitting them, Hessian errors
for every parameter, the profile's rise at the true POI, profile intervals near a bound, and the
summary. The peers are timed on their fits alone. Loading and compiling count for nobody.
jax comes with the `benchmark` extra, and ROOT is found on PATH.
"""

import argparse
import os
import time
from pathlib import Path

from workspaces_pyhf import Rate, minuit_rate, vmap_rate
from workspaces_roofit import roofit_rate

import topstat

PUBLIC_DATA = Path(os.environ.get("TOPSTAT_PUBLIC_DATA", "../shared/data"))
TARGET_RATIOS = {
    "pyhf_2bin_1channel": 2,
    "agc_cms_opendata_ttbar": 100,
    "atlas_sbottom_with_signal": 100,
    "atlas_ttbar_ljets_xsec": 100,
    "agc_cms_opendata_ttbar_ml": 100,
    "atlas_ttz_3l": 100,
}
PEERS = {
    "pyhf": lambda workspace: minuit_rate(workspace, "numpy"),
    "jax": lambda workspace: minuit_rate(workspace, "jax"),
    "vmap": vmap_rate,
    "roofit": roofit_rate,
}
SECONDS = 2.0


def ensemble_rate(model, toys, workers, clock):
    start = clock()
    result = topstat.ensemble(model, toys=toys, workers=workers)
    return toys / (clock() - start), result.column("valid").mean()


def topstat_rates(workspace):
    """Toys a second on one core, and how many times faster two cores are by the wall clock."""
    model = workspace.model()
    topstat.ensemble(model, toys=100, workers=1)
    toys = 500
    for seconds in (SECONDS / 4, SECONDS):
        toys = int(seconds * ensemble_rate(model, toys, 1, time.process_time)[0])
    rate, valid = ensemble_rate(model, toys, 1, time.process_time)
    one, two = (ensemble_rate(model, toys, n, time.perf_counter)[0] for n in (1, 2))
    return Rate(rate, f"{toys:,} toys, {valid:.2%} valid"), two / one


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    public = [PUBLIC_DATA / "workspaces" / f"{name}.json" for name in TARGET_RATIOS]
    parser.add_argument("files", nargs="*", type=Path, default=public)
    parser.add_argument("--peers", default=",".join(PEERS), help="those to run")
    options = parser.parse_args()
    workspaces = {path.stem: topstat.Workspace.load(path) for path in options.files}
    ours = {name: topstat_rates(workspace) for name, workspace in workspaces.items()}
    if hasattr(os, "sched_setaffinity"):
        # jax would otherwise start a thread on every core.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    for name, workspace in workspaces.items():
        rate, two_cores = ours[name]
        print(f"\n{name}: toys a second\n  {'topstat':8}{rate}")
        fastest = 0.0
        for peer in filter(None, options.peers.split(",")):
            theirs = PEERS[peer](workspace)
            fastest = max(fastest, theirs.per_second)
            print(f"  {peer:8}{theirs}", flush=True)
        if fastest:
            target = f" (target {TARGET_RATIOS[name]}×)" if name in TARGET_RATIOS else ""
            print(f"  {rate.per_second / fastest:.1f}× the fastest peer{target}")
        print(f"  two cores give {two_cores:.2f}× one (target 1.8×)", flush=True)


if __name__ == "__main__":
    main()

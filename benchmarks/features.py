"""Every feature's time and memory, from Python and the command line, beside a peer.

python benchmarks/features.py [GROUP[/JOB] ...] [--no-commands] [--no-peers]

Calls are in CPU seconds, once kernels are loaded, with the memory that they add. Commands are in
seconds on the clock, from start-up to exit, with their peak memory. A peer is stopped after ten
seconds, which makes its ratio a lower limit. The group `bundled` runs whole commands on the
bundled and public files, and `bundled/first` compiles everything afresh.
"""

import argparse
import inspect
import logging
import os
import string
import tempfile
import warnings
from functools import partial
from pathlib import Path

from features_inputs import LARGE, SMALL, Inputs
from features_jobs import GROUPS
from iminuit import Minuit
from measuring import of_call, of_command
from threadpoolctl import threadpool_limits

from topstat._support.storage.cache import caching
from workspaces import PUBLIC_DATA

PEER_SECONDS, SHORT_SECONDS = 10, 0.5
ATLAS = PUBLIC_DATA.resolve() / "workspaces" / "atlas_ttbar_ljets_xsec.json"
BUNDLED = {
    "help": ["--help"],
    "fit": [f"fit {ATLAS}"] * 2 if ATLAS.exists() else [],
    "demo": ["demo --out first", "demo --out second"],
    "discriminant": ["demo --methods discriminant --toys 2000 --out discriminant"],
    "full-event": ["demo --methods full-event --toys 2000 --out full-event"],
    "matrix-element": [f"demo --methods matrix-element --out me-{n}" for n in ("first", "second")],
}


def bound(function, inputs):
    """The function with its arguments, which are made before any clock starts."""
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    return partial(function, *(getattr(inputs, name) for name in names))


def quickest(function, inputs, most_seconds=0):
    """A short call is made three times, since one timing of it is mostly noise."""
    costs = [of_call(bound(function, inputs), most_seconds)]
    if costs[0].cpu < SHORT_SECONDS:
        costs += [of_call(bound(function, inputs), most_seconds) for _ in range(2)]
    return min(costs, key=lambda cost: cost.cpu)


def row(job, inputs, options):
    call = peer = command = ""
    if job.call:
        if inputs.size is SMALL:
            bound(job.call, inputs)()
        ours = quickest(job.call, inputs)
        call = f"{ours.cpu:8.4f} {ours.megabytes:6.0f}"
    if job.peer and not options.no_peers:
        name, function = job.peer
        theirs = quickest(function, inputs, PEER_SECONDS)
        # Minuit's verbosity is global, and cabinetry raises it.
        Minuit(lambda x: x, 0).print_level = 0
        ratio = theirs.cpu / job.share(inputs) / ours.cpu
        peer = f"{name:10}{' ' if theirs.finished else '>'}{ratio:,.{int(ratio < 10)}f}×"
    if job.command and not options.no_commands:
        fields = {field for _, field, _, _ in string.Formatter().parse(job.command) if field}
        line = job.command.format(**{field: getattr(inputs, field) for field in fields})
        cost = of_command(line, inputs.folder)
        command = f"{cost.clock:7.1f} {cost.cpu:6.1f} {cost.megabytes:6.0f}"
    return f"{job.name:20}{inputs.size.name:6}{call:15}  {peer:20}{command}"


def bundled(folder, wanted):
    print(f"\n{'bundled':70}  clock    CPU     MB")
    for name, lines in BUNDLED.items():
        for line in lines if wanted("bundled", name) else []:
            show(line, of_command(line, folder))
    if wanted("bundled", "first"):
        os.environ |= {
            name: tempfile.mkdtemp(dir=folder) for name in ("NUMBA_CACHE_DIR", "TOPSTAT_CACHE")
        }
        for line in [*BUNDLED["fit"][:1], "demo --out cold"]:
            show(f"first {line}", of_command(line, folder))


def show(line, cost):
    line = line.replace(str(ATLAS.parent) + os.sep, "")
    print(f"{line:70}{cost.clock:7.2f}{cost.cpu:7.1f}{cost.megabytes:7.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help=f"of {', '.join(GROUPS)} and bundled")
    parser.add_argument("--no-commands", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()

    def wanted(group, name):
        return not options.only or bool({group, f"{group}/{name}"} & set(options.only))

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1), caching(False):
        os.environ["TOPSTAT_CACHE"] = str(Path(folder, "cache"))
        sizes = [Inputs(size, tempfile.mkdtemp(dir=folder)) for size in (SMALL, LARGE)]
        for group, jobs in GROUPS.items():
            if jobs := [job for job in jobs if wanted(group, job.name)]:
                print(f"\n{group:26}  call/s     MB  {'over a peer':20}  clock    CPU     MB")
            for job in jobs:
                for inputs in sizes:
                    print(row(job, inputs, options), flush=True)
        if not options.no_commands and (
            not options.only or any("bundled" in o for o in options.only)
        ):
            bundled(folder, wanted)


if __name__ == "__main__":
    main()

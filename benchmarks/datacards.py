"""Toys and intervals of public datacards on one core, against Combine's recorded times.

python benchmarks/datacards.py [--failures]

Combine was timed on another machine, where topstat 0.1.0 ran 1,390 toys a second of the ATLAS tt̄
workspace. This takes 0.1.0 from git and times it here, in turn with each card, and scales
Combine's times by that ratio. topstat's toys are a whole `ensemble` call, with the fit at the true
value that Combine does not make. --failures counts the failed fits in 10,000 toys of every card.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from measuring import of_command

import topstat

PUBLIC_DATA = Path(os.environ.get("TOPSTAT_PUBLIC_DATA", "../shared/data")).resolve()
CARDS = PUBLIC_DATA / "datacards"
RELEASE, RELEASE_RATE = "1725621", 1390
ROUNDS, SECONDS = 3, 1.5
YARDSTICK = """
import sys, time, topstat
model = topstat.load(sys.argv[1])
topstat.ensemble(model, toys=100, workers=1)
for _ in sys.stdin:
    start = time.process_time()
    topstat.ensemble(model, toys=5000, workers=1)
    print(5000 / (time.process_time() - start), flush=True)
"""


def references():
    found = json.loads((CARDS / "reference.json").read_text())
    return {name: each for name, each in found.items() if "parametric" not in name and "/" in name}


def load(name):
    settings = references()[name]
    return topstat.load(CARDS / name, mass=settings["mass"], bounds={"r": settings["r_range"]})


def toy_rate(model, toys):
    start = time.process_time()
    topstat.ensemble(model, toys=toys, workers=1)
    return toys / (time.process_time() - start)


def compare(name, combine, machine_speed):
    model, settings = load(name), references()[name]
    toy_rate(model, 100)
    toys = int(SECONDS * toy_rate(model, 2000))
    command = ["fit", CARDS / name, "--mass", settings["mass"]]
    command += ["--bounds", "r={},{}".format(*settings["r_range"])]
    rounds = [
        (machine_speed(), toy_rate(model, toys), of_command(command).cpu) for _ in range(ROUNDS)
    ]
    speed, rate, seconds = map(median, zip(*rounds, strict=True))
    their_rate = speed * combine["toys"]["with_hesse"]["toys_per_cpu_s"]
    their_seconds = combine["card_to_interval"]["minos"]["total_cpu_s"] / speed
    print(
        f"{name}, on a machine {speed:.2f} times as fast as Combine's\n"
        f"  {rate:,.0f} toys a second: {rate / their_rate:.0f}× Combine\n"
        f"  {seconds:.2f} s to an interval: {seconds / their_seconds:.2f} of Combine's",
        flush=True,
    )


def speeds():
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        command = [sys.executable, "-c", YARDSTICK]
        command.append(PUBLIC_DATA / "workspaces" / "atlas_ttbar_ljets_xsec.json")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | {"PYTHONPATH": f"{folder}/src"}
        with subprocess.Popen(command, env=environment, **pipes) as release:

            def machine_speed():
                print(file=release.stdin, flush=True)
                return float(release.stdout.readline()) / RELEASE_RATE

            for name, combine in json.loads((CARDS / "speed.json").read_text()).items():
                if "/" in name:
                    compare(name, combine, machine_speed)


def failures():
    for name in references():
        model, start = load(name), time.process_time()
        valid = topstat.ensemble(model, toys=10_000).column("valid")
        rate = len(valid) / (time.process_time() - start)
        print(f"{name:52} {(~valid).sum():3} failed, {rate:9,.0f} toys a second", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--failures", action="store_true")
    failures() if parser.parse_args().failures else speeds()

"""A user's flat tables with known truth: x peaks at the parameter `mw`."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import uproot

TEXT = """
title = "A <b>W</b> mass, $5"
[parameter]
name = "mw"
reference = 80
unit = "GeV"

[samples.signal]
role = "signal"
files = { 74 = "s74.csv", 77 = "s77.csv", 80 = "s80.csv", 83 = "s83.csv", 86 = "s86.csv" }

[samples.noise]
role = "background"
files = "noise.root:events"

[define]
x = "raw / 1000"

[selection]
cuts = ["quality > 0.2"]

[subsamples.all]
events = 100
background_fraction = [0.3, 0.05]

[observables]
x = { range = [40, 130] }

[methods.surface]
networks = 1

[ensemble]
toys = 1000

[systematics.scale]
up = { replace = { raw = "raw * 1.01" } }
down = { replace = { raw = "raw * 0.99" } }

[systematics.tilt]
samples = "signal"
up = { weight = "exp(0.01 * (x - 80))" }
rate = false

[systematics.other]
up = { files = "other.csv" }

[data]
files = "data.csv"
"""
WIDTH = 8.0


def write_analysis(folder, text=TEXT):
    rng = np.random.default_rng(1)

    def columns(x):
        return {"raw": 1000 * x, "quality": rng.uniform(size=len(x))}

    def write(name, table):
        pyarrow.csv.write_csv(pa.table(table), folder / name)

    for mass in (74, 77, 80, 83, 86):
        write(f"s{mass}.csv", columns(rng.normal(mass, WIDTH, 20_000)))
    other = columns(rng.normal(81.5, WIDTH, 10_000))
    write("other.csv", {**other, "event_id": 10**6 + np.arange(10_000)})
    with uproot.recreate(folder / "noise.root") as file:
        file["events"] = columns(rng.uniform(30, 140, 20_000))
    write("data.csv", columns(np.append(rng.normal(81, WIDTH, 88), rng.uniform(30, 140, 46))))
    (folder / "analysis.toml").write_text(text)
    return folder / "analysis.toml"

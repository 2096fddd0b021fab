"""What the jobs of `features.py` take, in a small and a large size. Each is made on first use."""

import json
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pyhf
import uproot
from generated_workspace import generated_spec
from measuring import of_command

import topstat
from topstat.events import passes, write_parquet
from topstat.samples import SAMPLES

MASSES = (74, 77, 80, 83, 86)
RANGES = {"x": (40, 130), "y": (0, 400)}
VARIABLES = [f"v{i}" for i in range(6)]
JET_CUT = "met > 20 and count(jet_pt > 15 and abs(jet_eta) < 2) >= 4"
ANALYSIS = """
[parameter]
name = "mw"
reference = 80
[samples]
signal = {{ role = "signal", files = "signal.parquet" }}
background = {{ role = "background", files = "background.parquet" }}
[subsamples.all]
events = {events}
background_fraction = [0.3, 0.05]
[observables]
x = {{ range = [40, 130] }}
y = {{ range = [0, 400] }}
[systematics.scale]
up = {{ replace = {{ x = "x * 1.01" }} }}
down = {{ replace = {{ x = "x * 0.99" }} }}
"""


@dataclass(frozen=True)
class Size:
    name: str
    workspace: tuple[int, int, int]  # channels, bins in each, systematics
    toys: int
    simulated: int  # rows of each flat table
    observed: int  # events in a dataset
    collisions: int  # lepton + jets events


SMALL = Size("small", (2, 5, 8), toys=1000, simulated=20_000, observed=100, collisions=2000)
LARGE = Size("large", (6, 25, 80), toys=5000, simulated=500_000, observed=3000, collisions=300_000)


def write_tiled(path, events):
    """In pyarrow's default row groups of a million events, as users' files are."""
    sample = pyarrow.parquet.read_table(SAMPLES / "ttbar_175.parquet").drop_columns("event_id")
    tiled = pa.concat_tables([sample] * -(-events // len(sample))).slice(0, events)
    pyarrow.parquet.write_table(tiled, path)


def flat_table(rng, rows, masses=None):
    """x peaks at the mass, and y follows it loosely. With no masses, it is background."""
    if masses is None:
        columns = {"x": 30 + rng.exponential(60, rows), "y": rng.gamma(3, 35, rows)}
    else:
        mass = rng.choice(masses, rows).astype(float)
        x = mass * np.exp(rng.normal(0, 0.1, rows))
        columns = {"mw": mass, "x": x, "y": rng.gamma(8, (mass + x) / 10)}
    shift, width = (0, 1.3) if masses is None else (0.4, 1)
    return topstat.read(columns | {name: rng.normal(shift, width, rows) for name in VARIABLES})


class Inputs:
    """A job names the attributes that it needs. Plain properties are made afresh for each job."""

    def __init__(self, size, folder):
        self.size, self.folder, self.toys = size, Path(folder), size.toys

    def _rng(self, stream):
        return np.random.default_rng([self.size.simulated, stream])

    def _written(self, name, events):
        write_parquet(events, self.folder / name)
        return self.folder / name

    @property
    def out(self):
        return Path(tempfile.mkdtemp(dir=self.folder), "out")

    @cached_property
    def workspace(self):
        channels, bins, _ = self.size.workspace
        spec = generated_spec(*self.size.workspace, self._rng(0), (channels * bins) ** -0.3)
        (self.folder / "workspace.json").write_text(json.dumps(spec))
        return self.folder / "workspace.json"

    @property
    def model(self):
        return topstat.load(self.workspace)

    @cached_property
    def pdf(self):
        return pyhf.Workspace(json.loads(self.workspace.read_text())).model()

    @cached_property
    def counts(self):
        return self.model.observed()[0].tolist()

    @cached_property
    def results(self):
        of_command(["ensemble", self.workspace, "--toys", self.toys, "--out", out := self.out])
        return out

    @cached_property
    def shards(self):
        for shard in (1, 2):
            options = f"--toys {self.toys} --shard {shard}/2 --out shard-{shard}"
            of_command(f"ensemble {self.workspace} {options}", self.folder)
        return "shard-1 shard-2"

    @cached_property
    def signal(self):
        return flat_table(self._rng(1), self.size.simulated, MASSES)

    @cached_property
    def background(self):
        return flat_table(self._rng(2), self.size.simulated // 2)

    @cached_property
    def test_signal(self):
        return flat_table(self._rng(3), self.size.simulated, MASSES[1:-1])

    @cached_property
    def data(self):
        rng, events = self._rng(4), self.size.observed
        parts = [flat_table(rng, 7 * events // 10, [80]), flat_table(rng, 3 * events // 10)]
        return topstat.Events.concatenate(parts)

    @cached_property
    def data_file(self):
        return self._written("data.parquet", self.data)

    @cached_property
    def signal_file(self):
        return self._written("signal.parquet", self.signal)

    @cached_property
    def test_file(self):
        return self._written("test.parquet", self.test_signal)

    @cached_property
    def csv_file(self):
        pyarrow.csv.write_csv(pyarrow.parquet.read_table(self.signal_file), self.folder / "s.csv")
        return self.folder / "s.csv"

    @cached_property
    def analysis(self):
        assert self.signal_file.exists()
        self._written("background.parquet", self.background)
        (self.folder / "analysis.toml").write_text(ANALYSIS.format(events=self.size.observed))
        return self.folder / "analysis.toml"

    @cached_property
    def surface(self):
        return topstat.NeuralSurface(list(RANGES), ranges=RANGES).fit(self.signal, parameter="mw")

    @cached_property
    def mixture(self):
        background = topstat.NeuralSurface(list(RANGES), ranges=RANGES).fit(self.background)
        options = {"background_fraction": (0.3, 0.05), "events": self.size.observed}
        return topstat.Mixture(self.surface, background, **options)

    @cached_property
    def mixture_file(self):
        self.mixture.save(self.folder / "model.json")
        return self.folder / "model.json"

    @cached_property
    def classes(self):
        """Signal and background for classifiers, a tenth as large, since each epoch reads all."""
        rows = slice(max(self.size.simulated // 10, 5000))
        return self.signal.take(rows), self.background.take(rows)

    @cached_property
    def classifier(self):
        return topstat.train_classifier(self.classes[0], {"b": self.classes[1]}, VARIABLES)

    @cached_property
    def jets_file(self):
        write_tiled(self.folder / "jets.parquet", self.size.collisions)
        return self.folder / "jets.parquet"

    @cached_property
    def root_file(self):
        table = ak.from_parquet(self.jets_file)
        branches = {name: ak.drop_none(table[name]) for name in table.fields}
        with uproot.recreate(self.folder / "jets.root") as file:
            file.mktree("events", {name: ak.type(each).content for name, each in branches.items()})
            for start in range(0, len(table), 50_000):
                file["events"].extend({n: b[start : start + 50_000] for n, b in branches.items()})
        return f"{self.folder / 'jets.root'}:events"

    @cached_property
    def jets(self):
        return topstat.read(self.jets_file, layout="topstat")

    @cached_property
    def selected(self):
        return self.jets.take(passes(JET_CUT, self.jets))

    @cached_property
    def matrix_element(self):
        transfer = topstat.TransferFunctions.fit(self.selected)
        return topstat.MatrixElement(transfer=transfer, points=4096)

    @cached_property
    def few_selected(self):
        return self.selected.take(slice(self.size.observed // 10))

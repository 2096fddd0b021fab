"""Write a small file of each kind that topstat reads back.

In tests/: python -m stored.make_files NEW_FOLDER

Run it once for each new format, and keep the kinds of file that have that format. The folders of
earlier formats never change.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import formula_model
import numpy as np
import two_strengths
from generated_cards import RandomCard
from stored import classifier_files, matrix_element_files
from stored.readings import reading_of

import topstat
from topstat._support.storage.files import read_json, write_json
from topstat._support.storage.folders import Output
from topstat._support.storage.shards import Shard
from topstat.analysis.model_ensemble import ModelTest
from topstat.events.writing import write_parquet
from topstat.loading import ModelFile
from topstat.samples import SAMPLES
from topstat.top.methods.gluon.fraction import GluonBlend
from topstat.top.reconstruction.files import reconstruct_files

ANALYSIS = """
parameter = { name = "mw", reference = 80 }
samples.signal = { role = "signal", files = "signal.parquet" }
samples.noise = { role = "background", files = "noise.parquet" }
subsamples.all = { cut = "quality > 0.1", events = 100, background_fraction = [0.3, 0.05] }
define = { x = "raw / 1000" }
observables.x = { range = [40, 130] }
ensemble = { toys = 100, points = [76, 80, 84] }
data.pseudo = 80
"""
METHODS = """
methods.template = { observables = ["x"] }
methods.gauss-gamma = { observables = ["x"] }
methods.surface = { networks = 1, nodes = 7 }
methods.multiclass = { observables = ["x"], hidden = [3], nodes = 7 }
methods.full-event = { observables = ["x"], hidden = [6], networks = 2, nodes = 7 }
methods.discriminant = { observables = ["x"], variables = ["shape"], slices = 2 }
"""
IN_SITU = """
methods.surface = { networks = 1, nodes = 7 }
systematics.scale = { up.replace = { raw = "1.03 * raw" }, down.replace = { raw = "0.97 * raw" } }
in_situ.systematic = "scale"
methods.full-event = { observables = ["x"], hidden = [6], networks = 2, nodes = 7 }
systematics.wider = { up.replace = { raw = "1.3 * raw - 24000" }, treatment = "profiled" }
"""


def table(rng, x, shape, **more):
    shapes, quality = rng.normal(shape, 1, len(x)), rng.uniform(size=len(x))
    return topstat.Events({"raw": 1000 * x, "shape": shapes, "quality": quality, **more})


def write_runs(out):
    """An ensemble's folder, and a shard's."""
    test = ModelTest(
        model=ModelFile(path="workspace.json"), toys=20, seed=1, shift=["all_background"]
    )
    with contextlib.chdir(out):
        test.run(Output("ensemble"))
        test.run(Output("shard", shard=Shard(1, 2)))
    strip(out / "ensemble", out / "shard")


def write_two_pois(out):
    """A folder with a workspace, an ensemble of its two POIs, and a shard of that."""
    out.mkdir()
    two_strengths.write(out / "workspace.json", two_strengths.full_spec())
    model = ModelFile(path="workspace.json", poi=two_strengths.POIS)
    test = ModelTest(model=model, toys=20, seed=1, shift=["tilt"])
    shards = {"ensemble": None, "shard": Shard(1, 2)}
    with contextlib.chdir(out):
        for name, shard in shards.items():
            test.run(Output(name, shard=shard))
    strip(*(out / name for name in shards))


def write_morph(path):
    """A horizontal morph in two histograms of the same events, with a systematic that moves."""
    rng, edges = np.random.default_rng(2), np.linspace(50, 110, 9)

    def events(mass, size=4000):
        x = rng.normal(mass, 8, size)
        return {"x": x, "y": x + rng.normal(0, 6, size)}

    def filled(table, shift=0.0):
        return {n: topstat.Histogram.fill({n: table[n] + shift}, {n: edges}) for n in table}

    generated = {mass: events(mass) for mass in (76, 80, 84)}
    morph = topstat.Morph("mw", 80, {mass: filled(each) for mass, each in generated.items()})
    sides = ({"signal": filled(generated[80], shift)} for shift in (1, -1))
    topstat.build_model(
        {"signal": topstat.Sample(morph, "norm")},
        filled(events(81)),
        [topstat.Uncertainty("scale", *sides)],
        same_events=topstat.SameEvents(["x", "y"], {"signal": generated[80]}),
    ).save(path)


def write_card_model(path, work):
    """A datacard's model, with each kind of parameter that only cards have."""
    card = RandomCard(3).write(work)
    lines = ["side gmM - - 0.3 - - 0.3", "flat lnU - 1.1 - - 1.1 -", "theory group = jes norm"]
    card.write_text("\n".join([card.read_text(), *lines]))
    topstat.load(card).save(path)


def strip(*folders):
    """Leave runs without their pictures, lock and working directory."""
    for folder in folders:
        record = read_json(folder / "run.json")
        for name in [".lock", *(n for n in record["files"] if n.startswith(("plots", "report")))]:
            (folder / name).unlink()
        record["files"] = [name for name in record["files"] if (folder / name).exists()]
        record["job"]["directory"] = "."
        write_json(folder / "run.json", record)
        if (folder / "plots").exists():
            (folder / "plots").rmdir()


def main(out, work):
    rng, masses = np.random.default_rng(1), np.repeat([72.0, 76, 80, 84, 88], 4000)
    write_parquet(table(rng, rng.normal(masses, 8), 0.3, mw=masses), work / "signal.parquet")
    write_parquet(table(rng, rng.uniform(35, 135, 8000), -0.3), work / "noise.parquet")
    x = np.append(rng.normal(81, 8, 77), rng.uniform(40, 130, 33))
    write_parquet(table(rng, x, 0.1, gluon_output=rng.beta(2, 2, len(x))), out / "data.parquet")

    for name, text in {"methods": METHODS, "in-situ": IN_SITU}.items():
        (work / f"{name}.toml").write_text(ANALYSIS + text)
        topstat.run(work / f"{name}.toml", out=work / name)
    models = {path.parent.name: path for path in work.glob("methods/*/model.json")}
    del models["template"]
    models["in-situ"] = work / "in-situ/surface/model.json"
    models["profiled"] = work / "in-situ/full-event/model.json"
    for name, path in models.items():
        write_json(out / f"{name}.json.gz", read_json(path), indent=None)
    for name in ("workspace.json", "workspace.bins.json"):
        shutil.copy(work / "methods/template" / name, out)

    outputs = [{"gluon_output": rng.beta(*shape, 2000)} for shape in ((3, 2), (2, 3))]
    surfaces = [
        topstat.NeuralSurface("gluon_output", ranges={"gluon_output": (0, 1)}, networks=1).fit(each)
        for each in outputs
    ]
    topstat.Mixture(GluonBlend(*surfaces), events=100).save(out / "gluon.json.gz")

    classifier_files.write(out / "classifiers")

    report = read_json(work / "in-situ/report.json")
    for section in report["sections"]:
        section["items"] = [item for item in section["items"] if "file" not in item]
    write_json(out / "report.json", report, indent=None)

    sample = topstat.read(SAMPLES / "ttbar_175.parquet")
    for number in (1, 2):
        write_parquet(sample.take(slice(number, 12, 2)), work / f"events-{number}.parquet")
    reconstruct_files(work / "events-*", out / "reconstructed.parquet")
    for number in (1, 2):
        part = out / f"reconstructed-{number}-of-2.parquet"
        reconstruct_files(work / "events-*", part, shard=Shard(number, 2))

    formula_model.build(formula_model.counts(1)).save(out / "binned.json.gz")
    write_morph(out / "morph.json.gz")
    write_card_model(out / "datacard.json.gz", work)
    write_runs(out)
    write_two_pois(out / "two-pois")
    matrix_element_files.write(out / "matrix-element", work)
    readings = {
        path.name: reading_of(path, Path(tempfile.mkdtemp(dir=work)))
        for path in sorted(out.iterdir())
    }
    (out / "readings.json").write_text(json.dumps(readings, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(sys.argv[1]).mkdir()
        main(Path(sys.argv[1]), Path(scratch))

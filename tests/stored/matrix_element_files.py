"""The matrix element's stored files, which need events with leptons and jets of their own."""

import numpy as np

import topstat
from topstat import Axis, Grid
from topstat._support.storage.files import read_json, write_json
from topstat.events.expressions import passes
from topstat.events.writing import write_parquet
from topstat.samples import SAMPLES

MODELS = ("method.json.gz", "experiment.json.gz", "three-axes.json.gz")
CUT = "lepton_pt > 20 and met > 20 and count(jet_pt > 15 and abs(jet_eta) < 2) >= 4"
ANALYSIS = f"""
parameter = {{ name = "mtop", reference = 175 }}
samples.ttbar = {{ role = "signal", files = "ttbar_*.parquet", layout = "topstat" }}
samples.wjets = {{ role = "background", files = "wjets.parquet", layout = "topstat" }}
selection.cuts = ["{CUT}"]
reconstruction.cut = "chi2 < 10"
subsamples.all = {{ events = 20, background_fraction = [0.2, 0.1] }}
observables.mrec = {{ range = [80, 380] }}
ensemble = {{ toys = 20, points = [175] }}
data.pseudo = 175
methods.matrix-element = {{ beams = "ppbar", energy = 1800, points = 256, nodes = 9 }}
"""


def write(out, work):
    """Transfer functions, the method's model, an `Experiment`'s, and data for both."""
    for name in ("wjets", "ttbar_145", "ttbar_175", "ttbar_205"):
        events = topstat.read(SAMPLES / f"{name}.parquet")
        events = events.take(passes(CUT, events)).take(slice(1500))
        write_parquet(events, work / f"{name}.parquet")
    (work / "jets.toml").write_text(ANALYSIS)
    folder = topstat.run(work / "jets.toml", out=work / "jets", workers=1).folder
    write_parquet(topstat.read(folder / "data.parquet"), out / "data.parquet")

    ttbar, wjets = (
        topstat.read(work / f"{name}.parquet", layout="topstat") for name in ("ttbar_175", "wjets")
    )
    transfer = topstat.TransferFunctions.fit(ttbar)
    transfer.save(out / "transfer.json")
    # With no choice that rests on a sum, another processor's rounding changes only last digits.
    model = topstat.MatrixElement(transfer=transfer, points=256, prune=False, tolerance=None)
    pure = (
        topstat.Experiment(model, CUT, uncalibrated=True)
        .with_background(wjets)
        .with_purity_cut(ttbar, wjets, 0.9)
    )
    pure.mixture(Grid(Axis("mtop", 145, 205, 9, 175))).save(out / "experiment.json.gz")
    grid = Grid(
        Axis("mtop", 145, 205, 5, 175), Axis("mw", 70, 90, 4, 80), jes=Axis("jes", 0.9, 1.1, 4, 1)
    )
    pure.mixture(grid, priors={"mw": (80, 2), "jes": (1, 0.02)}).save(out / "three-axes.json.gz")
    content = read_json(folder / "matrix-element/model.json")
    signal = content["subsamples"][0]["signal"]["content"]
    signal["ratio"]["content"]["signal"]["model"]["prune"] = False
    # The summaries' density is most of the file, and a fit to events does not read it.
    surface = signal["surface"]["content"]
    surface["log_density"] = np.round(surface["log_density"], 1).tolist()
    write_json(out / "method.json.gz", content, indent=None)


def reading_of(folder):
    """The numbers that those files give."""
    transfer = topstat.TransferFunctions.load(folder / "transfer.json")
    jets, data = np.array([30.0, 45.0, 60.0]), topstat.read(folder / "data.parquet")
    numbers = np.log([each.density(jets, 50.0) for each in (transfer.light, transfer.b)])
    numbers = numbers.ravel().tolist()
    for name in (each for each in MODELS if (folder / each).exists()):
        result = topstat.fit(topstat.load(folder / name), data)
        numbers += [result["mtop"].value, *result.interval, result.twice_nll]
    return numbers

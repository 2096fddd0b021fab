"""Fit events drawn from the matrix element itself, with no calibration: python validate.py [N]

If the integral and its normalisation are right, the mass, the jet scale and F0 are unbiased, and
their pulls have a width of 1. N events are drawn for each, 20,000 by default.
"""

import sys

import topstat
from topstat import Axis, Grid
from topstat._support.parallel import progress_bars
from topstat.plotting.tables import Table, with_error
from topstat.samples import SAMPLES
from topstat.top.matrix_element.drawing import draw

CUT = (
    "lepton_pt > 20 and abs(lepton_eta) < 1.1 and met > 20"
    " and all(jet_pt > 15 and abs(jet_eta) < 2)"
)
# Each parameter's true value, its grid, and the events in a toy.
TESTS = [
    (172.0, Axis("mtop", 160, 184, 7, 175), 30),
    (1.03, Axis("jes", 0.88, 1.18, 11, 1), 30),
    (0.6, Axis("f0", 0, 1, 4, 0.7), 200),
]

size = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
simulation = topstat.read(SAMPLES / "ttbar_175.parquet", layout="topstat")
transfer = topstat.TransferFunctions.fit(simulation)
model = topstat.MatrixElement(transfer=transfer, points=16384, tolerance=0.05)
experiment, rows = topstat.Experiment(model, CUT, uncalibrated=True), []
for seed, (truth, axis, count) in enumerate(TESTS):
    events = draw(model, Grid(**{axis.name: truth}), size, cut=CUT, seed=seed)
    pool = topstat.Pool([topstat.Component("drawn", events, count)], {axis.name: truth}, "fixed")
    with progress_bars():
        mixture = experiment.mixture(Grid(**{axis.name: axis}))
        whole = topstat.fit(mixture, events)[axis.name]
        (point,) = topstat.ensemble(mixture, pool, toys=20_000).summary.points
    estimates = (whole, point.median, point.pull_mean, point.pull_width)
    cells = [with_error(each.value, each.error) for each in estimates]
    rows.append([axis.name, f"{truth:g}", cells[0], str(count), *cells[1:]])
headings = ["", "true", "all events", "in a toy", "toys' median", "pull mean", "pull width"]
print(Table(f"{size:,} events from the matrix element", headings, rows))

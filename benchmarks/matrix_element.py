"""The signal probability on one core, against vegas on the plain integrand that the tests use.

python benchmarks/matrix_element.py

Each gets the fewest points, in steps of two, that give a median error of 2% at the peak of
simulated events' 23 masses × 7 jet scales. vegas has the same savings as topstat: the scales
share their points, and masses far from the peak get fewer. vegas is not charged for overshooting
the 2%, and topstat is; its time at exactly 2% is shown too.
"""

import sys
import time
from pathlib import Path

import numpy as np

import topstat
from topstat import Axis, Grid
from topstat.events.expressions import passes
from topstat.samples import SAMPLES
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.matrix_element.signal import Integrator

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from plain_integrand import PlainEvent

TARGET_ERROR, TARGET_SECONDS, TARGET_RATIO = 0.02, 0.05, 100
EVENTS, SIZING_EVENTS, BASELINE_EVENTS = 200, 15, 3
MASSES, SCALES = Axis("mtop", 120, 230, 23, 175), Axis("jes", 0.85, 1.15, 7, 1)
GRID = Grid(MASSES, jes=SCALES)


def at_peaks(table, curves):
    flat = curves.reshape(len(curves), -1)
    return table.reshape(flat.shape)[np.arange(len(flat)), flat.argmax(axis=1)]


def ours(model, measured):
    """The probabilities, and the seconds for one event."""
    integrator = Integrator(model, GRID)
    integrator(measured.take(slice(1)))
    start = time.process_time()
    return integrator(measured), (time.process_time() - start) / len(measured.pt)


def size_ours(transfer, measured):
    """Both the quoted error and the scatter between two seeds must meet the target."""
    steps = []
    for points in 2 ** np.arange(11, 18):
        model = topstat.MatrixElement(transfer=transfer, points=points, tags=False)
        found, seconds = ours(model, measured)
        again, _ = ours(model.model_copy(update={"seed": 1}), measured)
        both = found.values + again.values
        quoted = np.median(at_peaks(found.errors / found.values, both))
        apart = np.abs(at_peaks(np.log(found.values / again.values), both))
        scatter = np.median(apart) / (0.6745 * 2**0.5)
        steps.append((max(quoted, scatter), seconds))
        if max(quoted, scatter) <= TARGET_ERROR:
            break
    print(f"topstat  {1e3 * seconds:9.2f} ms an event ({len(measured.pt)} events, {points} points)")
    print(f"         error at the peak: {quoted:.1%} quoted, {scatter:.1%} between seeds")
    # Between the last two steps, the time is a power of the error.
    at_target = np.exp(np.interp(np.log(TARGET_ERROR), *np.log(steps[:-3:-1]).T))
    print(f"topstat  {1e3 * at_target:9.2f} ms an event at {TARGET_ERROR:.0%}")
    return found, seconds, max(quoted, scatter)


def size_vegas(plain, found):
    """The evaluations that one mass needs, and a comparison of the two at each event's peak."""
    peaks = [np.unravel_index(curve.argmax(), GRID.shape) for curve in found.values[: len(plain)]]
    for evaluations in 10_000 * 2 ** np.arange(8):
        values, errors = np.transpose(
            [
                each.probability(MASSES.nodes[m], scales=SCALES.nodes, evaluations=evaluations)[
                    :, k
                ]
                for each, (m, k) in zip(plain, peaks, strict=True)
            ]
        )
        if (error := np.median(errors / values)) <= TARGET_ERROR:
            break
    own, own_errors = (
        at_peaks(t, found.values)[: len(plain)] for t in (found.values, found.errors)
    )
    pulls = (own - values) / np.hypot(errors, own_errors)
    print(f"vegas    error at the peak: {error:.1%} quoted, with {evaluations:,} evaluations")
    print(f"         topstat/vegas at {len(plain)} peaks: median {np.median(own / values):.3f}")
    print(f"         pulls: {np.array2string(np.sort(pulls), precision=1, max_line_width=200)}")
    # Its last step may overshoot the target, for which it is not charged.
    return int(evaluations * min(error / TARGET_ERROR, 1) ** 2)


def time_vegas(plain, found, evaluations):
    start = time.process_time()
    for each, curve in zip(plain, found.values.max(axis=2), strict=False):
        shares = np.maximum((curve / (curve + 0.1 * curve.max())) ** 0.7, 1 / 32)
        for mass, share in zip(MASSES.nodes, shares / shares.max(), strict=True):
            each.probability(mass, scales=SCALES.nodes, evaluations=int(share * evaluations))
    return (time.process_time() - start) / len(plain)


def main():
    events = topstat.read(SAMPLES / "ttbar_175.parquet", layout="topstat")
    events = events.take(
        passes("met > 20 and count(jet_pt > 15 and abs(jet_eta) < 2) >= 4", events)
    )
    transfer, events = topstat.TransferFunctions.fit(events), events.take(slice(EVENTS))
    found, seconds, error = size_ours(transfer, LeptonAndJets.of(events))
    model = topstat.MatrixElement(transfer=transfer, tags=False)
    plain = [PlainEvent(model, events, row) for row in range(SIZING_EVENTS)]
    baseline = time_vegas(plain[:BASELINE_EVENTS], found, size_vegas(plain, found))
    print(f"vegas    {1e3 * baseline:9.2f} ms an event ({BASELINE_EVENTS} events)")
    print(f"ratio    {baseline / seconds:9,.0f}")
    return int(
        error > TARGET_ERROR or seconds > TARGET_SECONDS or baseline < TARGET_RATIO * seconds
    )


if __name__ == "__main__":
    sys.exit(main())

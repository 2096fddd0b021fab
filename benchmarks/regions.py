"""The coverage of a three-coefficient EFT fit's regions, and the speed of its toys.

python benchmarks/regions.py coverage [EXPERIMENTS]
python benchmarks/regions.py speed
"""

import sys
import time
from pathlib import Path

import numpy as np
from iminuit import Minuit
from scipy.special import kl_div

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from eft_models import STANDARD, eft_model, terms
from region_coverage import TRUTHS, accepted, quadratic_model

from topstat.fitting.batch import fit_batch
from topstat.inference.neyman import NeymanTest, with_only
from topstat.inference.poi_intervals import intervals
from topstat.inference.profile import Profile
from topstat.inference.scan import scan_2d
from topstat.inference.toys import plan_for

REGIONS = {"profiled": ["a", "b", "c"], "two, one profiled": ["ab"], "all three": ["abc"]}
PEER_TOYS = 100


def show(label, found):
    """Errors come from the scatter of whole experiments, whose tests share their data."""
    shares = found.mean(axis=1)
    mean, error = 100 * shares.mean(axis=0), 100 * shares.std(axis=0) / np.sqrt(len(shares))
    cells = [f"{m:5.1f} ± {e:.1f}" for m, e in zip(mean.ravel(), error.ravel(), strict=True)]
    print(f"{label:34}", *cells, sep="   ", flush=True)


def coverage(experiments):
    print(f"{'coverage in %':36} topstat 68.3   topstat 95    Wilks 68.3    Wilks 95")
    model, every = quadratic_model(), {}
    tests = [list(each) for kind in REGIONS.values() for each in kind]
    for seed, (label, truth) in enumerate(TRUTHS.items()):
        alone = [
            accepted(with_only(model, [name]), {name: value}, [[name]], 3 * experiments, [seed, k])
            for k, (name, value) in enumerate(truth.items())
        ]
        joint = accepted(model, truth, tests, experiments, [seed, 9])
        parts = [np.concatenate(alone), *np.split(joint, [3, 4], axis=1)]
        for kind, found in zip(["alone", *REGIONS], parts, strict=True):
            show(f"{kind}, {label}", found)
            every.setdefault(kind, []).append(found)
    for kind, found in every.items():
        show(f"{kind}, all truths", np.concatenate(found))


def timed(call):
    start = time.process_time()
    return call(), time.process_time() - start


def minuit_minimum(parts, counts, starts, held):
    """The lowest of MIGRAD's fits to a likelihood in plain numpy."""
    yields = np.array(list(parts.values()))
    powers = np.array([[term.split(" * ").count(name) for name in "abc"] for term in parts])

    def cost(x):
        return 2 * kl_div(counts, STANDARD + np.prod(x**powers, axis=1) @ yields).sum()

    found = []
    for start in starts:
        minuit = Minuit(cost, np.where([held, False, False], 0.0, start))
        minuit.strategy, minuit.errors, minuit.fixed[0] = 0, 0.1, held
        found.append(minuit.migrad().fval)
    return min(found)


def speed():
    model = quadratic_model()
    data = model.generate(TRUTHS["above zero"], 1, np.random.default_rng(0))
    intervals(model, data, "a", toys=100, workers=1)
    test = NeymanTest(Profile(model, data), ["a"], plan_for(1000, 0, 1))
    _, ours = timed(lambda: test.samples((0.0,)))
    print(f"a toy, fitted free and held: topstat {1000 * ours / test.count.generated:.2f} ms")
    toys = model.generate(TRUTHS["at zero"], PEER_TOYS, np.random.default_rng(1))
    plain = model.with_parameters(model.parameters.with_poi(()))
    lowest = fit_batch(plain, toys, errors="none").twice_nll - model.saturated(toys)
    parts = terms({"a": 0.03, "b": 0.0, "c": 0.08})
    corners = 0.2 * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
    for starts in (corners[-1:], corners):
        found, theirs = timed(
            lambda starts=starts: [
                [minuit_minimum(parts, row, starts[: 4 if held else 8], held) for held in (0, 1)]
                for row in toys
            ]
        )
        gaps, ratio = np.array(found)[:, 0] - lowest, theirs / PEER_TOYS / (ours / 1000)
        print(
            f"iminuit from {len(starts)} starts: {ratio:.1f} times as long; of {PEER_TOYS} minima, "
            f"it misses {np.sum(gaps > 0.01)} and topstat {np.sum(gaps < -0.01)}"
        )
    linear = eft_model(dict.fromkeys("abc", 0.5), 0)
    for label, call in {
        "intervals, linear": lambda: intervals(linear, workers=1),
        "intervals, quadratic": lambda: intervals(model, data, workers=1),
        "contours, alone": lambda: scan_2d(model, data, y="b", alone=True, workers=1),
        "contours, profiled": lambda: scan_2d(model, data, y="b", workers=1),
    }.items():
        print(f"{label}: {timed(call)[1]:.1f} s", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["speed"]:
        speed()
    else:
        coverage(int(sys.argv[2]) if len(sys.argv) > 2 else 80)

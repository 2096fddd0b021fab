"""Inference on one core, against pyhf and cabinetry on the same workspaces in the same run.

python benchmarks/inference.py [PUBLIC_DATA_FOLDER]

It needs cabinetry and jax. Each peer's time is that of its faster back end. Models are built, and
compiled by a first fit, before the clock starts.
"""

import json
import logging
import sys
import time
from pathlib import Path

import cabinetry
import numpy as np
import pyhf

import topstat

TOYS, PEER_TOYS = 20_000, 100


def timed(call):
    start = time.process_time()
    return call(), time.process_time() - start


def our_ranking(model):
    impacts = topstat.ranking(model).impacts
    return [impacts[name].postfit_up for name in model.parameters.names if name in impacts]


def our_cls(model):
    found = topstat.cls(model, asymptotic=True)
    return [found.observed, *found.expected]


def peer_cls(model, data):
    observed, band = pyhf.infer.hypotest(1.0, data, model, return_expected_set=True)
    return [observed, *band]


def our_limit(model):
    found = topstat.upper_limit(model, asymptotic=True)
    return [found.observed, *found.expected]


def peer_limit(model, data):
    observed, band = pyhf.infer.intervals.upper_limits.upper_limit(data, model, rtol=1e-3)
    return [observed, *band]


def peer_toys(model, data):
    # `hypotest` also takes percentiles, with a keyword that numpy and jax have dropped.
    toys = pyhf.infer.calculators.ToyCalculator(data, model, ntoys=PEER_TOYS, track_progress=False)
    return toys.pvalues(toys.teststatistic(1.0), *toys.distributions(1.0))[2]


# The job, its workspace, topstat, the peer, and how many times the peer's work topstat does.
JOBS = [
    ("CLs (pyhf)", "atlas_sbottom_with_signal", our_cls, peer_cls, 1),
    ("limit (pyhf)", "pyhf_2bin_1channel", our_limit, peer_limit, 1),
    (
        "CLs, per toy (pyhf)",
        "pyhf_2bin_1channel",
        lambda model: topstat.cls(model, toys=TOYS, workers=1).observed,
        peer_toys,
        TOYS / PEER_TOYS,
    ),
    (
        "ranking (cabinetry)",
        "cms_tutorial_nbjets",
        our_ranking,
        lambda model, data: cabinetry.fit.ranking(model, data).postfit_up,
        1,
    ),
    (
        "goodness of fit (cabinetry)",
        "cms_tutorial_nbjets",
        lambda model: topstat.goodness_of_fit(model, asymptotic=True).p_value,
        lambda model, data: cabinetry.fit.fit(model, data, goodness_of_fit=True).goodness_of_fit,
        1,
    ),
]


def run_peer(path, peer, backend):
    pyhf.set_backend(backend)
    workspace = pyhf.Workspace(json.loads(path.read_text()))
    model = workspace.model()
    data = workspace.data(model)
    if backend == "jax":
        pyhf.infer.hypotest(1.0, data, model)
    return timed(lambda: peer(model, data))


def main(folder):
    logging.disable(logging.WARNING)
    print(
        f"{'job':28}{'workspace':27}{'topstat/s':>10}{'peer/s':>9}{'ratio':>8}  largest difference"
    )
    for job, name, ours, peer, work in JOBS:
        path = folder / "workspaces" / f"{name}.json"
        # pyhf's search for a limit raises a TypeError under jax.
        backends = ["numpy"] if peer is peer_limit else ["jax", "numpy"]
        theirs, peer_seconds = min(
            (run_peer(path, peer, backend) for backend in backends), key=lambda run: run[1]
        )
        model = topstat.load(path)
        ours(model)
        found, seconds = timed(lambda ours=ours, model=model: ours(model))
        difference = np.abs(np.array(found) - np.array(theirs)).max()
        ratio = work * peer_seconds / seconds
        print(
            f"{job:28}{name:27}{seconds:10.4f}{peer_seconds:9.3f}{ratio:8.0f}  {difference:.1g}",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data"))

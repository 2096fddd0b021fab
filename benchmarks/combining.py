"""Joining two halves of a public workspace and fitting them, against pyhf, in CPU time.

python benchmarks/combining.py

Both start from the workspaces' JSON, and end with the best fit. topstat also finds the interval.
"""

import json
import os
import time
from pathlib import Path

import pyhf

import topstat

PUBLIC_DATA = Path(os.environ.get("TOPSTAT_PUBLIC_DATA", "../shared/data")).resolve()
FILE = PUBLIC_DATA / "workspaces/atlas_ttbar_ljets_xsec.json"


def halves():
    whole = topstat.Workspace(json.loads(FILE.read_text()))
    first, *others = whole.channels
    return [whole.without_channels(each).spec for each in ([first], others)]


def with_topstat(specs):
    both = topstat.combine([topstat.Workspace(each) for each in specs], test=False)
    result = topstat.fit(both.model)
    return result[result.poi].value


def with_pyhf(specs):
    both = pyhf.Workspace.combine(*map(pyhf.Workspace, specs), join="outer")
    model = both.model()
    return float(pyhf.infer.mle.fit(both.data(model), model)[model.config.poi_index])


def timed(job, specs):
    """The second run, after any compiling."""
    job(specs)
    start = time.process_time()
    return job(specs), time.process_time() - start


if __name__ == "__main__":
    specs = halves()
    ours, seconds = timed(with_topstat, specs)
    print(f"topstat: {ours:.4f} in {seconds:.3f} s")
    for backend in ("numpy", "jax"):
        try:
            pyhf.set_backend(backend)
        except pyhf.exceptions.ImportBackendError:
            continue
        theirs, its_seconds = timed(with_pyhf, specs)
        print(f"pyhf, {backend}: {theirs:.4f} in {its_seconds:.2f} s, {its_seconds / seconds:.0f}×")

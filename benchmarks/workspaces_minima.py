"""How often toys of the public workspaces fail, and how often iminuit finds a lower minimum.

python benchmarks/workspaces_minima.py [WORKSPACE.json ...]

Under 0.1% of toys should fail. Started at topstat's minimum, iminuit should improve none by more
than 0.01; started at the truth, it should find a lower minimum in under 1%.
"""

import sys
from pathlib import Path

import numpy as np
from iminuit import Minuit

import topstat
from topstat.fitting.batch import fit_batch
from workspaces import PUBLIC_DATA

TOYS, COMPARED, IMPROVEMENT = 10_000, 300, 0.01
PATCHES = {"atlas_1Lbb_bkgonly": ("atlas_1Lbb_patchset.json", "C1N2_Wh_hbb_700_400")}


def model_of(path):
    workspace = topstat.Workspace.load(path)
    if path.stem in PATCHES:
        file, name = PATCHES[path.stem]
        workspace = workspace.patched(path.with_name(file), name)
    return workspace.model()


def iminuit_minimum(cost, start, model):
    minuit = Minuit(cost, *start)
    minuit.strategy, minuit.errors = 0, 0.1 * model.parameters.scale
    return minuit.migrad(iterate=1).fval + cost.offset


def main(*files):
    public = sorted((PUBLIC_DATA / "workspaces").glob("*.json"))
    print(f"{'':32}failed  retried  of {TOYS}; lower from the minimum, the truth, of {COMPARED}")
    for path in map(Path, files or [path for path in public if "patchset" not in path.name]):
        model = model_of(path)
        parameters = model.parameters
        truth = parameters.start
        toys = model.generate(truth, TOYS, np.random.default_rng(1))
        tested = truth[parameters.poi_index] if parameters.poi else None
        fits = fit_batch(model, toys, errors="hessian", test=tested)
        lower = np.zeros(2, dtype=int)
        for toy in range(COMPARED):
            cost = model.cost(toys[toy : toy + 1])
            minima = [iminuit_minimum(cost, start, model) for start in (fits.values[toy], truth)]
            lower += fits.twice_nll[toy] - minima > IMPROVEMENT
        counts = np.count_nonzero(~fits.valid), fits.retried.sum()
        print(f"{path.stem:32}{counts[0]:6} {counts[1]:8} {lower[0]:32} {lower[1]:10}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

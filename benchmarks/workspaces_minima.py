"""How often toys of the public workspaces fail, miss the lowest minimum, or differ from a fit.

python benchmarks/workspaces_minima.py [WORKSPACE.json ...]

Under 0.1% of toys should fail, and under 0.5% should end above the fit at the truth. `topstat.fit`
should give each toy's own result. Started at topstat's minimum, iminuit should improve none by more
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
    print(f"{'':32}{f'of {TOYS}':^24}{f'of {COMPARED}':^40}")
    print(f"{'':32}  failed retried  missed  differs  iminuit: from the fit  from the truth")
    for path in map(Path, files or [path for path in public if "patchset" not in path.name]):
        model = model_of(path)
        parameters = model.parameters
        truth = parameters.start
        toys = model.generate(truth, TOYS, np.random.default_rng(1))
        tested = truth[parameters.poi_index] if parameters.poi else None
        fits = fit_batch(model, toys, errors="hessian", test=tested)
        lower, differs = np.zeros(2, dtype=int), 0
        for toy in range(COMPARED):
            cost = model.cost(toys[toy : toy + 1])
            minima = [iminuit_minimum(cost, start, model) for start in (fits.values[toy], truth)]
            lower += fits.twice_nll[toy] - minima > IMPROVEMENT
            differs += not np.array_equal(topstat.fit(model, toys[toy]).values, fits.values[toy])
        counts = (~fits.valid).sum(), fits.retried.sum(), (fits.statistic < 0).sum()
        row = "".join(f"{count:8}" for count in counts)
        print(f"{path.stem:32}{row}{differs:9}{lower[0]:23}{lower[1]:16}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Write peer_results.json: pyhf and cabinetry on public workspaces, too slow to run in a test.

It needs cabinetry and jax:

    python tests/inference/make_peer_results.py ../shared/data
"""

import json
import sys
from pathlib import Path

import cabinetry
import numpy as np
import pyhf

CLS = {
    "atlas_sbottom_with_signal": None,
    "atlas_1Lbb_bkgonly": "atlas_1Lbb_patchset",
    "pyhf_example_bkgonly": "pyhf_example_patchset",
}
GOODNESS = ["cms_tutorial_nbjets", "agc_cms_opendata_ttbar", "atlas_ttbar_ljets_xsec"]
RANKING = ["cms_tutorial_nbjets", "agc_cms_opendata_ttbar"]


def load(folder, name, patches=None):
    workspace = pyhf.Workspace(json.loads((folder / f"{name}.json").read_text()))
    patch = None
    if patches:
        patch = pyhf.PatchSet(json.loads((folder / f"{patches}.json").read_text())).patches[0]
        workspace = pyhf.Workspace(patch.apply(workspace))
    model = workspace.model()
    return model, workspace.data(model), patch and [f"{patches}.json", patch.name]


def cls(folder, name):
    model, data, patch = load(folder, name, CLS[name])
    pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    observed, band = pyhf.infer.hypotest(1.0, data, model, return_expected_set=True)
    return {"patch": patch, "observed": float(observed), "expected": [float(b) for b in band]}


def goodness(folder, name):
    model, data, _ = load(folder, name)
    return float(cabinetry.fit.fit(model, data, goodness_of_fit=True).goodness_of_fit)


def ranking(folder, name):
    model, data, _ = load(folder, name)
    found = cabinetry.fit.ranking(model, data, strategy=1, tolerance=0.01)
    shifts = [found.prefit_up, found.prefit_down, found.postfit_up, found.postfit_down]
    return dict(zip(found.labels, np.round(shifts, 6).T.tolist(), strict=True))


def yields(folder, name):
    model, data, _ = load(folder, name)
    found = {}
    for stage, fit in (("prefit", None), ("postfit", cabinetry.fit.fit(model, data, strategy=2))):
        prediction = cabinetry.model_utils.prediction(model, fit_results=fit)
        found[stage] = {
            "samples": model.config.samples,
            "totals": np.sum(prediction.model_yields[0], axis=1).tolist(),
            "errors": prediction.total_stdev_model_channels[0],
            "bin_errors": prediction.total_stdev_model_bins[0][-1],
        }
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1], "workspaces")
    pyhf.set_backend("jax")
    results = {"versions": {"pyhf": pyhf.__version__, "cabinetry": cabinetry.__version__}}
    for job, names in ((cls, CLS), (yields, RANKING[:1]), (ranking, RANKING), (goodness, GOODNESS)):
        results[job.__name__] = {name: job(folder, name) for name in names}
        Path(__file__).with_name("peer_results.json").write_text(json.dumps(results) + "\n")

"""Write peer_results.json: pyhf and cabinetry on public workspaces, too slow to run in a test.

It needs cabinetry and jax:

    python tests/inference/make_peer_results.py ../shared/data
"""

import json
import sys
from pathlib import Path

import cabinetry
import jax
import numpy as np
import pyhf

CLS = {
    "atlas_sbottom_with_signal": None,
    "atlas_1Lbb_bkgonly": "atlas_1Lbb_patchset",
    "pyhf_example_bkgonly": "pyhf_example_patchset",
}
GOODNESS = [
    "cms_tutorial_nbjets",
    "agc_cms_opendata_ttbar",
    "agc_cms_opendata_ttbar_ml",
    "atlas_ttbar_ljets_xsec",
    "atlas_sbottom_with_signal",
    "atlas_sbottom_regionB_bkgonly",
]
RANKING = ["cms_tutorial_nbjets", "pyhf_example_bkgonly"]


def load(folder, name, patches=None):
    workspace = pyhf.Workspace(json.loads((folder / f"{name}.json").read_text()))
    patch = None
    if patches:
        patch = pyhf.PatchSet(json.loads((folder / f"{patches}.json").read_text())).patches[0]
        workspace = pyhf.Workspace(patch.apply(workspace))
    model = workspace.model(**({"poi_name": None} if "bkgonly" in name and not patch else {}))
    return model, workspace.data(model), patch and [f"{patches}.json", patch.name]


def cls(folder, name):
    model, data, patch = load(folder, name, CLS[name])
    pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    observed, band = pyhf.infer.hypotest(1.0, data, model, return_expected_set=True)
    return {"patch": patch, "observed": float(observed), "expected": [float(b) for b in band]}


def goodness(folder, name):
    """cabinetry's own fit fails on a large workspace, so it is given pyhf's known minimum."""
    model, data, _ = load(folder, name)
    minimum = json.loads((folder.parent / "expected_fits.json").read_text())[f"{name}.json"]
    return float(cabinetry.fit._goodness_of_fit(model, data, minimum["twice_nll"]))


def exact_fit(model, data):
    """pyhf's fit with the exact Hessian's errors: Minuit's are 8% off on one workspace."""
    pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    best, minimum = pyhf.infer.mle.fit(data, model, return_fitted_val=True)
    hessian = np.array(jax.jit(jax.hessian(lambda at: -model.logpdf(at, data)[0]))(best))
    free = ~np.array(model.config.suggested_fixed())
    covariance = np.zeros_like(hessian)
    covariance[np.ix_(free, free)] = np.linalg.inv(hessian[np.ix_(free, free)])
    errors = np.sqrt(np.diag(covariance))
    correlations = covariance / np.outer(errors + ~free, errors + ~free)
    pyhf.set_backend("numpy")
    names = model.config.par_names
    return cabinetry.fit.FitResults(np.array(best), errors, names, correlations, float(minimum))


def ranking(folder, name):
    model, data, _ = load(folder, name, CLS.get(name))
    found = cabinetry.fit.ranking(model, data, fit_results=exact_fit(model, data), tolerance=0.01)
    shifts = [found.prefit_up, found.prefit_down, found.postfit_up, found.postfit_down]
    return dict(zip(found.labels, np.round(shifts, 6).T.tolist(), strict=True))


def yields(folder, name):
    model, data, _ = load(folder, name)
    # Shrunken errors make cabinetry's ±1σ variations into derivatives.
    fit, found = exact_fit(model, data), {}
    shrunken = fit._replace(uncertainty=fit.uncertainty / 100)
    for stage, results, factor in (("prefit", None, 1), ("postfit", shrunken, 100)):
        prediction = cabinetry.model_utils.prediction(model, fit_results=results)
        found[stage] = {
            "samples": model.config.samples,
            "totals": np.sum(prediction.model_yields[0], axis=1).tolist(),
            "errors": [factor * e for e in prediction.total_stdev_model_channels[0]],
            "bin_errors": [factor * e for e in prediction.total_stdev_model_bins[0][-1]],
        }
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1], "workspaces")
    results = {"versions": {"pyhf": pyhf.__version__, "cabinetry": cabinetry.__version__}}
    for job, names in ((cls, CLS), (yields, RANKING[:1]), (ranking, RANKING), (goodness, GOODNESS)):
        results[job.__name__] = {name: job(folder, name) for name in names}
        Path(__file__).with_name("peer_results.json").write_text(json.dumps(results) + "\n")

"""Compare a run with the generated truth: python check.py FOLDER [--pyhf]"""

import json
import sys
from pathlib import Path

import numpy as np


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def shift_pulls(folder):
    """Each external shift's distance from the injected one, in its errors."""
    found = read(folder / "analysis-results/template/summary.json")["systematics"]
    injected = read(folder / "truth.json")["shifts"]
    return {name: (found[name]["value"] - x) / found[name]["error"] for name, x in injected.items()}


def fit_in_pyhf(path, optimiser):
    """The mass and its error, with nothing but pyhf and the unit in the file beside it."""
    import pyhf

    workspace, poi = pyhf.Workspace(read(path)), read(path.with_suffix(".bins.json"))["poi"]
    model = workspace.model()
    data, index = workspace.data(model), model.config.poi_index
    if optimiser == "minuit":
        pyhf.set_backend(pyhf.tensorlib, pyhf.optimize.minuit_optimizer())
        value, error = pyhf.infer.mle.fit(data, model, return_uncertainties=True)[index]
    else:
        pyhf.set_backend(pyhf.tensorlib, pyhf.optimize.scipy_optimizer())
        best, lowest = pyhf.infer.mle.fit(data, model, return_fitted_val=True)
        # scipy gives no errors, so they come from the profile's rise on either side.
        value, step = best[index], 0.3 / poi["unit"]
        sides = [
            pyhf.infer.mle.fixed_poi_fit(value + s, data, model, return_fitted_val=True)[1]
            for s in (-step, step)
        ]
        error = step / np.sqrt(np.mean(sides) - lowest)
    return poi["reference"] + poi["unit"] * float(value), poi["unit"] * float(error)


def main(folder, with_pyhf):
    results = folder / "analysis-results/template"
    mass = read(results / "result.json")["fit"]["parameters"]["mtop"]
    print(
        "mass {value:.4f} ± {error:.4f}".format(**mass),
        "truth",
        read(folder / "truth.json")["mtop"],
    )
    (point,) = read(results / "summary.json")["points"]
    print("pull width {value:.3f} ± {error:.3f}".format(**point["pull_width"]))
    widths = [each["pull_width"]["value"] for each in point["nuisances"].values()]
    print(f"nuisances' pull widths: mean {np.mean(widths):.3f}, scatter {np.std(widths):.3f}")
    pulls = shift_pulls(folder)
    for errors in (1, 2, 3):
        within = sum(abs(pull) <= errors for pull in pulls.values())
        print(f"{within} of {len(pulls)} injected shifts are recovered within {errors} error(s)")
    if with_pyhf:
        import pyhf

        pyhf.set_backend("jax" if "--jax" in sys.argv else "numpy")
        for optimiser in ("scipy", "minuit"):
            value, error = fit_in_pyhf(results / "workspace.json", optimiser)
            print(f"pyhf with {optimiser}: {value:.4f} ± {error:.4f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--pyhf" in sys.argv)

"""Models with two parameters of interest."""

import json

from analytic import Falling, Peak
from workspace_examples import histosys, modifier, normfactor, normsys, sample, workspace_spec

from topstat import Mixture, Workspace

POIS = ["mu", "nu"]
YIELDS = ["signal_yield", "background_yield"]


def plain_spec(counts=(520, 230)):
    """Two bins that expect 300 mu + 200 nu and 200 nu, so that every figure has a closed form."""
    samples = sample("top", [300, 0], normfactor("mu")), sample("W", [200, 200], normfactor("nu"))
    return workspace_spec({"region": (counts, *samples)})


def full_spec(counts=(95, 150, 118, 71)):
    """Both strengths share their bins with a background, and with systematics of three kinds."""
    tilt = histosys("tilt", [18, 58, 43, 11], [23, 61, 37, 9])
    samples = (
        sample("top", [20, 60, 40, 10], normfactor("mu"), tilt),
        sample("W", [50, 40, 20, 10], normfactor("nu"), normsys("rate", 0.9, 1.15)),
        sample("other", [30, 35, 40, 45], modifier("staterror", "stat", [3, 3, 4, 4])),
    )
    return workspace_spec({"region": (counts, *samples)})


def binned(spec, pois=POIS):
    return Workspace(spec).model(poi=pois)


def unbinned(pois=YIELDS, signal=150, background=250):
    model = Mixture(
        Peak(), Falling(), yields={"signal": (signal, None), "background": (background, None)}
    )
    return model.with_parameters(model.parameters.with_poi(pois))


def write(path, spec):
    path.write_text(json.dumps(spec))
    return path

"""A stand-in for Run 2 lepton + jets events, in which every mass shift is known exactly.

The signal's mrec is the top mass plus a smearing. So moving it by δ, or weighting its Gaussian
smearing z by exp(z d − d²/2) with d = δ/width, is the same as raising the mass by δ.
"""

import numpy as np

# Events in the data before cuts, of which about 500,000 are selected.
EXPECTED = {"ttbar": 500_000, "single_top": 30_000, "wjets": 60_000}


def draw(process, mass, size, rng, first_id=0):
    """Events' branches, and the smearing that is hidden from the ntuple."""
    z = rng.standard_normal(size)
    right = rng.uniform(size=size) < {"ttbar": 0.6, "single_top": 0.2, "wjets": 0.0}[process]
    width = np.where(right, 13.0, 32.0)
    centre = {"ttbar": mass, "single_top": 168.0, "wjets": 150.0}[process]
    tagged = {"ttbar": 0.5, "single_top": 0.35, "wjets": 0.1}[process]
    branches = {
        "event_id": first_id + np.arange(size),
        "mrec": centre + np.where(right, 0.0, 8.0) + width * z,
        "mw": 80.4 + np.where(right, 7.0, 16.0) * rng.standard_normal(size),
        "lepton_pt": 25 + rng.gamma(2.0, 20.0, size),
        "njets": (4 + rng.poisson(0.45, size)).astype(np.int32),
        "nbtags": (1 + (rng.uniform(size=size) < tagged)).astype(np.int32),
    }
    return branches, (z, width)


def signs(size, rng):
    """Generator weights of mean 1, some of them negative."""
    return np.where(rng.uniform(size=size) < 0.03, -1.0, 1.0) / 0.94


def moving_weight(smearing, shift):
    """The weight that moves mrec by `shift`. Several shifts give a column each."""
    z, width = smearing
    step = np.multiply.outer(1 / width, shift)
    return np.exp((z * step.T).T - step**2 / 2)


def features(branches):
    """Bounded functions of an event, of which detector weights are made."""
    return np.array(
        [
            np.ones(len(branches["mrec"])),
            np.tanh((branches["mrec"] - 175) / 120),
            np.tanh((branches["mw"] - 80) / 30) ** 2,
            np.tanh(branches["lepton_pt"] / 100),
            branches["nbtags"] - 1.5,
            np.minimum(branches["njets"], 6) - 4.5,
        ]
    )

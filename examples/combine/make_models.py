"""Write two invented measurements of the top-quark mass, as two groups might hand them over.

Each has its own reference mass, and its own name for the jet energy scale. The true mass is 173.
"""

import numpy as np

import topstat

SIMULATED, MASSES, TRUTH = 400_000, (167.5, 170, 172.5, 175, 177.5), 173.0
BINS = {"m": np.linspace(110, 240, 27)}


def measurement(*, reference, events, width, jet_scale, shift, seed):
    """A peak over a flat background. At +1σ the jet scale moves it by `shift`."""
    rng = np.random.default_rng(seed)
    spread = width * rng.standard_normal(SIMULATED)

    def filled(values, total):
        return {"all": topstat.Histogram.fill({"m": values}, BINS) * (total / len(values))}

    morph = topstat.Morph("mass", reference, {m: filled(m + spread, events) for m in MASSES})
    samples = {
        "ttbar": topstat.Sample(morph, "ttbar_norm"),
        "background": filled(rng.uniform(110, 240, SIMULATED), events / 4),
    }

    def moving(name, by):
        up, down = ({"ttbar": filled(reference + x + spread, events)} for x in (by, -by))
        return topstat.Uncertainty(name, up, down)

    rate = topstat.Uncertainty("background_rate", {"background": 1.2})
    seen = np.append(rng.normal(TRUTH, width, events), rng.uniform(110, 240, events // 4))
    uncertainties = [moving(jet_scale, shift), moving("radiation", 0.2), rate]
    return topstat.build_workspace(samples, filled(seen, len(seen)), uncertainties, poi="mass")


if __name__ == "__main__":
    ljets = measurement(reference=172.5, events=6000, width=12, jet_scale="jes", shift=0.4, seed=1)
    dilepton = measurement(reference=175, events=4000, width=18, jet_scale="JES", shift=0.3, seed=2)
    ljets.save("ljets.json")
    dilepton.save("dilepton.json")

"""An unfolding model with migrations, backgrounds, shape and rate systematics and a staterror."""

import numpy as np
from scipy.stats import norm

from topstat.formats.pyhf.workspace import HistogramModel
from topstat.model.binned.specification import Channel, PerBin, Specification, Template

# In truth bins: the resolution's core and its tail, which holds 15% of the events.
CORE, TAIL = 0.5, 2.0
BACKGROUNDS = 3


def unfolding(truth_bins=30, bins=100, channels=3, nuisances=100, events=2e5, seed=0):
    """Each truth bin has a strength. Each nuisance changes every sample's rate and shape.

    The nuisances' sizes fall from 3% to 0.3%, and their two sides differ by about a fifth.
    """
    rng = np.random.default_rng(seed)
    edges, centres = np.linspace(0, 1, bins + 1), (np.arange(truth_bins) + 0.5) / truth_bins
    x, spectrum = (edges[1:] + edges[:-1]) / 2, np.exp(-3 * centres)
    core, tail = (np.diff(norm.cdf(edges, centres[:, None], w / truth_bins)) for w in (CORE, TAIL))
    response = (0.85 * core + 0.15 * tail) * (
        np.abs(x - centres[:, None]) < 2.75 * TAIL / truth_bins
    )
    signals = events / channels * response * (spectrum / spectrum.sum())[:, None]
    others = [np.exp(-slope * x) for slope in np.arange(BACKGROUNDS) + 1.0]
    yields = [*signals, *(0.05 * events / channels * each / each.sum() for each in others)]
    pois = tuple(f"mu_{i}" for i in range(truth_bins))
    names = [f"alpha_{j}" for j in range(nuisances)]
    sizes = 0.03 / np.sqrt(np.arange(nuisances) + 1.0)

    def channel(name):
        # Part of each effect is common to a channel's samples, as a detector's is.
        common, templates = rng.normal(size=(nuisances, 4)), []
        for i, nominal in enumerate(yields):
            effects = sizes[:, None] * (common + 0.5 * rng.normal(size=common.shape)) / 2**0.5
            tilts = effects[:, 1:] @ np.cos(np.pi * np.arange(1, 4)[:, None] * x) / 2
            odd = nominal * (tilts - (tilts @ nominal / nominal.sum())[:, None])
            uneven = 0.1 * np.random.default_rng(seed).normal(size=nuisances)
            rates = zip(names, effects[:, 0], uneven, strict=True)
            shapes = zip(names, odd, uneven, strict=True)
            template = Template(
                f"sample_{i}",
                nominal,
                pois[i : i + 1],
                {n: (1 + size * (1 + u), 1 - size * (1 - u)) for n, size, u in rates},
                {n: np.array([shift, u * shift]) for n, shift, u in shapes},
                {f"staterror_{name}": PerBin("staterror", np.sqrt(nominal / 10))},
            )
            templates.append(template)
        return Channel(name, templates, np.sum(yields, axis=0))

    return HistogramModel(Specification([channel(f"c{c}") for c in range(channels)], pois=pois))


def normalised(model):
    """With each bin's share of the spectrum as a derived parameter of interest."""
    pois = model.parameters.pois
    spectrum = np.exp(-3 * (np.arange(len(pois)) + 0.5) / len(pois)).tolist()
    terms = [f"{size:.6g} * {poi}" for size, poi in zip(spectrum, pois, strict=True)]
    total = " + ".join(terms)
    return model.with_derived({f"share_{i}": f"{t} / ({total})" for i, t in enumerate(terms)})

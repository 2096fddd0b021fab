"""What a user would run without topstat. Arguments are named as in `features_inputs.py`."""

import json

import awkward as ak
import cabinetry
import hist
import numpy as np
import pyhf
from features_inputs import RANGES, VARIABLES
from iminuit import Minuit
from scipy import optimize, stats
from scipy.interpolate import CubicSpline
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

PEER_TOYS = 10


def load(workspace):
    return pyhf.Workspace(json.loads(workspace.read_text())).model()


def minuit(pdf, counts):
    fit = Minuit(
        lambda values: -2 * pdf.logpdf(values, counts)[0], np.array(pdf.config.suggested_init())
    )
    fit.limits = pdf.config.suggested_bounds()
    return fit.migrad()


def yields(pdf, counts):
    return cabinetry.model_utils.prediction(pdf, fit_results=cabinetry.fit.fit(pdf, counts))


def limit(pdf, counts):
    return pyhf.infer.intervals.upper_limits.upper_limit(counts, pdf, rtol=1e-3)


def toys(pdf):
    for toy in pdf.make_pdf(np.array(pdf.config.suggested_init())).sample((PEER_TOYS,)):
        cabinetry.fit.fit(pdf, toy.tolist())


def toy_cls(pdf, counts):
    # `hypotest` also takes percentiles, with a keyword that numpy has dropped.
    toys = pyhf.infer.calculators.ToyCalculator(counts, pdf, ntoys=PEER_TOYS, track_progress=False)
    return toys.pvalues(toys.teststatistic(1.0), *toys.distributions(1.0))


def jet_cut(jets):
    central = (jets["jet_pt"] > 15) & (abs(jets["jet_eta"]) < 2)
    return (jets["met"] > 20) & (ak.sum(central, axis=1) >= 4)


def fill(signal):
    axes = [hist.axis.Variable(np.linspace(*ends, 21)) for ends in RANGES.values()]
    histogram = hist.Hist(*axes, storage=hist.storage.Weight())
    return histogram.fill(signal["x"], signal["y"], weight=signal.weights)


def gauss_gamma(signal):
    """One start of a binned fit of the same twelve numbers."""
    edges, masses = np.linspace(*RANGES["x"], 61), np.unique(signal["mw"])
    counts = np.array([np.histogram(signal["x"][signal["mw"] == m], edges)[0] for m in masses])

    def cost(numbers):
        share, mean, width, shape, origin, scale = numbers[:6, None, None] + numbers[
            6:, None, None
        ] * (masses[:, None] - 80)
        below = share * stats.gamma.cdf(edges, abs(shape), origin, abs(scale))
        bins = np.diff(below + (1 - share) * stats.norm.cdf(edges, mean, abs(width)))
        return -np.sum(counts * np.log(np.maximum(bins / bins.sum(1, keepdims=True), 1e-12)))

    return optimize.minimize(cost, [0.5, 80, 8, 8, 50, 4, 0, 1, 0, 0, 0, 0], method="L-BFGS-B")


def unbinned_fit(surface, data):
    """iminuit with MINOS, on splines of the same tabulated density over a flat background."""
    inside = data.take(np.isfinite(surface.log_density(data)[:, 0]))
    curves = CubicSpline(surface.axes[0].nodes, np.exp(surface.log_density(inside)), axis=1)
    flat = 1 / np.prod(np.diff(list(RANGES.values())))

    def cost(mass, fraction):
        density = (1 - fraction) * curves(mass) + fraction * flat
        return -2 * np.log(density).sum() + ((fraction - 0.3) / 0.05) ** 2

    fit = Minuit(cost, mass=80, fraction=0.3)
    fit.limits = [(74, 86), (0, 1)]
    return fit.migrad().minos("mass")


def _matrix(events):
    return np.column_stack([events[name] for name in VARIABLES])


def _labelled(classes):
    labels = np.repeat([1, 0], [len(each) for each in classes])
    return np.vstack([_matrix(each) for each in classes]), labels


def train(classes):
    """One of the three networks that cross-application needs, on its two thirds of the events."""
    points, labels = _labelled(classes)
    kept = np.arange(len(labels)) % 3 > 0
    network = MLPClassifier([7], activation="tanh", early_stopping=True, random_state=0)
    return make_pipeline(StandardScaler(), network).fit(points[kept], labels[kept])


def rank(classes):
    points, labels = _labelled(classes)
    return [roc_auc_score(labels, column) for column in points.T]


def best_cuts(classes):
    signal, background = (_matrix(each) for each in classes)

    def cost(cuts):
        return -(signal > cuts).all(1).sum() / np.sqrt((background > cuts).all(1).sum() + 10)

    return optimize.differential_evolution(cost, [(-4, 2)] * len(VARIABLES), seed=0)

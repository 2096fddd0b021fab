"""The kinematic fit of untagged events on one core, against iminuit on the same χ².

python benchmarks/kinematic_fit.py [EVENTS.parquet]
"""

import sys
import time
from itertools import permutations

import numba
import numpy as np
from iminuit import Minuit

import topstat
from topstat.events.expressions import passes
from topstat.reconstruct import FitSettings, reconstruct
from topstat.samples import SAMPLES

TARGET_EVENTS_A_SECOND = 10_000
BASELINE_EVENTS = 300
CHI2_TOLERANCE, MASS_TOLERANCE = 0.01, 0.1


@numba.njit
def invariant_mass(p):
    return np.sqrt(max(p[0] ** 2 - p[1] ** 2 - p[2] ** 2 - p[3] ** 2, 0.0))


@numba.njit
def chi2(fitted, measured, sigma, directions, w_mass, w_width, top_width):
    """The χ² as it is usually written, sharing no code with topstat's.

    The parameters are the pT of the lepton, the leptonic b, the hadronic b and the W's two
    jets; the unclustered x and y; the neutrino's pz; and the top mass.
    """
    p = directions * fitted[:5].reshape(5, 1)
    x, y, z, top = -p[:, 1].sum() - fitted[5], -p[:, 2].sum() - fitted[6], fitted[7], fitted[8]
    leptonic_w = p[0] + np.array([np.sqrt(x * x + y * y + z * z), x, y, z])
    hadronic_w = p[3] + p[4]
    total = np.sum(((fitted[:7] - measured) / sigma) ** 2)
    for w, b in ((leptonic_w, p[1]), (hadronic_w, p[2])):
        total += ((invariant_mass(w) - w_mass) / w_width) ** 2
        total += ((invariant_mass(w + b) - top) / top_width) ** 2
    return total


def resolution(terms, pt):
    parts = (terms.noise, terms.stochastic * pt**0.5, terms.constant * pt, terms.curvature * pt**2)
    return np.linalg.norm(parts)


def minuit_solutions(events, row, settings):
    """iminuit's χ² and mass for an event's 24 solutions, from the roots' real parts."""
    jets = {name: events[f"jet_{name}"][row].tolist() for name in ("pt", "eta", "phi", "mass")}
    pt, eta, phi = (
        np.array([float(events[f"lepton_{name}"][row]), *jets[name][:4]])
        for name in ("pt", "eta", "phi")
    )
    mass_over_pt = np.array([0, *jets["mass"][:4]]) / pt
    energy = np.hypot(np.cosh(eta), mass_over_pt)
    directions = np.column_stack([energy, np.cos(phi), np.sin(phi), np.sinh(eta)])
    met, met_phi = float(events["met"][row]), float(events["met_phi"][row])
    unclustered = -met * np.array([np.cos(met_phi), np.sin(met_phi)]) - pt @ directions[:, 1:3]
    further = sum(resolution(settings.light_jet_resolution, jet) ** 2 for jet in jets["pt"][4:])
    sigma_unclustered = np.sqrt(settings.unclustered_resolution**2 + further / 2)
    is_muon = events["lepton_flavour"][row] == 13
    resolutions = [settings.muon_resolution if is_muon else settings.electron_resolution]
    resolutions += 2 * [settings.b_jet_resolution] + 2 * [settings.light_jet_resolution]
    corrections = 2 * [settings.b_jet_correction] + 2 * [settings.light_jet_correction]

    results = []
    for order in (order for order in permutations([1, 2, 3, 4]) if order[2] < order[3]):
        partons = [c.scale * pt[jet] + c.offset for c, jet in zip(corrections, order, strict=True)]
        measured = np.array([pt[0], *partons, *unclustered])
        sigma = np.array([*map(resolution, resolutions, measured), *2 * [sigma_unclustered]])
        results += minimise_from_both_roots(measured, sigma, directions[[0, *order]], settings)
    return np.array(results).T


def minimise_from_both_roots(measured, sigma, directions, settings):
    p = directions * measured[:5, None]
    neutrino = -p[:, 1:3].sum(axis=0) - measured[5:]
    mu = settings.w_mass**2 / 2 + p[0, 1:3] @ neutrino
    root = np.sqrt(max(mu**2 - measured[0] ** 2 * (neutrino @ neutrino), 0))
    constants = (measured, sigma, directions, settings.w_mass, settings.w_width, settings.top_width)
    for sign in (-1, 1):
        pz = (mu * p[0, 3] + sign * p[0, 0] * root) / measured[0] ** 2
        start = [*measured, pz, invariant_mass(p[2:].sum(axis=0))]
        minuit = Minuit(lambda fitted: chi2(fitted, *constants), start)
        minuit.errors, minuit.strategy, minuit.tol = [*sigma, 10, 10], 0, 0.001
        minuit.limits[:5] = 5 * [(0, None)]
        minuit.migrad()
        yield minuit.fval, minuit.values[8]


def untagged_events(path):
    events = topstat.read(path, layout="topstat")
    events = events.take(passes("count(jet_pt > 0) >= 4", events))
    return events.with_columns({"jet_btag": events["jet_pt"] < 0})


def timed(function):
    start = time.process_time()
    return function(), time.process_time() - start


def main(path=SAMPLES / "ttbar_175.parquet"):
    events, settings = untagged_events(path), FitSettings()
    reconstruct(events.take(slice(1)), settings)
    minuit_solutions(events, 0, settings)
    ours, our_time = timed(lambda: reconstruct(events, settings, workers=1).events)
    rows = range(min(BASELINE_EVENTS, len(events)))
    theirs, their_time = timed(lambda: [minuit_solutions(events, row, settings) for row in rows])

    best_chi2, best_mass = np.array([each[:, each[0].argmin()] for each in theirs]).T
    excess = ours["chi2"][rows] - best_chi2
    agree = (abs(excess) < CHI2_TOLERANCE) & (abs(ours["mrec"][rows] - best_mass) < MASS_TOLERANCE)
    rate, baseline = len(events) / our_time, len(rows) / their_time
    print(f"topstat  {rate:9,.0f} events a second ({len(events):,} events, 24 fits each)")
    print(f"iminuit  {baseline:9,.0f} events a second ({len(rows)} events)")
    print(f"ratio    {rate / baseline:9,.0f}")
    print(f"the same χ² (±{CHI2_TOLERANCE}) and Mrec (±{MASS_TOLERANCE} GeV): {agree.sum()} events")
    print(f"topstat's minimum is lower:  {np.sum(excess <= -CHI2_TOLERANCE)}")
    print(f"topstat's minimum is higher: {np.sum(excess >= CHI2_TOLERANCE)}")
    return int(rate < TARGET_EVENTS_A_SECOND or np.mean(excess >= CHI2_TOLERANCE) > 0.01)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

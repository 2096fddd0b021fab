"""Fitting every allowed solution of many events."""

import math

import numpy as np

from topstat._jit.compiled import entry_point, kernel
from topstat._support.arrays import Bools, Floats, Ints
from topstat.top.reconstruction.assignments import ASSIGNMENTS, SOLUTIONS
from topstat.top.reconstruction.chi_square import evaluate
from topstat.top.reconstruction.measurements import Measurements
from topstat.top.reconstruction.newton import advance
from topstat.top.reconstruction.settings import FitSettings
from topstat.top.reconstruction.states import (
    HADRONIC_B,
    IDLE,
    LANES,
    LEPTON,
    LEPTONIC_B,
    MEASURED,
    NEUTRINO_X,
    NEUTRINO_Y,
    NEUTRINO_Z,
    QUARK_1,
    QUARK_2,
    RESONANCES,
    E,
    FitStates,
    MassConstraints,
    X,
    Y,
    Z,
    new_states,
)

# Complex or nearly equal roots often part during the fit, so the two starts are kept at
# least this far on either side of the lepton's rapidity.
_LEAST_RAPIDITY_GAP = 0.3


def fit_solutions(
    measurements: Measurements, allowed: Bools, settings: FitSettings
) -> tuple[Floats, Floats]:
    """The χ² and top mass of each event's solutions: infinity and NaN where not allowed."""
    chi2, mass = np.full(allowed.size, np.inf), np.full(allowed.size, np.nan)
    constraints = MassConstraints(settings.w_mass, settings.w_width**-2, settings.top_width**-2 / 2)
    lanes = new_states()
    lanes["tangent"][0, [NEUTRINO_X, NEUTRINO_Y, NEUTRINO_Z], [X, Y, Z]] = 1
    _fit_tasks(lanes, measurements, constraints, np.flatnonzero(allowed), chi2, mass)
    return chi2.reshape(allowed.shape), mass.reshape(allowed.shape)


@entry_point("top.reconstruction")
def _fit_tasks(
    memory: np.ndarray,
    measurements: Measurements,
    constraints: MassConstraints,
    tasks: Ints,
    chi2: Floats,
    mass: Floats,
) -> None:
    """A lane takes the next task, event × SOLUTIONS + solution, as soon as it is free."""
    lanes = memory[0]
    started = done = 0
    while done < len(tasks):
        for k in range(LANES):
            task = lanes.task[k]
            if task != IDLE and lanes.finished[k]:
                chi2[task], mass[task] = lanes.best_chi2[k], lanes.best_top_mass[k]
                lanes.task[k] = IDLE
                done += 1
            if lanes.task[k] == IDLE and started < len(tasks):
                _load(lanes, k, measurements, tasks[started])
                _start(lanes, k, constraints.w_mass, tasks[started])
                started += 1
        evaluate(lanes, constraints)
        advance(lanes, constraints)


@kernel
def _load(lanes: FitStates, k: int, measured: Measurements, task: int) -> None:
    event, assignment = task // SOLUTIONS, task % SOLUTIONS // 2
    for role, parameter in enumerate((LEPTONIC_B, HADRONIC_B, QUARK_1, QUARK_2)):
        jet = ASSIGNMENTS[assignment, role]
        jets = measured.b_jets if role < 2 else measured.light_jets
        precision = measured.b_precision if role < 2 else measured.light_precision
        lanes.precision[parameter, k] = precision[event, jet]
        for axis in range(4):
            lanes.tangent[parameter, axis, k] = jets[event, jet, axis]
    lanes.precision[LEPTON, k] = measured.lepton_precision[event]
    for axis in range(4):
        lanes.tangent[LEPTON, axis, k] = measured.lepton[event, axis]
    lanes.unclustered[X, k] = measured.unclustered[event, 0]
    lanes.unclustered[Y, k] = measured.unclustered[event, 1]
    lanes.unclustered_precision[k] = measured.unclustered_precision[event]


@kernel
def _start(lanes: FitStates, k: int, w_mass: float, task: int) -> None:
    """Start at the measurements, with a neutrino that balances them and makes a W:

    cosh(yν − yℓ) = (MW²/2 + pTℓ·pTν) / (|pTℓ| |pTν|).
    """
    t = lanes.tangent
    x, y = -lanes.unclustered[X, k], -lanes.unclustered[Y, k]
    for i in range(MEASURED):
        lanes.point[i, k] = 1.0
        x -= t[i, X, k]
        y -= t[i, Y, k]
    lepton_pt2 = t[LEPTON, X, k] ** 2 + t[LEPTON, Y, k] ** 2
    product2 = lepton_pt2 * (x * x + y * y)
    cosh = w_mass * w_mass / 2 + t[LEPTON, X, k] * x + t[LEPTON, Y, k] * y
    cosh = max(cosh, math.cosh(_LEAST_RAPIDITY_GAP) * math.sqrt(product2))
    sinh = math.sqrt(cosh * cosh - product2) * (1 if task % 2 else -1)
    lanes.point[NEUTRINO_X, k], lanes.point[NEUTRINO_Y, k] = x, y
    lanes.point[NEUTRINO_Z, k] = (cosh * t[LEPTON, Z, k] + sinh * t[LEPTON, E, k]) / lepton_pt2
    for r in range(RESONANCES):
        lanes.expected_force[r, k] = 0.0
    lanes.best_chi2[k], lanes.best_top_mass[k] = np.inf, np.nan
    lanes.task[k], lanes.passes[k] = task, 0

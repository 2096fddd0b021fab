"""The fit's χ² and its exact derivatives.

    χ² = Σ (pT/σ)² (x − 1)² + |Û − U|²/σU²
         + [(m_ℓν − MW)² + (m_jj − MW)²]/σW² + (m_bℓν − m_bjj)²/(2σt²)

The last term is [(m_bℓν − m)² + (m_bjj − m)²]/σt² at its minimum, where m is the mean of
the two. With tangents t = ∂p/∂x, every four-momentum, the neutrino's too, is P = Σ x t.
"""

import math

from topstat._jit.compiled import inlined, kernel
from topstat.top.reconstruction.states import (
    END,
    FIRST,
    HADRONIC_TOP,
    HADRONIC_W,
    LANES,
    LEPTONIC_B,
    LEPTONIC_TOP,
    LEPTONIC_W,
    NEUTRINO_X,
    NEUTRINO_Y,
    NEUTRINO_Z,
    PARAMETERS,
    RESONANCES,
    E,
    FitStates,
    MassConstraints,
    X,
    Y,
    Z,
)

# Keeps the root of a vanishing squared mass or energy differentiable, in GeV².
_TINY = 1e-6


@kernel
def evaluate(lanes: FitStates, constraints: MassConstraints) -> None:
    """χ², its gradient and its Hessian at every lane's point."""
    _neutrino_tangents(lanes)
    _masses(lanes)
    _value(lanes, constraints)
    _gradient(lanes)
    _hessian(lanes, constraints)


@inlined
def _neutrino_tangents(lanes: FitStates) -> None:
    """∂E/∂p = p/E."""
    point, tangent = lanes.point, lanes.tangent
    for k in range(LANES):
        x, y, z = point[NEUTRINO_X, k], point[NEUTRINO_Y, k], point[NEUTRINO_Z, k]
        inverse = 1 / math.sqrt(x * x + y * y + z * z + _TINY)
        lanes.inverse_neutrino_energy[k] = inverse
        tangent[NEUTRINO_X, E, k] = x * inverse
        tangent[NEUTRINO_Y, E, k] = y * inverse
        tangent[NEUTRINO_Z, E, k] = z * inverse


@inlined
def _masses(lanes: FitStates) -> None:
    """m = √(P·P) and ∂m/∂x = P·t/m. A slope outside a resonance stays zero."""
    point, t, p = lanes.point, lanes.tangent, lanes.momentum
    for r in range(RESONANCES):
        for axis in range(4):
            for k in range(LANES):
                p[r, axis, k] = 0.0
            for i in range(FIRST[r], END[r]):
                for k in range(LANES):
                    p[r, axis, k] += point[i, k] * t[i, axis, k]
        for k in range(LANES):
            mass = math.sqrt(abs(_product(p, r, p, r, k)) + _TINY)
            lanes.mass[r, k], lanes.inverse_mass[r, k] = mass, 1 / mass
        for i in range(FIRST[r], END[r]):
            for k in range(LANES):
                lanes.slope[r, i, k] = _product(p, r, t, i, k) * lanes.inverse_mass[r, k]


@inlined
def _value(lanes: FitStates, constraints: MassConstraints) -> None:
    mass, force, p = lanes.mass, lanes.force, lanes.momentum
    for k in range(LANES):
        hadronic = mass[HADRONIC_W, k] - constraints.w_mass
        leptonic = mass[LEPTONIC_W, k] - constraints.w_mass
        difference = mass[LEPTONIC_TOP, k] - mass[HADRONIC_TOP, k]
        x = p[HADRONIC_TOP, X, k] + p[LEPTONIC_TOP, X, k] + lanes.unclustered[X, k]
        y = p[HADRONIC_TOP, Y, k] + p[LEPTONIC_TOP, Y, k] + lanes.unclustered[Y, k]
        lanes.imbalance[X, k], lanes.imbalance[Y, k] = x, y
        force[HADRONIC_W, k] = constraints.w_precision * hadronic
        force[LEPTONIC_W, k] = constraints.w_precision * leptonic
        force[LEPTONIC_TOP, k] = constraints.top_precision * difference
        force[HADRONIC_TOP, k] = -constraints.top_precision * difference
        lanes.chi2[k] = (
            lanes.unclustered_precision[k] * (x * x + y * y)
            + constraints.w_precision * (hadronic * hadronic + leptonic * leptonic)
            + constraints.top_precision * difference * difference
        )
    for i in range(NEUTRINO_X):
        for k in range(LANES):
            change = lanes.point[i, k] - 1
            lanes.chi2[k] += lanes.precision[i, k] * change * change


@inlined
def _gradient(lanes: FitStates) -> None:
    t, imbalance = lanes.tangent, lanes.imbalance
    for i in range(PARAMETERS):
        w, top = resonances_of(i)
        for k in range(LANES):
            along = imbalance[X, k] * t[i, X, k] + imbalance[Y, k] * t[i, Y, k]
            lanes.gradient[i, k] = (
                lanes.precision[i, k] * (lanes.point[i, k] - 1)
                + lanes.unclustered_precision[k] * along
                + lanes.force[w, k] * lanes.slope[w, i, k]
                + lanes.force[top, k] * lanes.slope[top, i, k]
            )


@inlined
def _hessian(lanes: FitStates, constraints: MassConstraints) -> None:
    """The lower triangle, with ∂²m/∂x∂x' = (t·t' + P·∂²P/∂x∂x' − ∂m/∂x ∂m/∂x')/m.

    Each mass's curvature is weighted by the force that the last step expected to reach.
    That is the true force at a minimum, and is far smaller, and safer, away from one.
    """
    t, slope, hessian = lanes.tangent, lanes.slope, lanes.hessian
    for i in range(PARAMETERS):
        w, top = resonances_of(i)
        for j in range(i + 1):
            other_top = resonances_of(j)[1]
            coupling = constraints.top_precision * (1 if top == other_top else -1)
            for k in range(LANES):
                transverse = t[i, X, k] * t[j, X, k] + t[i, Y, k] * t[j, Y, k]
                hessian[i, j, k] = (
                    lanes.unclustered_precision[k] * transverse
                    + constraints.w_precision * slope[w, i, k] * slope[w, j, k]
                    + coupling * slope[top, i, k] * slope[other_top, j, k]
                )
            for r in range(w, top + 1):
                if j >= FIRST[r]:
                    _add_curvature(lanes, r, i, j)
        for k in range(LANES):
            hessian[i, i, k] += lanes.precision[i, k]


@inlined
def _add_curvature(lanes: FitStates, r: int, i: int, j: int) -> None:
    """Only the neutrino's energy is not linear: ∂²E/∂p∂p' = −t·t'/E."""
    t, slope = lanes.tangent, lanes.slope
    both_neutrino = 1.0 if j >= NEUTRINO_X else 0.0
    for k in range(LANES):
        bending = both_neutrino * lanes.momentum[r, E, k] * lanes.inverse_neutrino_energy[k]
        curvature = (1 - bending) * _product(t, i, t, j, k) - slope[r, i, k] * slope[r, j, k]
        lanes.hessian[i, j, k] += lanes.expected_force[r, k] * lanes.inverse_mass[r, k] * curvature


@inlined
def resonances_of(parameter: int) -> tuple[int, int]:
    """The W and the top on a parameter's side of the event."""
    return (HADRONIC_W, HADRONIC_TOP) if parameter < LEPTONIC_B else (LEPTONIC_W, LEPTONIC_TOP)


@inlined
def _product(a: FitStates, i: int, b: FitStates, j: int, k: int) -> float:
    """The Minkowski product of a[i] and b[j] in lane k."""
    transverse = a[i, X, k] * b[j, X, k] + a[i, Y, k] * b[j, Y, k]
    return a[i, E, k] * b[j, E, k] - transverse - a[i, Z, k] * b[j, Z, k]

"""One step of Newton's method in every lane."""

from topstat._jit.compiled import inlined, kernel
from topstat.top.reconstruction.chi_square import resonances_of
from topstat.top.reconstruction.states import (
    HADRONIC_TOP,
    LANES,
    LEPTONIC_TOP,
    MEASURED,
    NEUTRINO_Z,
    PARAMETERS,
    FitStates,
    MassConstraints,
)

# A fit ends when the next step would lower χ² by less than this.
TOLERANCE = 1e-6
MOST_PASSES = 200
_SMALLEST_PIVOT = 1e-9
# Limits on one step: the part of a momentum it may take away, and the move of the
# neutrino's pz as a part of its energy, which keeps a fit near the root where it began.
_LARGEST_CUT = 0.7
_LARGEST_PZ_MOVE = 0.7
# A momentum scaled below this is at its bound of zero, where this curvature holds it.
_VANISHED = 1e-4
_STIFF = 1e12


@kernel
def advance(lanes: FitStates, constraints: MassConstraints) -> None:
    """Step on from a point that lowered χ², or go half the way back from one that did not."""
    _hold_at_bounds(lanes)
    _factorise(lanes)
    _solve(lanes)
    _limit_step(lanes)
    _expect_forces(lanes, constraints)
    _move(lanes)


@inlined
def _hold_at_bounds(lanes: FitStates) -> None:
    """A hopeless assignment would rather lose a jet. Hold it while the steps push outward."""
    for i in range(MEASURED):
        for k in range(LANES):
            held = (lanes.point[i, k] < _VANISHED) & (lanes.step[i, k] < 0)
            lanes.hessian[i, i, k] += _STIFF if held else 0.0


@inlined
def _factorise(lanes: FitStates) -> None:
    """H = L D⁻¹ Lᵀ in place. Taking the size of each pivot makes every step go downhill."""
    hessian, inverse = lanes.hessian, lanes.inverse_pivot
    for k in range(LANES):
        lanes.lowest_pivot[k] = 1.0
    for column in range(PARAMETERS):
        for k in range(LANES):
            pivot = hessian[column, column, k]
            lanes.lowest_pivot[k] = min(lanes.lowest_pivot[k], pivot)
            inverse[column, k] = 1 / (abs(pivot) + _SMALLEST_PIVOT)
        for i in range(column + 1, PARAMETERS):
            for j in range(column + 1, i + 1):
                for k in range(LANES):
                    hessian[i, j, k] -= (
                        hessian[i, column, k] * hessian[j, column, k] * inverse[column, k]
                    )


@inlined
def _solve(lanes: FitStates) -> None:
    """step = −H⁻¹ g, which should lower χ² by gᵀ H⁻¹ g. The gradient is used up."""
    hessian, gradient, step = lanes.hessian, lanes.gradient, lanes.step
    for k in range(LANES):
        lanes.expected_gain[k] = 0.0
    for column in range(PARAMETERS):
        for k in range(LANES):
            step[column, k] = -gradient[column, k] * lanes.inverse_pivot[column, k]
            lanes.expected_gain[k] -= step[column, k] * gradient[column, k]
        for i in range(column + 1, PARAMETERS):
            for k in range(LANES):
                gradient[i, k] += hessian[i, column, k] * step[column, k]
    for i in range(PARAMETERS - 1, 0, -1):
        for j in range(i):
            for k in range(LANES):
                step[j, k] -= hessian[i, j, k] * step[i, k] * lanes.inverse_pivot[j, k]


@inlined
def _limit_step(lanes: FitStates) -> None:
    length = lanes.step_length
    for k in range(LANES):
        move = abs(lanes.step[NEUTRINO_Z, k]) * lanes.inverse_neutrino_energy[k]
        length[k] = _LARGEST_PZ_MOVE / max(move, _LARGEST_PZ_MOVE)
    for i in range(MEASURED):
        for k in range(LANES):
            room = _LARGEST_CUT * lanes.point[i, k]
            length[k] = min(length[k], room / max(-lanes.step[i, k], room))


@inlined
def _expect_forces(lanes: FitStates, constraints: MassConstraints) -> None:
    """The forces after a whole step, were the masses linear."""
    force = lanes.force
    for i in range(PARAMETERS):
        w, top = resonances_of(i)
        other_top = HADRONIC_TOP + LEPTONIC_TOP - top
        for k in range(LANES):
            force[w, k] += constraints.w_precision * lanes.slope[w, i, k] * lanes.step[i, k]
        for k in range(LANES):
            force[top, k] += constraints.top_precision * lanes.slope[top, i, k] * lanes.step[i, k]
        for k in range(LANES):
            force[other_top, k] = -force[top, k]
    for r in range(len(force)):
        for k in range(LANES):
            kept, new = lanes.expected_force[r, k], force[r, k]
            lanes.expected_force[r, k] = new if lanes.chi2[k] < lanes.best_chi2[k] else kept


@inlined
def _move(lanes: FitStates) -> None:
    for i in range(PARAMETERS):
        for k in range(LANES):
            lower = lanes.chi2[k] < lanes.best_chi2[k]
            point, best = lanes.point[i, k], lanes.best_point[i, k]
            onward = point + lanes.step_length[k] * lanes.step[i, k]
            lanes.best_point[i, k] = point if lower else best
            lanes.point[i, k] = onward if lower else (point + best) / 2
    for k in range(LANES):
        chi2, best, best_mass = lanes.chi2[k], lanes.best_chi2[k], lanes.best_top_mass[k]
        mass = (lanes.mass[HADRONIC_TOP, k] + lanes.mass[LEPTONIC_TOP, k]) / 2
        lanes.best_chi2[k] = chi2 if chi2 < best else best
        lanes.best_top_mass[k] = mass if chi2 < best else best_mass
        lanes.passes[k] += 1
        flat = (lanes.expected_gain[k] < TOLERANCE) & (chi2 < best + TOLERANCE)
        lanes.finished[k] = (flat & (lanes.lowest_pivot[k] > 0)) | (lanes.passes[k] >= MOST_PASSES)

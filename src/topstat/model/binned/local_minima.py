"""Starts for the minimiser: the default one, and then places where a lower minimum may lie.

A systematic whose two variations go the same way fits the data about as well at −α as at α.
−2 ln L is convex in the rates, so a jump to α′ can only pay, whatever the other parameters do, if

    c (φ(α′) − φ(α) − φ′(α) (α′ − α)) + (α′ − α)²/σ² < 0,

where c is the slope of −2 ln L along the systematic's even part. That rules out most jumps at no
cost. The rest are evaluated, and fitted only if the Hessian predicts that they come close.
"""

from topstat._jit.compiled import inlined, kernel, stay_separate
from topstat._jit.lanes import WIDTH, add, load, spread, store, total, where_less
from topstat._support.arrays import Bools, Floats
from topstat.model import hooks
from topstat.model.binned.interpolation import rounded_modulus
from topstat.model.binned.layout import EVEN
from topstat.model.binned.rows import sum_over_shifts
from topstat.model.binned.state import BinnedKernel

_LANDINGS = (0.3, 0.6, 1.0, 1.6)
_SHORTEST_JUMP = 0.4
_WORTH_HAVING = 0.01
# How far above the first minimum a jump's prediction may lie.
_MARGIN = 0.5
# Counts move by this share of a jump, which keeps them positive.
_PROBE = 0.25


@hooks.implements(hooks.propose_start, BinnedKernel)
def _propose_start(model: BinnedKernel, attempt: int, x: Floats, fixed: Bools) -> bool:
    if attempt == 1:
        _find_other_starts(model)
    if 0 < attempt <= model.others.found[0]:
        for i in range(len(x)):
            x[i] = model.others.starts[attempt - 1, i]
    return attempt == 0 or attempt <= model.others.found[0]


@hooks.implements(hooks.may_have_other_minima, BinnedKernel)
def _may_have_other_minima(model: BinnedKernel) -> bool:
    sum_over_shifts(model, False)
    return _choose_jumps(model)


@inlined
def _find_other_starts(model: BinnedKernel) -> None:
    """Fill `others`. The model must be at the first minimum, and keeps its factorisation."""
    others, point = model.others, model.point
    others.found[0] = 0
    if not _choose_jumps(model):
        return
    for block in range(len(point.rate)):
        store(others.counts, block, load(model.dataset.counts, block))
        store(others.rate, block, load(point.rate, block))
        store(others.residual, block, load(point.residual, block))
    for i in range(len(others.minimum)):
        others.minimum[i] = point.theta[i]
        others.leftover[i] = point.gradient[i]
    for column in range(len(model.shared)):
        i = model.shared[column]
        if (
            others.landing[column]
            and model.curvature.free[i]
            and others.found[0] < len(others.starts)
        ):
            start = others.starts[others.found[0]]
            for j in range(len(start)):
                start[j] = others.minimum[j]
            start[i] = others.landing[column]
            others.found[0] += _predict(model, start, i) < _MARGIN


@inlined
def _choose_jumps(model: BinnedKernel) -> bool:
    """Write each column's α′, or zero if no jump can pay. Returns whether any can."""
    samples, point, landing = model.samples, model.point, model.others.landing
    for column in range(0, len(landing), WIDTH):
        store(landing, column, load(model.curvature.even_slope, column))
    for sample in range(len(point.scale)):
        for entry in range(samples.first_normsys[sample], samples.first_normsys[sample + 1]):
            scale_slope = total(load(point.scale_slope, sample)) * load(
                samples.normsys, (entry, EVEN)
            )
            add(landing, samples.normsys_column[entry], scale_slope)
    # A derived coefficient cannot jump: its inputs are searched over their range instead.
    for column in range(len(model.tape.result)):
        landing[column] = 0.0
    found = spread(0.0)
    for column in range(0, len(landing), WIDTH):
        scale_slope, alpha = load(landing, column), load(point.alpha, column)
        phi, slope, _ = rounded_modulus(alpha, 1.0)
        # The jump to −α leaves φ as it is.
        side = where_less(alpha, 0.0, 1.0, -1.0)
        gain = 2.0 * alpha * (scale_slope * slope + 2.0 * alpha)
        for distance in _LANDINGS:
            jump = side * distance - alpha
            change = scale_slope * (rounded_modulus(spread(distance), 1.0)[0] - phi - slope * jump)
            gain = where_less(change + jump * jump, gain, change + jump * jump, gain)
        mirror = side * where_less(
            alpha * alpha, _SHORTEST_JUMP**2, _SHORTEST_JUMP, 0.0 - side * alpha
        )
        store(landing, column, where_less(gain, -_WORTH_HAVING, mirror, 0.0))
        found += where_less(gain, -_WORTH_HAVING, 1.0, 0.0)
    return total(found) > 0.0


@kernel
def _predict(model: BinnedKernel, x: Floats, held: int) -> float:
    """The rise of −2 ln L at the jump `x`, once the other parameters, moved in `x`, have followed.

    With Δ the jump in the rates, it is r·Δ + ½ (Δᵀ W Δ − bᵀ H⁻¹ b) and the constraint's change.
    b = ∇νᵀ W Δ is the gradient at the minimum for counts that are moved the opposite way.
    """
    stay_separate()
    others, counts = model.others, model.dataset.counts
    push, step, valley = others.gradient, others.step, others.valley
    hooks.evaluate(model, x, push, False)
    rise, terms = _constraint(model, held), spread(0.0)
    for block in range(len(counts)):
        old, new = load(others.rate, block), load(model.point.rate, block)
        count = load(others.counts, block)
        # Nearly ln(new/old), which is what factors on the bin have to undo.
        relative = where_less(
            0.0, count, 2.0 * (new - old) / (old + where_less(new, 0.0, 0.0, new)), 0.0
        )
        terms += load(others.residual, block) * (new - old) + count * relative * relative
        store(counts, block, count * (1.0 - _PROBE * relative))
    hooks.evaluate(model, others.minimum, push, False)
    for block in range(len(counts)):
        store(counts, block, load(others.counts, block))
    rise += total(terms) - _constraint(model, held)
    for i in range(len(x)):
        push[i] -= others.leftover[i]
        step[i], valley[i] = -push[i] / _PROBE, i == held
    hooks.solve(model, step)
    hooks.solve(model, valley)
    share = step[held] / valley[held]
    for i in range(len(x)):
        change = step[i] - share * valley[i]
        x[i] += change
        rise += 0.5 * change * push[i] / _PROBE
    return rise


@inlined
def _constraint(model: BinnedKernel, i: int) -> float:
    return model.precision[i] * (model.point.theta[i] - model.dataset.centre[i]) ** 2

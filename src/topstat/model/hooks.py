"""The compiled interface between likelihoods and the minimiser.

A likelihood's kernel is a NamedTuple. It registers a function for each hook below with
`implements`, and numba picks among them by the tuple's class. The kernel keeps the current
dataset and the last point's derivatives in its own scratch arrays, so it serves one thread.

Hooks that return False here are optional.

Callers pass `references.reference(kernel)`.
"""

from typing import Any

from topstat._jit.dispatch import hook
from topstat._jit.dispatch import implements as implements
from topstat._support.arrays import Bools, Floats


@hook
def select(model: Any, dataset: int) -> None:
    """Make one dataset of the batch the current one."""
    raise NotImplementedError


@hook
def propose_start(model: Any, attempt: int, x: Floats, fixed: Bools) -> bool:
    """Improve the default start `x`, or return False if there are only `attempt` starts.

    The minimiser keeps the lowest minimum over all starts. Attempt 0 always exists. At attempt 1,
    which may be asked for again, the model is factorised at the lowest minimum so far.
    """
    raise NotImplementedError


@hook
def may_have_other_minima(model: Any) -> bool:
    """Whether a cheap look around the last point, a minimum, suggests a lower one elsewhere."""
    return False


@hook
def has_covered(model: Any, parameter: int, variance: float) -> bool:
    """Whether its starts can be trusted to have covered a parameter's range.

    The model is at the lowest minimum that they led to, where the parameter has this variance.
    """
    return False


@hook
def evaluate(model: Any, x: Floats, gradient: Floats, relax: bool) -> float:
    """−2 ln L at `x`, or infinity where it is not defined. Fills `gradient`.

    With `relax`, the model may first move free nuisance parameters in `x` to lower the value.
    """
    raise NotImplementedError


@hook
def factorise(model: Any, free: Bools, damping: Floats, exact: bool) -> bool:
    """Factorise the last point's Hessian + diag(damping) over the free parameters.

    Unless `exact`, the model may use a stand-in that is never concave, such as its expectation.
    Returns whether that matrix is positive definite.
    """
    raise NotImplementedError


@hook
def solve(model: Any, vector: Floats) -> None:
    """Multiply `vector` by the factorised matrix's inverse; entries not free become zero."""
    raise NotImplementedError


@hook
def variances(model: Any, out: Floats) -> None:
    """Write the diagonal of the factorised matrix's inverse; entries not free become zero."""
    raise NotImplementedError


@hook
def hessian(model: Any, out: Floats) -> None:
    """Write the last point's Hessian of −2 ln L among the parameters that are not local to a bin.

    The factorisation may be lost.
    """
    raise NotImplementedError


@hook
def soften(model: Any) -> bool:
    """Round off barriers and corners, which would stall Newton's method; False if it has none."""
    return False


@hook
def hold(model: Any, x: Floats, fixed: Bools, careful: bool) -> bool:
    """Get ready for a fit from `x`. True if that ties a derived quantity to its formula.

    The factorisation is then lost, and `sharpen` tightens the ties. If `careful`, they start tight.
    """
    return False


@hook
def rescue(model: Any, x: Floats, fixed: Bools) -> bool:
    """Soften the model or move `x`, a start where the likelihood is zero; False if it cannot."""
    return False


@hook
def active_barriers(model: Any) -> float:
    """How many barriers the last point is pressed against."""
    return 0.0


@hook
def is_allowed(model: Any) -> bool:
    """Whether the last point is on the right side of every barrier."""
    return True


@hook
def release_barriers(model: Any) -> bool:
    """Take the barriers that hold the last point out of its Hessian; False if none does."""
    return False


@hook
def has_corners(model: Any) -> bool:
    """Whether the slope can all but jump, even if the model is softened."""
    return False


@hook
def release_corners(model: Any) -> bool:
    """Take the corners on which the last point lies out of its Hessian; False if it is on none.

    They help to find a minimum, but are far too narrow to say anything of its errors.
    """
    return False


@hook
def pad(model: Any) -> bool:
    """In place of `soften`, push the barriers inwards, so that a fit stays where it is defined."""
    return False


@hook
def sharpen(model: Any) -> bool:
    """Undo some of `soften` or `pad`. Returns False once nothing changes at the last point."""
    return False

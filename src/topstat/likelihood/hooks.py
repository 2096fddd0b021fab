"""The compiled interface between likelihoods and the minimiser.

A likelihood's kernel is a NamedTuple. It registers a function for each hook below with
`implements`, and numba picks among them by the tuple's class. The kernel keeps the current
dataset and the last point's derivatives in its own scratch arrays, so it serves one thread.

Callers pass `references.reference(kernel)`.
"""

from collections.abc import Callable
from typing import Any

from numba.extending import overload

from topstat.arrays import Bools, Floats
from topstat.compiled import KERNEL_OPTIONS, Function, inlined, stay_separate


def select(model: Any, dataset: int) -> None:
    """Make one dataset of the batch the current one."""
    raise NotImplementedError


def propose_start(model: Any, attempt: int, x: Floats, fixed: Bools) -> bool:
    """Improve the default start `x`, or return False if there are only `attempt` starts.

    The minimiser keeps the lowest minimum over all starts. Attempt 0 always exists.
    """
    raise NotImplementedError


def evaluate(model: Any, x: Floats, gradient: Floats, relax: bool) -> float:
    """−2 ln L at `x`, or infinity where it is not defined. Fills `gradient`.

    With `relax`, the model may first move free nuisance parameters in `x` to lower the value.
    """
    raise NotImplementedError


def factorise(model: Any, free: Bools, damping: Floats, exact: bool) -> bool:
    """Factorise the last point's Hessian + diag(damping) over the free parameters.

    Unless `exact`, the model may use a stand-in that is never concave, such as its expectation.
    Returns whether that matrix is positive definite.
    """
    raise NotImplementedError


def solve(model: Any, vector: Floats) -> None:
    """Multiply `vector` by the factorised matrix's inverse; entries not free become zero."""
    raise NotImplementedError


def variances(model: Any, out: Floats) -> None:
    """Write the diagonal of the factorised matrix's inverse; entries not free become zero."""
    raise NotImplementedError


def hessian(model: Any, out: Floats) -> None:
    """Write the last point's dense Hessian of −2 ln L. The factorisation may be lost."""
    raise NotImplementedError


def soften(model: Any) -> bool:
    """Round off any walls and corners, which would stall Newton's method; False if it has none."""
    raise NotImplementedError


def sharpen(model: Any) -> bool:
    """Undo some of `soften`, or all if the last point is unaffected. False once nothing changes."""
    raise NotImplementedError


def implements(hook: Callable[..., Any], kernel_class: type) -> Callable[[Function], Function]:
    """Register the decorated function as `hook` for one class of kernel."""

    def register(function: Function) -> Function:
        compiled = inlined(function)

        def separate(model: Any, *arguments: Any) -> Any:
            stay_separate()
            return compiled(model, *arguments)

        def choose(model: Any, *_: Any) -> Any:
            return separate if getattr(model, "instance_class", None) is kernel_class else None

        overload(hook, jit_options=KERNEL_OPTIONS, strict=False)(choose)
        return function

    return register

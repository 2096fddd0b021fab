"""The compiled interface between likelihoods and the minimiser.

A likelihood's kernel is a NamedTuple. It registers a function for each hook below with
`implements`, and numba picks among them by the tuple's class. The kernel keeps the current
dataset and the last point's derivatives in its own scratch arrays, so it serves one thread.

Callers pass `compiled.reference(kernel)`; the registered function receives the kernel itself.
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


def evaluate(model: Any, x: Floats, gradient: Floats) -> float:
    """−2 ln L at `x`, or infinity where it is not defined. Fills `gradient`."""
    raise NotImplementedError


def factorise(model: Any, free: Bools, damping: Floats) -> bool:
    """Factorise the last point's Hessian + diag(damping) over the free parameters.

    Returns whether that matrix is positive definite.
    """
    raise NotImplementedError


def solve(model: Any, vector: Floats) -> None:
    """Multiply `vector` by the factorised matrix's inverse; entries not free become zero."""
    raise NotImplementedError


def hessian(model: Any, out: Floats) -> None:
    """Write the last point's dense Hessian of −2 ln L."""
    raise NotImplementedError


def implements(hook: Callable[..., Any], kernel_class: type) -> Callable[[Function], Function]:
    """Register the decorated function as `hook` for one class of kernel."""

    def register(function: Function) -> Function:
        compiled = inlined(function)

        def by_reference(model: Any, *arguments: Any) -> Any:
            stay_separate()
            return compiled(model[0], *arguments)

        def choose(model: Any, *_: Any) -> Any:
            held = getattr(model, "dtype", None)
            return by_reference if getattr(held, "instance_class", None) is kernel_class else None

        overload(hook, jit_options=KERNEL_OPTIONS, strict=False)(choose)
        return function

    return register

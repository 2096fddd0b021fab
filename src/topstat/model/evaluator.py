"""A likelihood's value and derivatives on one dataset, from Python."""

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from topstat._jit.compiled import entry_point
from topstat._jit.handles import Handle
from topstat._jit.references import reference
from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.model import hooks
from topstat.model.base import Likelihood
from topstat.model.hessian import Hessian


class Evaluator:
    """−2 ln L of one dataset of a batch, through the kernel that the minimiser uses.

    It is a function of the independent parameters, and ignores derived quantities' values.
    """

    def __init__(self, model: Likelihood, datasets: Sized, index: int = 0) -> None:
        if not 0 <= index < len(datasets):
            raise IndexError(f"there are {len(datasets)} datasets, so none has index {index}")
        self._kernel = model.kernel(datasets)
        self._handle = _hold(self._kernel, index)
        self._gradient = np.empty(len(model.parameters))
        self._arguments = model, datasets, index

    def __reduce__(self) -> tuple[Any, ...]:
        # A compiled kernel cannot be pickled, and a copy needs scratch arrays of its own.
        return type(self), self._arguments

    def value(self, values: ArrayLike) -> float:
        """−2 ln L."""
        x = np.array(values, dtype=np.float64)
        if x.shape != self._gradient.shape:
            raise InputError(f"expected {len(self._gradient)} parameter values, got {x.size}")
        return _evaluate(self._handle, x, self._gradient)

    def gradient(self, values: ArrayLike) -> Floats:
        """The gradient of −2 ln L."""
        self.value(values)
        return self._gradient.copy()

    def hessian(self, values: ArrayLike) -> Floats:
        """The Hessian of −2 ln L, as one matrix. Derived quantities have rows of zeros."""
        dense = self.sparse_hessian(values).dense()
        return np.pad(dense, (0, len(self._gradient) - len(dense)))

    def sparse_hessian(self, values: ArrayLike) -> Hessian:
        """The Hessian of −2 ln L, without the zeros between different bins' parameters."""
        self.value(values)
        model = self._arguments[0]
        shared = np.delete(np.flatnonzero(~model.parameters.derived), model.local.parameter)
        matrix = np.empty((len(shared),) * 2)
        _hessian(self._handle, matrix)
        return Hessian(shared, matrix, model.local, *model.local_curvature(self._kernel))


@entry_point("model", "unbinned")
def _hold(model: Any, index: int) -> Any:
    hooks.select(reference(model), index)
    return Handle(model)


@entry_point("model", "unbinned")
def _evaluate(handle: Any, x: Floats, gradient: Floats) -> float:
    return hooks.evaluate(reference(handle.content), x, gradient, False)


@entry_point("model", "unbinned")
def _hessian(handle: Any, out: Floats) -> None:
    hooks.hessian(reference(handle.content), out)

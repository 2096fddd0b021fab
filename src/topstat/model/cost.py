"""Any likelihood as an iminuit cost."""

import copy
import math
from collections import UserList
from collections.abc import Iterable, Sequence, Sized
from typing import Any, Self

import iminuit.cost
import numpy as np
from iminuit.util import describe

from topstat._support.arrays import Bools, Floats
from topstat._support.errors import InputError
from topstat.model.base import Likelihood
from topstat.model.binned.datasets import BinnedLikelihood
from topstat.model.costs.freedom import filled_bins, flat_directions, start_within
from topstat.model.costs.sharing import (
    Limits,
    Part,
    check_modifiers,
    common_limits,
    repeated_constraints,
)
from topstat.model.evaluator import Evaluator
from topstat.model.sandwich import Sandwich
from topstat.plotting.comparison import plot_comparison, plot_comparisons


class Cost(iminuit.cost.Cost):
    """−2 ln L of one dataset, with its gradient, limits and fixed parameters.

    Make it with `model.cost(data)`. It runs the kernel that ensembles use. A binned cost is a χ²,
    as iminuit's own are: it is zero for a perfect fit (Baker and Cousins, NIM 221 (1984) 437),
    and Minuit's χ²/ndof is that of `topstat.goodness_of_fit`.

    Costs add with `+`, to each other and to iminuit's own. Parameters of one name are shared, and
    a constraint that several models put on one of them counts once.

    With weighted data the cost is scaled, so that Minuit's errors of the POI are the sandwich's.

    Attributes
    ----------
    offset : float
        The constant that was taken out: `cost(*values) + cost.offset` is pyhf's −2 ln L, and a
        fit's `twice_nll`. It is zero for an unbinned cost. In a sum, each term has its own.

    Examples
    --------
    >>> import pyhf, topstat
    >>> from iminuit import Minuit
    >>> source = pyhf.simplemodels.uncorrelated_background([5, 10], [50, 60], [5, 6])
    >>> spec = pyhf.Workspace.build(source, [55, 70, *source.config.auxdata])
    >>> model = topstat.Workspace(dict(spec)).model()
    >>> cost = model.cost()
    >>> minuit = Minuit(cost, *model.parameters.start).migrad()
    >>> print(f"{abs(minuit.fval):.2f} for {minuit.ndof:g}; {minuit.fval + cost.offset:.2f}")
    0.00 for 1; 24.83
    """

    offset: float

    def __init__(self, model: Likelihood, dataset: Sized) -> None:
        self._part, self._evaluator = Part.of(model, dataset), Evaluator(model, dataset)
        super().__init__({}, verbose=0)
        # Minuit knows no sandwich, so weighted data are scaled to give the POI's errors.
        self._scale = self._constraint_weight = 1.0
        if sandwich := Sandwich.of(model, dataset, model.parameters.start):
            parameters, self._constraint_weight = model.parameters, sandwich.rows.mean_weight
            has_poi = parameters.poi is not None and not parameters.fixed[parameters.poi_index]
            inflation = sandwich.inflation([parameters.poi_index]) if has_poi else None
            self._scale = 1 / (inflation or self._constraint_weight)
        nothing = np.zeros(len(self._part.constraints.parameter), np.bool_)
        self._place(self._part.limits, nothing, [self._part], set())

    def _place(
        self, limits: dict[str, Limits], repeated: Bools, parts: list[Part], measured: set[str]
    ) -> None:
        """Become a term of a sum, in which other terms count the `repeated` constraints.

        One term counts the flat directions of all the `parts`, and the others are given none.
        """
        model, dataset, constraints = self._part
        self._parameters = {name: limits[name] for name in model.parameters.names}
        self._limits, self._parts, self._measured = limits, parts, measured
        self._repeated = constraints.take(repeated) if repeated.any() else None
        self._points: float | None = None
        self._constant = self.offset = 0.0
        if isinstance(model, BinnedLikelihood):
            free = np.array([low < high for low, high in map(limits.__getitem__, model.start)])
            # The constraint of a fixed or stretched parameter is no part of the χ².
            tested = (free & model.parameters.constrained)[constraints.parameter]
            idle = constraints.take(~tested & ~repeated).chi2(start_within(model, limits))
            saturated = float(model.saturated(np.asarray(dataset))[0])
            self._constant = saturated + self._constraint_weight * idle
            self.offset = self._constant - float(constraints.least[repeated].sum())
            self._tested = int(np.count_nonzero(tested & ~repeated))

    def visualize(self, args: Sequence[float]) -> None:
        """Draw the data and the model at these values, in the current figure."""
        from matplotlib import pyplot

        comparisons = self._part.model.compare(self._part.dataset, np.array(args))
        if len(comparisons) == 1:
            plot_comparison(comparisons[0])
            return
        # A sum of costs gives each one a single panel, which is divided here.
        figure, ax = pyplot.gcf(), pyplot.gca()
        place = ax.get_subplotspec()
        ax.remove()
        plot_comparisons(comparisons, figure.add_subfigure(place) if place else figure)

    def _value(self, args: Sequence[float]) -> float:
        value = self._evaluator.value(args) - self._constant
        if self._repeated and math.isfinite(value):
            value -= self._constraint_weight * self._repeated.chi2(np.array(args, dtype=float))
        return self._scale * value

    def _grad(self, args: Sequence[float]) -> Floats:
        gradient = self._evaluator.gradient(args)
        if repeated := self._repeated:
            slopes = repeated.slopes(np.array(args, dtype=np.float64))
            gradient[repeated.parameter] -= self._constraint_weight * slopes
        return self._scale * gradient

    def _has_grad(self) -> bool:
        return True

    def _ndata(self) -> float:
        model, dataset, *_ = self._part
        if not isinstance(model, BinnedLikelihood):
            return math.inf
        if self._points is None:
            bins = filled_bins(model, np.asarray(dataset)[0, : model.bins], self._limits)
            binned = [
                each.model for each in self._parts if isinstance(each.model, BinnedLikelihood)
            ]
            # Minuit takes a degree of freedom for each parameter, even one that fits nothing.
            flat = flat_directions(binned, self._limits, self._measured)
            self._points = bins + self._tested + flat
        return self._points

    @property
    def _items(self) -> "_Terms":
        return _Terms([self])


def cost_of(model: Likelihood, data: Any = None) -> Cost:
    """An iminuit cost, for events, one dataset, or the model's observations.

    It is −2 ln L, less the constant that makes a binned one a χ².
    """
    return Cost(model.widened(), model.as_dataset(data))


# With one of iminuit's costs on its left, `+` never calls a method of ours. But iminuit builds
# every sum by `items += other._items` wherever `other` is itself a sum. So a cost passes for a sum
# of one term, and its list of terms does the merging, however the sum was written.
iminuit.cost.CostSum.register(Cost)


class _Terms(UserList[Any]):
    """The terms of an iminuit sum that holds a `Cost`. They are merged whenever more join."""

    def __radd__(self, earlier: Iterable[Any]) -> Self:
        return type(self)(_merged([*earlier, *self]))

    def __iadd__(self, later: Iterable[Any]) -> Self:
        return type(self)(_merged([*self, *later]))

    def append(self, item: Any) -> None:
        self.data = _merged([*self, item])


def _merged(terms: list[Any]) -> list[Any]:
    """The terms, with copies of topstat's that share their limits and constraints."""
    terms = [copy.copy(term) if isinstance(term, Cost) else term for term in terms]
    own = [term for term in terms if isinstance(term, Cost)]
    others = [describe(term, annotations=True) for term in terms if not isinstance(term, Cost)]
    parts, measured = [term._part for term in own], {name for each in others for name in each}
    check_modifiers(parts)
    limits = common_limits(parts, others)
    for term, repeated in zip(own, repeated_constraints(parts), strict=True):
        term._place(limits, repeated, parts if term is own[0] else [], measured)
    # iminuit keeps the first limits that it meets, and those of its own costs are not ours to set.
    met: dict[str, Limits] = {}
    for term in terms:
        for name, ends in describe(term, annotations=True).items():
            if ends and name in limits and met.setdefault(name, tuple(ends)) != limits[name]:
                raise InputError(
                    f"{name} must stay from {limits[name][0]:g} to {limits[name][1]:g}, but the "
                    "sum would take the wider limits of an earlier cost; put topstat's cost first"
                )
    return terms

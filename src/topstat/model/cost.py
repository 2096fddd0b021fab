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
from topstat.model.costs.constraints import ConstraintTerms
from topstat.model.costs.sharing import Limits, Summand, common_limits, repeated_constraints
from topstat.model.costs.weighting import WeightedEvaluator
from topstat.model.evaluator import Evaluator
from topstat.model.ties import Tied
from topstat.plotting.comparison import plot_comparison, plot_comparisons


class Cost(iminuit.cost.Cost):
    """−2 ln L of one dataset, with its gradient, limits and fixed parameters.

    Make it with `model.cost(data)`. It runs the kernel that ensembles use. A binned cost is a χ²,
    as iminuit's own are: it is zero for a perfect fit (Baker and Cousins, NIM 221 (1984) 437),
    and Minuit's χ²/ndof is that of `topstat.goodness_of_fit`.

    Costs add with `+`, to each other and to iminuit's own. Parameters of one name are shared, and
    a constraint that several models put on one of them counts once.

    With weighted data, or channels that hold the same events, the cost is rescaled about its
    minimum, so that Minuit's errors and correlations are those of the sandwich covariance. Making
    such a cost therefore takes a fit.

    A derived quantity is a parameter too, which a term ties to its formula within a tenth of its
    error. MINOS is then right to 0.5%. If the formula bends, HESSE's errors can be off by a few
    percent, which `model.without_derived()` avoids.

    Attributes
    ----------
    offset : float
        The constant that was taken out: `cost(*values) + cost.offset` is pyhf's −2 ln L, and a
        fit's `twice_nll`. It is zero for an unbinned cost. In a sum, each term has its own. With
        weighted data it gives −2 ln L over the mean weight, and only at the minimum.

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
        super().__init__({}, verbose=0)
        self._summand = Summand(model, dataset, self._constraints_of(model, dataset))
        rescaled = model.shares_events or model.weighted_rows(dataset)
        self._evaluator = (WeightedEvaluator if rescaled else Evaluator)(model, dataset)
        self._function: Any = self._evaluator
        if model.parameters.derived.any():
            self._function = Tied.for_minuit(self._evaluator, model, dataset)
        nothing = np.zeros(len(self._summand.constraints.parameter), np.bool_)
        self._place(self._summand.limits, nothing, [self._summand], set())

    @staticmethod
    def _constraints_of(model: Any, dataset: Sized) -> ConstraintTerms:
        return ConstraintTerms.of(model, dataset)

    @staticmethod
    def _check_names(summands: Sequence[Summand]) -> None:
        """Refuse a sum in which one name stands for two things."""

    def _place(
        self,
        limits: dict[str, Limits],
        repeated: Bools,
        summands: list[Summand],
        measured: set[str],
    ) -> None:
        """Become a term of a sum, in which other terms count the `repeated` constraints.

        One term counts the flat directions of all the `summands`, and the others are given none.
        iminuit's own costs have `measured` some parameters.
        """
        model, _, constraints = self._summand
        self._parameters = {name: limits[name] for name in model.parameters.names}
        self._repeated = constraints.take(repeated) if repeated.any() else None
        self._constant = self.offset = 0.0

    def visualize(self, args: Sequence[float]) -> None:
        """Draw the data and the model at these values, in the current figure."""
        from matplotlib import pyplot

        comparisons = self._summand.model.compare(self._summand.dataset, np.array(args))
        if len(comparisons) == 1:
            plot_comparison(comparisons[0])
            return
        # A sum of costs gives each one a single panel, which is divided here.
        figure, ax = pyplot.gcf(), pyplot.gca()
        place = ax.get_subplotspec()
        ax.remove()
        plot_comparisons(comparisons, figure.add_subfigure(place) if place else figure)

    def _value(self, args: Sequence[float]) -> float:
        value = self._function.value(args) - self._constant
        if self._repeated and math.isfinite(value):
            value -= self._repeated.chi2(np.array(args, dtype=float))
        return value

    def _grad(self, args: Sequence[float]) -> Floats:
        gradient = self._function.gradient(args)
        if repeated := self._repeated:
            slopes = repeated.slopes(np.array(args, dtype=np.float64))
            gradient[repeated.parameter] -= slopes
        return gradient

    def _has_grad(self) -> bool:
        return True

    def _ndata(self) -> float:
        return math.inf

    @property
    def _items(self) -> "_Terms":
        return _Terms([self])


def cost_of(model: Likelihood, data: Any = None) -> Cost:
    """The likelihood as an iminuit cost function: −2 ln L of one dataset.

    Parameters
    ----------
    data
        A table of events, or one dataset.

    Returns
    -------
    Cost
        For `iminuit.Minuit`, with its gradient, limits and fixed parameters.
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
    summands, measured = [term._summand for term in own], {name for each in others for name in each}
    for kind in dict.fromkeys(type(term) for term in own):
        kind._check_names(summands)
    limits = common_limits(summands, others)
    for term, repeated in zip(own, repeated_constraints(summands), strict=True):
        term._place(limits, repeated, summands if term is own[0] else [], measured)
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

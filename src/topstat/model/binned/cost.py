"""A binned model's iminuit cost, which is a χ² with degrees of freedom."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from topstat._support.arrays import Bools
from topstat._support.errors import InputError
from topstat.model.binned.datasets import BinnedLikelihood
from topstat.model.binned.freedom import filled_bins, flat_directions, start_within
from topstat.model.binned.uses import DERIVED, SIMULATION_ERRORS, SMOOTH, Use, uses_of
from topstat.model.cost import Cost
from topstat.model.costs.constraints import ConstraintTerms
from topstat.model.costs.sharing import RENAME, Limits, Summand
from topstat.model.costs.weighting import WeightedEvaluator


class BinnedCost(Cost):
    """−2 ln L, less its value for a perfect fit."""

    @staticmethod
    def _constraints_of(model: Any, dataset: Sized) -> ConstraintTerms:
        """Placeholders are included."""
        places, poisson, factor, origin, width, skew, _ = model.configuration.constraints
        data = np.asarray(dataset)[0, model.bins : model.bins + len(places)]
        least, counts = np.log(2 * np.pi * width**2), data[poisson]
        centre, width = origin + data / factor, np.where(poisson, width, width / factor)
        least[poisson] = 2 * (counts + gammaln(counts + 1) - xlogy(counts, counts))
        return ConstraintTerms(places.astype(np.intp), centre, width, skew, poisson, least)

    @staticmethod
    def _check_names(summands: Sequence[Summand]) -> None:
        seen: dict[str, Use] = {}
        for source in (model.specification for model in _binned(summands)):
            for name, own in uses_of(source).items():
                # A physical quantity is the same one, however each model depends on it.
                if own.kind in (SMOOTH, DERIVED) or source.declared(name).is_rescaled:
                    continue
                if clash := _clash(name, seen.setdefault(name, own), own):
                    raise InputError(f"{name} {clash}, so their sum cannot share it; {RENAME}")

    def _place(
        self,
        limits: dict[str, Limits],
        repeated: Bools,
        summands: list[Summand],
        measured: set[str],
    ) -> None:
        super()._place(limits, repeated, summands, measured)
        (model,), constraints = _binned([self._summand]), self._summand.constraints
        self._limits, self._summands, self._measured = limits, summands, measured
        self._points: float | None = None
        free = np.array([low < high for low, high in map(limits.__getitem__, model.start)])
        # The constraint of a fixed or stretched parameter is no part of the χ².
        tested = (free & model.parameters.constrained)[constraints.parameter]
        idle = constraints.take(~tested & ~repeated).chi2(start_within(model, limits))
        self._constant = self._saturated(model) + idle
        self.offset = self._constant - float(constraints.least[repeated].sum())
        self._tested = int(np.count_nonzero(tested & ~repeated))

    def _saturated(self, model: BinnedLikelihood) -> float:
        """The evaluator's value for a perfect fit."""
        (_, dataset, constraints), weighted = self._summand, self._evaluator
        if not isinstance(weighted, WeightedEvaluator):
            return float(model.saturated(np.asarray(dataset))[0])
        best, parameters = weighted.best, model.parameters
        rates = model.expected(best)[: model.bins]
        deviance = weighted.sandwich.deviance(rates, model.centres(np.asarray(dataset)))
        idle = (parameters.fixed | ~parameters.constrained)[constraints.parameter]
        return weighted.value(best) - deviance - constraints.take(idle).chi2(parameters.start)

    def _ndata(self) -> float:
        if self._points is None:
            (model,), limits = _binned([self._summand]), self._limits
            bins = filled_bins(model, np.asarray(self._summand.dataset)[0, : model.bins], limits)
            # Minuit takes a degree of freedom for each parameter, even one that fits nothing.
            flat = flat_directions(_binned(self._summands), limits, self._measured)
            terms = len(model.specification.derived) + len(model.specification.penalties)
            self._points = bins + self._tested + flat + terms
        return self._points


def binned_cost_of(model: BinnedLikelihood, data: Any = None) -> Cost:
    """The likelihood as an iminuit cost function. It is a χ²: zero for a perfect fit.

    Parameters
    ----------
    data
        A table of events, or one dataset; by default, the model's own observations.

    Returns
    -------
    Cost
        For `iminuit.Minuit`, with its gradient, limits and fixed parameters.
    """
    return BinnedCost(model.widened(), model.as_dataset(data))


def _binned(summands: Sequence[Summand]) -> list[BinnedLikelihood]:
    return [each.model for each in summands if isinstance(each.model, BinnedLikelihood)]


def _clash(name: str, first: Use, second: Use) -> str:
    """How a name stands for two things, or nothing if it does not."""
    uses = first, second
    kinds = [use.kind.replace("histosys", "normsys") for use in uses]
    bins = [max((channel.bins for channel in use.carriers), default=0) for use in uses]
    if kinds[0] != kinds[1]:
        return f"is a {kinds[0]} in one cost and a {kinds[1]} in another"
    if second.kind == "shapefactor" and bins[0] != bins[1]:
        return f"has {bins[0]} bins in one cost and {bins[1]} in another"
    if second.kind in SIMULATION_ERRORS and _errors(name, first) != _errors(name, second):
        return f"is the {second.kind} of other templates in each cost"
    return ""


def _errors(name: str, use: Use) -> dict[tuple[str, str], list[list[float]]]:
    return {
        (channel.name, each.name): np.array([each.nominal, each.per_bin[name].errors]).tolist()
        for channel, templates in use.carriers.items()
        for each in templates
    }

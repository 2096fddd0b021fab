"""Any likelihood as an iminuit cost."""

from collections.abc import Sequence, Sized

import iminuit.cost
import numpy as np

from topstat.arrays import Floats
from topstat.likelihood.base import Likelihood
from topstat.likelihood.evaluator import Evaluator
from topstat.plotting.comparison import plot_comparison, plot_comparisons


class Cost(iminuit.cost.Cost):
    """−2 ln L of one dataset, with its gradient, limits and fixed parameters.

    It runs the kernel that ensembles use, and adds to iminuit's own costs with `+`.
    """

    def __init__(self, model: Likelihood, dataset: Sized) -> None:
        parameters = model.parameters
        # iminuit fixes a parameter whose limits coincide.
        lower = np.where(parameters.fixed, parameters.start, parameters.lower).tolist()
        upper = np.where(parameters.fixed, parameters.start, parameters.upper).tolist()
        limits = zip(lower, upper, strict=True)
        super().__init__(dict(zip(parameters.names, limits, strict=True)), verbose=0)
        self._model, self._dataset = model, dataset
        self._evaluator = Evaluator(model, dataset)

    def visualize(self, args: Sequence[float]) -> None:
        """Draw the data and the model at these values, in the current figure."""
        from matplotlib import pyplot

        comparisons = self._model.compare(self._dataset, np.array(args))
        if len(comparisons) == 1:
            plot_comparison(comparisons[0])
            return
        # A sum of costs gives each one a single panel, which is divided here.
        figure, ax = pyplot.gcf(), pyplot.gca()
        place = ax.get_subplotspec()
        ax.remove()
        plot_comparisons(comparisons, figure.add_subfigure(place) if place else figure)

    def _value(self, args: Sequence[float]) -> float:
        return self._evaluator.value(args)

    def _grad(self, args: Sequence[float]) -> Floats:
        return self._evaluator.gradient(args)

    def _has_grad(self) -> bool:
        return True

    def _ndata(self) -> float:
        return self._model.data_points(self._dataset)

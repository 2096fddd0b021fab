"""Goodness of fit against the saturated model."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import chdtrc, chdtri

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.sources import OwnModel, Supply
from topstat.inference.asymptotics import Choice, deviance_is_chi2
from topstat.inference.covariance import covariance_of
from topstat.inference.profile import Profile
from topstat.inference.results import HypothesisTest, number, sentences
from topstat.inference.toys import (
    Sampled,
    ToyCount,
    ToySet,
    count_toys,
    minima,
    sampled_tails,
    tail_values,
)
from topstat.model.base import Likelihood, check_is_model
from topstat.model.binned.model import BinnedModel
from topstat.plotting.hypotheses import Tails, plot_tails
from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_FEW_EVENTS = 5


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(HypothesisTest):
    """The result of `goodness_of_fit`.

    Attributes
    ----------
    deviance
        −2 ln of the best fit's likelihood over the saturated model's.
    degrees_of_freedom
        The number of filled bins, less that of the free parameters without a constraint.
    p_value
        The chance of a deviance at least as large if the model is right: from toys if there were
        any, and else `asymptotic_p_value`.
    p_value_error
        Its error from the finite number of toys; NaN without toys.
    asymptotic_p_value
        That from the χ² distribution. It needs a degree of freedom, and is doubtful with
        `sparse_bins`.
    sparse_bins
        The number of bins that expect under five events.
    toys
        How many toys were `generated` and `failed`; None if there were none.
    tails
        The curves that `plot` draws.
    """

    deviance: float
    degrees_of_freedom: int
    p_value: float
    p_value_error: float
    asymptotic_p_value: float
    sparse_bins: int
    toys: ToyCount | None
    tails: Tails = field(repr=False)

    @property
    def p_text(self) -> str:
        """The p-value in words. If no toy was as far off as the data, it is an upper limit."""
        if self.toys and self.p_value == 0:
            return f"under {3 / (self.toys.generated - self.toys.failed):.1g}"
        return number(self.p_value, self.p_value_error)

    def bare_tables(self) -> list[Table]:
        rows = [
            ["deviance", f"{self.deviance:.3f}"],
            ["degrees of freedom", str(self.degrees_of_freedom)],
            ["p-value, asymptotic", number(self.asymptotic_p_value)],
        ]
        if self.toys:
            rows.append(["p-value, from toys", self.p_text])
        sparse = f"Bins that expect under {_FEW_EVENTS} events: {self.sparse_bins}."
        note = sentences(
            [
                self.degrees_of_freedom == 0 and "The model can match any data, so χ² has no test.",
                self.sparse_bins and sparse,
                str(self.toys or ""),
            ]
        )
        return [Table("Goodness of fit", ["", "value"], rows, note)]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The deviance's tail probability, with the observed value."""
        return plot_tails(self.tails, self.deviance, "deviance", ax=ax)


def goodness_of_fit(
    model: Likelihood,
    data: Any = None,
    *,
    toys: int | None = None,
    asymptotic: bool = False,
    seed: int = 0,
    workers: int | None = None,
) -> GoodnessOfFit:
    """Test whether a binned model describes the data, against the saturated model.

    The saturated model matches every count and auxiliary measurement exactly. Twice the log of its
    likelihood over the best fit's is the deviance, which follows a χ² distribution if the bins hold
    enough events. Otherwise the p-value comes from toys, drawn at the best fit. The constraint of a
    fixed parameter is no part of the test, nor is one that is there only for pyhf's sake.

    Parameters
    ----------
    model
        A binned likelihood. For a `Mixture`, test its workspace.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    toys
        The number of pseudo-experiments. By default, toys are run only where χ² does not hold.
    asymptotic
        Use χ², however few the events are. Do not give `toys` too.
    seed
        The seed of the toys.
    workers
        The number of threads; by default, one for each core. It does not change the result.

    Returns
    -------
    GoodnessOfFit
        It has the `deviance`, the `degrees_of_freedom` and the `p_value`. A small p-value means a
        poor fit.

    Examples
    --------
    Two bins that should be equal hold 110 and 90 events, so χ² ≈ 10²/100 + 10²/100:

    >>> import topstat
    >>> def counts(left, right):
    ...     events = {"x": [0.5] * left + [1.5] * right}
    ...     return {"all": topstat.Histogram.fill(events, {"x": [0, 1, 2]})}
    >>> flat = topstat.Sample(counts(50, 50), "mu", statistics=False)
    >>> model = topstat.build_model({"flat": flat}, counts(110, 90), poi="mu")
    >>> test = topstat.goodness_of_fit(model)
    >>> print(f"{test.deviance:.1f} for {test.degrees_of_freedom}, p = {test.p_value:.2f}")
    2.0 for 1, p = 0.16
    """
    check_is_model(model)
    choice = Choice(toys, asymptotic, seed, workers)
    if not isinstance(model, BinnedModel):
        raise InputError("the saturated model needs bins; test this model's workspace instead")
    # A penalty is no measurement, and says nothing of how well the model describes the data.
    model = model.without_penalties().without_derived()
    profile = Profile(
        model, _without_idle_constraints(model, np.array(model.as_dataset(data), float))
    )
    best, parameters = profile.best, model.parameters
    deviance = plain = max(best.twice_nll - float(model.saturated(profile.dataset)[0]), 0.0)
    expected, at_start = (
        model.expected(at)[: model.bins] for at in (best.values, parameters.start)
    )
    if profile.sandwich:
        deviance = profile.sandwich.deviance(expected, model.centres(profile.dataset))
    # A bin that no sample fills tests nothing, and a flat direction fits nothing.
    filled = (expected > 0) | (at_start > 0)
    free = parameters.freedom
    flat = covariance_of(profile).flat if best.undetermined.any() else 0
    freedom = max(int(filled.sum() - free + flat), 0)
    values = tail_values(deviance, chdtri(max(freedom, 1), 1e-3))
    from_chi2 = float(chdtrc(freedom, deviance)) if freedom else math.nan
    result = GoodnessOfFit(
        deviance=deviance,
        degrees_of_freedom=freedom,
        p_value=from_chi2,
        p_value_error=math.nan,
        asymptotic_p_value=from_chi2,
        sparse_bins=int(np.count_nonzero(expected[filled] < _FEW_EVENTS)),
        toys=None,
        tails=Tails(values, {"χ²": chdtrc(freedom or math.nan, values)}),
    )
    result = profile.noted(result, parameters.poi)

    def chi2_holds() -> bool:
        if profile.sandwich and not profile.sandwich.shared:
            return True
        # A parameter that a bound holds takes up less than a whole degree of freedom.
        if (profile.at_bound() & ~parameters.constrained).any():
            return False
        return not freedom or deviance_is_chi2(model.poisson_means(best.values), freedom)

    if (plan := choice.plan(model, chi2_holds)) is None:
        return result
    plan = replace(plan, keep_data=True)
    source = _Toys(dict(zip(parameters.names, best.values.tolist(), strict=True)))
    drawn = ToySet(profile, best.values, plan, "toys at the best fit", reweighted=False)
    (fitted,) = drawn.fit({}, source=source)
    deviances: Floats = minima(fitted) - model.saturated(np.asarray(fitted.data))
    if profile.sandwich:
        deviances = profile.sandwich.as_chi2(deviances)
        deviance = float(profile.sandwich.as_chi2(np.array(plain)))
    sample = Sampled(drawn.tied(deviances, fitted, deviance))
    p, tails = sample.p_value(deviance), sampled_tails({"toys": sample}, deviance)
    both = Tails(
        tails.values, {"χ²": chdtrc(freedom or math.nan, tails.values), **tails.probabilities}
    )
    return replace(
        result, p_value=p.value, p_value_error=p.error, toys=count_toys(plan, sample), tails=both
    )


class _Toys(OwnModel):
    def supply(self, model: Any) -> Supply:
        own = super().supply(model)
        return replace(own, draw=lambda n, rng: _without_idle_constraints(model, own.draw(n, rng)))


def _without_idle_constraints(model: BinnedModel, datasets: Any) -> Floats:
    """Set the auxiliary data of fixed and stretched parameters to their expectation, in place.

    pyhf gives an empty bin a fixed parameter with a constraint. Redrawn, its datum would add
    to each toy's deviance and not to the data's, and make every fit look good. So would a
    stretched parameter's, which is too wide for the fit to follow.
    """
    expectation = model.auxiliary(model.parameters.start, 1, None)[0]
    idle = model.parameters.fixed | ~model.parameters.constrained
    entries = np.flatnonzero(idle[model.auxiliary_parameters])
    datasets[:, model.bins + entries] = expectation[entries]
    return datasets

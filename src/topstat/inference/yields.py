"""Expected yields before and after the fit, with their errors."""

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from topstat._support.arrays import Floats
from topstat._support.errors import unknown_name
from topstat.inference.covariance import covariance_of
from topstat.inference.profile import Profile
from topstat.inference.results import Result, number, sentences
from topstat.model.base import Likelihood, check_is_model
from topstat.plotting.comparison import Comparison, plot_with_ratio, plot_with_ratios
from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

_ROWS_AT_ONCE = 1024
# After a fit, large variations cancel each other, and only true derivatives keep them in step.
_POSTFIT_STEP = 1e-2


@dataclass(frozen=True, eq=False)
class Yield:
    """Expected events in each bin and in all of them, with their errors."""

    bins: Floats
    bin_errors: Floats
    value: float
    error: float


@dataclass(frozen=True, eq=False)
class ChannelYields:
    """One channel in one observable. `total` is the sum of the `samples`."""

    channel: str
    observable: str
    edges: Floats
    data: Floats
    samples: dict[str, Yield]
    total: Yield

    def comparison(self) -> Comparison:
        """The form that is drawn."""
        stack = {name: each.bins for name, each in self.samples.items()}
        bare = Comparison(self.channel, self.observable, self.edges, self.data, stack)
        return replace(bare, error=self.total.bin_errors)

    def plot(self, *, ax: "Axes | None" = None, log: bool = False) -> list["Artist"]:
        """The data on the stacked samples, with the total's error and a ratio panel."""
        return plot_with_ratio(self.comparison(), ax=ax, log=log)


@dataclass(frozen=True, eq=False, repr=False)
class Yields(Result):
    """An unbinned model has one entry of `channels` for each subsample and observable.

    `held` names the parameters on a bound, whose errors are not propagated.
    """

    prefit: bool
    channels: tuple[ChannelYields, ...]
    held: tuple[str, ...]

    def __getitem__(self, channel: str) -> ChannelYields:
        names = [each.channel for each in self.channels]
        if channel not in names:
            raise unknown_name("channel", channel, names)
        return self.channels[names.index(channel)]

    def bare_tables(self) -> list[Table]:
        tables = []
        for name in dict.fromkeys(each.channel for each in self.channels):
            channel = self[name]
            parts = [*channel.samples.items(), ("total", channel.total)]
            rows = [[sample, number(each.value, each.error)] for sample, each in parts]
            rows.append(["data", f"{channel.data.sum():.10g}"])
            title = f"{'Pre' if self.prefit else 'Post'}-fit yields{name and ' in '}{name}"
            tables.append(Table(title, ["sample", "events"], rows))
        note = sentences([len(self.held) and f"On a bound, with no error: {', '.join(self.held)}."])
        return [*tables[:-1], replace(tables[-1], note=note)]

    def plot(self, *, figure: "FigureBase | None" = None, log: bool = False) -> list["Artist"]:
        """A panel for each channel, in `figure` or a new one."""
        return plot_with_ratios([each.comparison() for each in self.channels], figure, log=log)


def yields(model: Likelihood, data: Any = None, *, prefit: bool = False) -> Yields:
    """The yields at the best fit or, with `prefit`, at the constraints' centres.

    Errors are propagated linearly: with the fit's covariance, or before the fit from each
    constraint's ±1σ variation.
    """
    check_is_model(model)
    model = model.widened()
    parameters, dataset = model.parameters, model.as_dataset(data)
    held: tuple[str, ...] = ()
    if prefit:
        (centre, width), varied = model.prefit(), parameters.constrained & ~parameters.fixed
        values = np.where(
            varied, np.clip(centre, parameters.lower, parameters.upper), parameters.start
        )
        covariance = np.diag(np.where(varied, width**2, 0.0))
    else:
        profile = Profile(model, dataset)
        values, covariance = profile.best.values, covariance_of(profile).matrix
        held = tuple(parameters.names[i] for i in np.flatnonzero(profile.on_bound()))
    steps = np.sqrt(np.diag(covariance)) * (1.0 if prefit else _POSTFIT_STEP)
    errors = _propagated(_slopes(model, dataset, values, steps), covariance)
    channels = []
    for comparison in model.compare(dataset, values):
        table = _with_sums(comparison)
        own, errors = np.split(errors, [table.size])
        *samples, total = (
            Yield(row[:-1], spread[:-1], float(row[-1]), float(spread[-1]))
            for row, spread in zip(table, own.reshape(table.shape), strict=True)
        )
        place = comparison.channel, comparison.observable, comparison.edges, comparison.data
        channels.append(
            ChannelYields(*place, dict(zip(comparison.expected, samples, strict=True)), total)
        )
    found = Yields(prefit, tuple(channels), held)
    return found if prefit else profile.noted(found, parameters.poi)


def _with_sums(comparison: Comparison) -> Floats:
    """A row per sample and a column per bin, each followed by their sum."""
    table = np.array(list(comparison.expected.values()))
    table = np.vstack([table, table.sum(axis=0)])
    return np.column_stack([table, table.sum(axis=1)])


def _slopes(model: Likelihood, dataset: Sized, values: Floats, steps: Floats) -> sparse.csr_array:
    """Each yield's slope by each parameter. It is sparse: many parameters touch only one bin."""

    def table(at: Floats) -> Floats:
        return np.concatenate([_with_sums(each).ravel() for each in model.compare(dataset, at)])

    lows = np.maximum(values - steps, model.parameters.lower)
    highs = np.minimum(values + steps, model.parameters.upper)
    rows = [sparse.csr_array((1, len(table(values))))] * len(values)
    for i in np.flatnonzero(highs > lows):
        low, high = values.copy(), values.copy()
        low[i], high[i] = lows[i], highs[i]
        rows[i] = sparse.csr_array((table(high) - table(low))[None] / (highs[i] - lows[i]))
    return sparse.vstack(rows).T.tocsr()


def _propagated(slopes: sparse.csr_array, covariance: Floats) -> Floats:
    """√diag(J C Jᵀ)."""
    parts = (slopes[i : i + _ROWS_AT_ONCE] for i in range(0, slopes.shape[0], _ROWS_AT_ONCE))
    variances = np.concatenate([part.multiply(part @ covariance).sum(axis=1) for part in parts])
    return np.sqrt(np.maximum(variances, 0.0))

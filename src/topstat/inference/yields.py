"""Expected yields before and after the fit, with their errors."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from topstat._support.arrays import Floats
from topstat._support.errors import unknown_name
from topstat.inference.covariance import Covariance, covariance_of
from topstat.inference.profile import Profile
from topstat.inference.results import Result, number, sentences
from topstat.model.base import Likelihood, check_is_model
from topstat.model.binned.model import BinnedModel
from topstat.plotting.comparison import Comparison, plot_with_ratio, plot_with_ratios, plot_within
from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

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
    """One channel in one observable, or by bin number. `total` is the sum of the `samples`.

    A binned channel of several observables is drawn as its `projections` on them.
    """

    channel: str
    observable: str
    edges: Floats
    data: Floats
    samples: dict[str, Yield]
    total: Yield
    projections: tuple[Comparison, ...] = field(default=(), repr=False)

    def comparison(self) -> Comparison:
        """The form in which its own bins are drawn."""
        stack = {name: each.bins for name, each in self.samples.items()}
        bare = Comparison(self.channel, self.observable, self.edges, self.data, stack)
        return replace(bare, error=self.total.bin_errors)

    def panels(self) -> list[Comparison]:
        """What is drawn: its projections, or else its own bins."""
        return list(self.projections) or [self.comparison()]

    def plot(
        self, *, ax: "Axes | None" = None, log: bool = False, observable: str | None = None
    ) -> list["Artist"]:
        """The data on the stacked samples, with the total's error and a ratio panel.

        Several projections divide `ax`, or get a new figure. `observable` chooses one of them.
        """
        panels = self.panels()
        if observable is not None:
            names = [each.observable for each in panels]
            if observable not in names:
                raise unknown_name("observable", observable, names)
            panels = [panels[names.index(observable)]]
        if len(panels) == 1:
            return plot_with_ratio(panels[0], ax=ax, log=log)
        if ax is None:
            return plot_with_ratios(panels, log=log)
        return plot_within(panels, ax, log=log)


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

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, in the likelihood's own bins."""
        content = super().to_dict()
        for channel in content["channels"]:
            del channel["projections"]
        return content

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

    def panels(self) -> list[Comparison]:
        """What is drawn, channel by channel."""
        return [panel for each in self.channels for panel in each.panels()]

    def plot(self, *, figure: "FigureBase | None" = None, log: bool = False) -> list["Artist"]:
        """A panel for each channel and observable, in `figure` or a new one."""
        return plot_with_ratios(self.panels(), figure, log=log)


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
        covariance = Covariance.independent(np.where(varied, width, 0.0), model.local)
    else:
        profile = Profile(model, dataset)
        values, covariance = profile.best.values, covariance_of(profile)
        held = tuple(parameters.names[i] for i in np.flatnonzero(profile.on_bound()))
    comparisons = drawn = model.compare(dataset, values)
    matrices: list[list[sparse.csr_array]] = [[] for _ in drawn]
    if isinstance(model, BinnedModel):
        comparisons = model.compare_bins(dataset, values)
        matrices = [[m for _, m in model.projections(c.channel).values()] for c in comparisons]
    step = 1.0 if prefit else _POSTFIT_STEP
    errors = _propagated(model, dataset, values, covariance, step, _Sums(comparisons, matrices))
    channels, first = [], 0
    for comparison, own_matrices in zip(comparisons, matrices, strict=True):
        table = _with_sums(comparison)
        own = errors[first : (first := first + table.size)]
        *samples, total = (
            Yield(row[:-1], spread[:-1], float(row[-1]), float(spread[-1]))
            for row, spread in zip(table, own.reshape(table.shape), strict=True)
        )
        projections = tuple(
            replace(each, error=errors[first : (first := first + len(each.data))])
            for each in drawn
            if own_matrices and each.channel == comparison.channel
        )
        place = comparison.channel, comparison.observable, comparison.edges, comparison.data
        by_name = dict(zip(comparison.expected, samples, strict=True))
        channels.append(ChannelYields(*place, by_name, total, projections))
    found = Yields(prefit, tuple(channels), held)
    return found if prefit else profile.noted(found, parameters.poi)


def _with_sums(comparison: Comparison) -> Floats:
    """A row per sample and a column per bin, each followed by their sum."""
    table = np.array(list(comparison.expected.values()))
    table = np.vstack([table, table.sum(axis=0)])
    return np.column_stack([table, table.sum(axis=1)])


class _Sums:
    """Matrices that give the tables of `_with_sums`, each followed by its total's projections.

    `bins` takes stacked yields to the tables' bins. `totals` takes those to the rows' sums, and
    to the projections' intervals.
    """

    def __init__(
        self, comparisons: Sequence[Comparison], projections: Sequence[Sequence[sparse.csr_array]]
    ) -> None:
        entries, sums, weights, first, stacked = [], [], [], 0, 0
        for each, matrices in zip(comparisons, projections, strict=True):
            samples, bins = len(each.expected), len(each.data)
            places = first + np.arange((samples + 1) * (bins + 1)).reshape(samples + 1, -1)
            own = stacked + np.arange(samples * bins)
            entries += [(places[:-1, :-1].ravel(), own), (np.tile(places[-1, :-1], samples), own)]
            sums.append((np.repeat(places[:, -1], bins), places[:, :-1].ravel()))
            first, stacked = first + places.size, stacked + len(own)
            weights.append(np.ones((samples + 1) * bins))
            for matrix in map(sparse.coo_array, matrices):
                sums.append((first + matrix.row, places[-1, matrix.col]))
                weights.append(matrix.data)
                first += matrix.shape[0]
        rows, columns = np.hstack(entries)
        self.bins = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (first, stacked))
        self.totals = sparse.csr_array((np.hstack(weights), tuple(np.hstack(sums))), (first, first))


def _propagated(
    model: Likelihood,
    dataset: Sized,
    values: Floats,
    covariance: Covariance,
    step: float,
    sums: _Sums,
) -> Floats:
    """The tables' errors, from their slopes along each of the covariance's moves."""
    lower, upper = model.parameters.lower, model.parameters.upper

    def slopes(move: Floats, up: float, down: float) -> Floats:
        high, low = (model.stacked_yields(dataset, values + t * move) for t in (up, -down))
        return sums.bins @ (high - low) / (up + down)

    def room(move: Floats) -> float:
        """How much of a step stays within the bounds."""
        gaps = np.where(move > 0, upper, lower) - values
        return float(np.min(gaps[move != 0] / move[move != 0], initial=step))

    variances = np.zeros(sums.bins.shape[0])
    for move in covariance.moves.T:
        if (up := room(move)) + (down := room(-move)) > 0:
            change = slopes(move, up, down)
            variances += (change + sums.totals @ change) ** 2
    # Yields are linear in a bin's own parameters, and each bin's moves are independent.
    for move in covariance.local_moves:
        squares = slopes(move, step, step) ** 2
        variances += squares + sums.totals.power(2) @ squares
    return np.sqrt(variances)

"""Expected yields before and after the fit, with their errors."""

from collections.abc import Collection, Sequence, Sized
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, unknown_name
from topstat.blinding import has_asimov_observations
from topstat.fitting.bounds import shortened
from topstat.inference.covariance import Covariance
from topstat.inference.flat_priors import covariance_within_ranges
from topstat.inference.profile import Profile
from topstat.inference.results import Result, number, sentences
from topstat.inference.transfer import for_masked, transferred
from topstat.model.base import Likelihood, check_is_model
from topstat.model.binned.model import BinnedModel
from topstat.plotting.comparison import (
    DATA,
    Comparison,
    plot_with_ratio,
    plot_with_ratios,
    plot_within,
)
from topstat.plotting.style import current, worded
from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

# After a fit, large variations cancel each other, and only true derivatives keep them in step.
_POSTFIT_STEP = 1e-2
# Regions whose yields differ by more than this factor need a logarithmic axis.
_LINEAR_RANGE = 30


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

    A binned channel of several observables is drawn as its `projections` on them. A `masked` one
    was not fitted, and its `data` are NaN. The other fields after `total` serve only plots, and are
    those of a `Comparison`.
    """

    channel: str
    observable: str
    edges: Floats
    data: Floats
    samples: dict[str, Yield]
    total: Yield
    projections: tuple[Comparison, ...] = field(default=(), repr=False)
    data_variances: Floats | None = field(default=None, repr=False)
    data_label: str = field(default=DATA, repr=False)
    stage: str = field(default="", repr=False)
    masked: bool = False

    def comparison(self) -> Comparison:
        """The form in which its own bins are drawn."""
        stack = {name: each.bins for name, each in self.samples.items()}
        bare = Comparison(self.channel, self.observable, self.edges, self.data, stack)
        return replace(bare, error=self.total.bin_errors, data_variances=self.data_variances)

    def panels(self) -> list[Comparison]:
        """What is drawn: its projections, or else its own bins."""
        panels = self.projections or [self.comparison()]
        stage = f"{self.stage}, masked" if self.masked else self.stage
        return [replace(each, data_label=self.data_label, stage=stage) for each in panels]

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

    `prefit` says that nothing was fitted. `held` names the parameters on a bound, whose errors are
    not propagated. `unfitted` names those that the fit did not move, since it was another model's
    or their channels are masked. Of masked channels' parameters, those `at_start` have neither a
    fit nor a prior, and the `undetermined` ones a fit that gives no error.
    """

    prefit: bool
    channels: tuple[ChannelYields, ...]
    held: tuple[str, ...]
    unfitted: tuple[str, ...] = field(default=(), repr=False)
    at_start: tuple[str, ...] = field(default=(), repr=False)
    undetermined: tuple[str, ...] = field(default=(), repr=False)

    def __getitem__(self, channel: str) -> ChannelYields:
        names = [each.channel for each in self.channels]
        if channel not in names:
            raise unknown_name("channel", channel, names)
        return self.channels[names.index(channel)]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, in the likelihood's own bins."""
        content = super().to_dict()
        shown = [each.name for each in fields(ChannelYields) if each.repr]
        content["channels"] = [{key: each[key] for key in shown} for each in content["channels"]]
        if any(each.masked for each in self.channels):
            content |= {n: list(getattr(self, n)) for n in ("unfitted", "at_start", "undetermined")}
        return content

    def bare_tables(self) -> list[Table]:
        tables = []
        for name in dict.fromkeys(each.channel for each in self.channels):
            channel = self[name]
            parts = [*channel.samples.items(), ("total", channel.total)]
            rows = [[sample, number(each.value, each.error)] for sample, each in parts]
            rows += [[channel.data_label, f"{channel.data.sum():.10g}"]] * bool(channel.data_label)
            title = f"{'Pre' if self.prefit else 'Post'}-fit yields{name and ' in '}{name}"
            tables.append(Table(title + " (masked)" * channel.masked, ["sample", "events"], rows))
        unfitted = dict.fromkeys(name.partition("[")[0] for name in self.unfitted)
        note = sentences(
            [
                len(self.held) and f"On a bound, with no error: {', '.join(self.held)}.",
                len(unfitted) and f"Not in the fit, and so as before it: {shortened(unfitted)}.",
                len(self.at_start)
                and "Only in masked channels, and so at their starting values, with no error: "
                f"{shortened(self.at_start)}.",
                len(self.undetermined)
                and f"The fit does not determine {shortened(self.undetermined)}, so the masked "
                "channels' errors may be too small.",
            ]
        )
        return [*tables[:-1], replace(tables[-1], note=note)]

    def panels(self) -> list[Comparison]:
        """What is drawn, channel by channel."""
        return [panel for each in self.channels for panel in each.panels()]

    def plot(
        self,
        *,
        figure: "FigureBase | None" = None,
        log: bool = False,
        channels: Sequence[str] = (),
        summary: bool = False,
    ) -> list["Artist"]:
        """A panel for each channel and observable, in `figure` or a new one.

        `channels` are the only ones to draw. A `summary` is one panel, with a bin for each.
        """
        chosen = [self[name].channel for name in channels]
        own = [c for name in chosen for c in self.channels if c.channel == name] or self.channels
        panels = [summary_of(own)] if summary else [p for each in own for p in each.panels()]
        return plot_with_ratios(panels, figure, log=log)


def summary_of(channels: Sequence[ChannelYields]) -> Comparison:
    """A bin for each channel, with its total. One whose data are hidden has no point."""
    first: dict[str, ChannelYields] = {}
    for each in channels:
        first.setdefault(each.channel, each)
    own = list(first.values())
    totals = [each.total.value for each in own]
    samples = dict.fromkeys(name for each in own for name in each.samples)
    counts, variances = np.array(
        [
            [c.data.sum(), (c.data if c.data_variances is None else c.data_variances).sum()]
            for c in own
        ]
    ).T * [1.0 if each.data_label else np.nan for each in own]
    return Comparison(
        channel="",
        observable="",
        edges=np.arange(len(own) + 1) - 0.5,
        data=counts,
        expected={
            name: np.array([c.samples[name].value if name in c.samples else 0.0 for c in own])
            for name in samples
        },
        error=np.array([each.total.error for each in own]),
        data_label=next((each.data_label for each in own if each.data_label), ""),
        data_variances=variances,
        stage=own[0].stage,
        regions=[
            worded("{} (masked)", c.channel, "subsamples") if c.masked else c.channel for c in own
        ],
        log=max(totals) > _LINEAR_RANGE * min(totals),
    )


def yields(
    model: Likelihood,
    data: Any = None,
    *,
    prefit: bool = False,
    fit_model: Likelihood | None = None,
    fit_data: Any = None,
    separate: Collection[str] = (),
) -> Yields:
    """The expected events of each sample in each bin, before or after the fit, with errors.

    Errors are propagated linearly: with the fit's covariance, or before the fit from each
    constraint's ±1σ variation. They hold where the yields are close to linear in the parameters
    over that range. A flat prior counts with its standard deviation, which a fit can only lower.

    Channels that `load` masked follow the others, without their data. Parameters that only they
    have keep their priors, or else their starting values.

    Parameters
    ----------
    model : Likelihood
        A binned or an unbinned model. An unbinned one is histogrammed in each observable.
    data : optional
        Its dataset; by default, its own observations.
    prefit : bool
        Give the yields at the constraints' centres, and fit nothing.
    fit_model : Likelihood, optional
        Fit this model instead, and predict `model` from that fit: for a validation region, or a
        variable that is not fitted. Parameters are matched by name. A constrained one that the fit
        lacks, or constrains differently, keeps its value and error from before the fit.
    fit_data : optional
        The dataset of `fit_model`; by default, its own observations.
    separate : collection of str
        Parameters that share only their names with those of `fit_model`, and are not matched.

    Returns
    -------
    Yields
        It prints as tables. `result[channel]` has the `samples`, their `total` and the `data`.
        `result.plot()` draws them stacked, with the total's band and a ratio panel.

    Raises
    ------
    FitError
        If the fit fails.
    InputError
        If `model` has a free parameter that `fit_model` lacks.

    Examples
    --------
    A control region has 120 events where 100 were expected. That predicts another region:

    >>> import hist, topstat
    >>> one = hist.Hist.new.Regular(1, 0, 1).Double().fill(0.5)
    >>> def region(expected, seen):
    ...     sample = topstat.Sample({"region": expected * one}, "k", statistics=False)
    ...     return topstat.build_model({"w": sample}, {"region": seen * one}, poi="k")
    >>> total = topstat.yields(region(10, 13), fit_model=region(100, 120))["region"].total
    >>> round(total.value, 1), round(total.error, 1)
    (12.0, 1.1)
    """
    check_is_model(model)
    if fit_model is None and (fit_data is not None or separate):
        raise InputError("fit_data and separate need a fit_model")
    stand_in = data is None and has_asimov_observations(model)
    label = "Asimov data" if stand_in else current().dataset or DATA
    model = model.widened()
    dataset, (values, widths) = model.as_dataset(data), _before_the_fit(model)
    if prefit:
        covariance = Covariance.independent(widths, model.local)
        found = Yields(True, _channels(model, dataset, values, covariance, label, prefit=True), ())
        return _with_masked(found, model, None, ())
    unfitted: tuple[str, ...] = ()
    if fit_model is None:
        profile = Profile(model, dataset)
        covariance, values = covariance_within_ranges(profile), profile.best.values
    else:
        check_is_model(fit_model)
        profile = Profile(fit_model.widened(), fit_data)
        values, covariance, unfitted = transferred(profile, model, values, widths, separate)
    on_bound = profile.on_bound() & ~profile.parameters.flat
    held = tuple(profile.parameters.names[i] for i in np.flatnonzero(on_bound))
    channels = _channels(model, dataset, values, covariance, label, prefit=False)
    found = _with_masked(Yields(False, channels, held, unfitted), model, profile, separate)
    return profile.noted(found, profile.parameters.poi)


def _before_the_fit(model: Likelihood) -> tuple[Floats, Floats]:
    """The parameters' values and errors."""
    parameters, (centre, width) = model.parameters, model.prior_moments()
    varied = (parameters.constrained | parameters.flat) & ~parameters.fixed
    values = np.where(varied, np.clip(centre, parameters.lower, parameters.upper), parameters.start)
    return values, np.where(varied, width, 0.0)


def _with_masked(
    found: Yields, model: Likelihood, fit: Profile | None, separate: Collection[str]
) -> Yields:
    """With the channels that the model masks, as they are before any fit or after this one."""
    if not (isinstance(model, BinnedModel) and isinstance(model.unmasked, BinnedModel)):
        return found
    whole, masked = model.unmasked.widened(), model.unmasked.channels.keys() - model.channels.keys()
    values, widths = _before_the_fit(whole)
    covariance = Covariance.independent(widths, whole.local)
    if fit:
        values, covariance, moved = for_masked(fit, whole, masked, values, widths, separate)
        unfitted = tuple(dict.fromkeys(found.unfitted + moved.unfitted))
        found = replace(
            found, unfitted=unfitted, at_start=moved.at_start, undetermined=moved.undetermined
        )
    # The observed counts are never read, so that nothing can show them.
    empty = np.append(np.zeros(whole.bins), whole.configuration.auxiliary)[None]
    predicted = [
        replace(each, data=each.data * np.nan, masked=True)
        for each in _channels(whole, empty, values, covariance, "", prefit=fit is None)
        if each.channel in masked
    ]
    return replace(found, channels=(*found.channels, *predicted))


def _channels(
    model: Likelihood,
    dataset: Any,
    values: Floats,
    covariance: Covariance,
    label: str,
    *,
    prefit: bool,
) -> tuple[ChannelYields, ...]:
    comparisons = drawn = model.compare(dataset, values)
    matrices: list[list[sparse.csr_array]] = [[] for _ in drawn]
    squares: dict[str, Floats] = {}
    if isinstance(model, BinnedModel):
        if weighted := model.weighted_rows(dataset):
            squares = {name: weighted.squares[bins] for name, bins in model.channels.items()}
        comparisons = model.compare_bins(dataset, values)
        matrices = [[m for _, m in model.projections(c.channel).values()] for c in comparisons]
    step, stage = (1.0, "pre-fit") if prefit else (_POSTFIT_STEP, "post-fit")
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
        drawing = projections, squares.get(comparison.channel), label, stage
        channels.append(ChannelYields(*place, by_name, total, *drawing))
    return tuple(channels)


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
    # Another model's fit may lie beyond this one's bounds.
    lower = np.where(values < model.parameters.lower, -np.inf, model.parameters.lower)
    upper = np.where(values > model.parameters.upper, np.inf, model.parameters.upper)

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

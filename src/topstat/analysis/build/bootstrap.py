"""The templates' own statistical uncertainty, from training again on resampled events."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.stats import poisson

from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.tables import EnsembleSpec
from topstat.analysis.samples.histograms import Filled
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.pool import Pool
from topstat.ensembles.shifts import Shift, quadrature_sum
from topstat.ensembles.sources import ToySource
from topstat.ensembles.summary import Summary
from topstat.ensembles.total import total_error
from topstat.ensembles.toys import Plan, Point, run_points
from topstat.events.identity import uniform
from topstat.events.table import Events
from topstat.histograms.histogram import Histogram
from topstat.methods.base import Simulation
from topstat.model.base import Likelihood

ROW = "template_statistics"

_FIRST_STREAM = 1 << 32
_TOYS = 1000
_LARGEST_COUNT = 20
# numpy draws no Poisson number far above this.
_LARGEST_MEAN = 1e18


def resampled(events: Events, stream: int) -> Events:
    """The events with each one's weight times a Poisson count of mean 1."""
    shares = uniform(events.identifiers, _FIRST_STREAM + stream)
    counts = np.searchsorted(poisson.cdf(np.arange(_LARGEST_COUNT), 1), shares)
    columns = {"weight": events.weights * counts, "event_id": events.identifiers}
    return events.with_columns(columns).take(counts > 0)


def replica(simulation: Simulation, number: int) -> Simulation:
    """The simulation, with every sample `resampled`."""
    parts = [
        replace(
            part,
            signal=resampled(part.signal, 2 * number),
            background=part.background and resampled(part.background, 2 * number + 1),
        )
        for part in simulation.subsamples
    ]
    return replace(simulation, subsamples=parts)


def resampled_pool(pool: Pool, number: int) -> Pool:
    """The pool, with its events `resampled` as in the same `replica`."""
    parts = [
        replace(part, events=resampled(part.events, 2 * number + bool(part.process)))
        for part in pool.components
    ]
    return replace(pool, components=parts)


def resampled_histograms(analysis: Analysis, filled: Filled, number: int) -> Filled:
    """The nominal histograms, with a Poisson number of effective events in each bin."""
    rng, again = np.random.default_rng([_FIRST_STREAM, number]), Filled(channels=filled.channels)
    for key, channels in filled.histograms.items():
        if key.systematic is None:
            statistics = analysis.samples[key.sample].statistics
            drawn = {name: _fluctuated(each, statistics, rng) for name, each in channels.items()}
            own = filled.channels.of(*analysis.subsamples)
            changes = [drawn[name].total - channels[name].total for name in own]
            again.histograms[key], again.selected[key] = drawn, filled.selected[key] + changes
    return again


def _fluctuated(
    histogram: Histogram, statistics: bool | str, rng: np.random.Generator
) -> Histogram:
    known = histogram.unweighted() if statistics == "unweighted" else histogram
    if not statistics or known.variances is None:
        return histogram
    values, noisy = known.values.copy(), (known.variances > 0) & (known.values != 0)
    noisy &= values**2 < _LARGEST_MEAN * known.variances
    weights = known.variances[noisy] / values[noisy]
    values[noisy] = weights * rng.poisson(values[noisy] / weights)
    return replace(histogram, values=values)


def template_spread(
    trained_replica: Callable[[int], Likelihood],
    source: ToySource,
    spec: EnsembleSpec,
    workers: int | None,
) -> Estimate:
    """The standard deviation, over replicas, of the mean fit to one set of toys."""
    plan, replicas, values = Plan(_TOYS, spec.seed, "none", workers), spec.bootstrap or 0, []
    for number in range(replicas):
        (toys,) = run_points([Point(trained_replica(number), source)], plan, "")
        values.append(toys.values)
    fitted = np.array(values)
    spread = float(fitted[:, np.isfinite(fitted).all(axis=0)].mean(axis=1).std(ddof=1))
    return Estimate(spread, spread / math.sqrt(2 * (replicas - 1)))


def with_template_row(summary: Summary, spread: Estimate, *, in_total: bool) -> Summary:
    """The summary with the spread, over the calibration slope, among its systematics."""
    row = spread.scaled(1 / summary.calibration.slope.value if summary.calibration else 1.0)
    shift = Shift(row.value, row.error)
    total, whole = summary.systematic_total, summary.total_error
    return replace(
        summary,
        systematics={**(summary.systematics or {}), ROW: shift},
        systematic_total=quadrature_sum(filter(None, [total, row])) if in_total else total,
        total_error=total_error(whole, [shift]) if whole and in_total else whole,
    )

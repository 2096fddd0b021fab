"""A workspace in two learned summaries, which keeps the total error of a fit to the events.

To first order, that fit's result is the sum of each event's *influence*. A histogram of the
influence holds the same sum, so a fit to it does nearly as well, and answers to systematics alike.
The influence's slope by the parameter keeps that true away from the reference.

No peak slides along those axes, so the templates are not morphed. The simulated events of all
generated values are reweighted to each hypothesis, and the systematics act as they do in the fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial.legendre import legvander

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks
from topstat.binning.boxes import binning_of_boxes, merge_cells
from topstat.binning.rules import EnoughEvents, MostInformation
from topstat.ensembles.pool import Pool
from topstat.events.table import Events
from topstat.formats.pyhf.workspace import Workspace
from topstat.methods.nuisances.sample import Sample, components_of
from topstat.model.binned.binning import ChannelBinning
from topstat.unbinned import splines
from topstat.unbinned.export.points import Points, membership
from topstat.unbinned.export.templates import Templates
from topstat.unbinned.export.workspaces import to_workspace
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.responses import INFLUENCE, INFLUENCE_SLOPE
from topstat.unbinned.subsample import Subsample

_CELLS = {INFLUENCE: 100, INFLUENCE_SLOPE: 12}
_BINS, _FEWEST_EVENTS, _HIGHEST_DEGREE = 24, 50, 6
# Bins are chosen for the hypothesis, and for those this share of the parameter's range away.
_PROBES = np.array([0, -0.25, 0.25])


@dataclass(frozen=True, eq=False)
class LearnedBins:
    """The `pools`, one at each generated value, must be of events that are new to the model."""

    model: Mixture
    pools: Sequence[Pool]
    workers: int | None

    def workspace(self, data: Events | None) -> Workspace:
        """With all of the model's parameters."""
        summarised = None if data is None else self.model.with_summaries(data)
        return to_workspace(self.model, summarised, bins=_BINS, fill=self._templates)

    def _templates(
        self, part: Subsample, yields: Floats, hypothesis: Floats, bins: int
    ) -> Templates:
        own, parameters = self._simulated[part.name], self.model.parameters
        low, high = parameters.lower[0], parameters.upper[0]
        probes = np.clip(hypothesis[0] + _PROBES * (high - low), low, high)
        found = own.templates(_binning(own.points, yields, probes, bins), yields, hypothesis)
        return replace(found, subsample=part)

    @cached_property
    def _simulated(self) -> dict[str, "_Simulated"]:
        model, axis = self.model, self.model.axes[0]
        pools = [pool for pool in self.pools if axis.low <= pool.truth[axis.name] <= axis.high]
        values = np.array([pool.truth[axis.name] for pool in pools])
        central = pools[np.abs(values - axis.reference).argmin()]

        def encoded(pool: Pool) -> Sample:
            """Every pool has the same backgrounds."""
            own = [c for c in components_of(model, pool) if pool is central or not c.process]
            return Sample.of(model, own, None)

        samples = map_blocks(encoded, pools, workers=self.workers)
        return {
            part.name: _Simulated.of(model, index, samples, values)
            for index, part in enumerate(model.subsamples)
        }


@dataclass(frozen=True, eq=False)
class _Simulated:
    """A subsample's events. `generated` has their shares of the signal at each of `values`."""

    points: Points
    values: Floats
    generated: Floats

    @classmethod
    def of(
        cls, model: Mixture, index: int, samples: Sequence[Sample], values: Floats
    ) -> "_Simulated":
        part, axis = model.subsamples[index], model.axes[0]
        assert part.responses
        rows = [np.flatnonzero(each.curves.subsample == index) for each in samples]

        def joined(arrays: Sequence[Floats | Ints]) -> Floats:
            return np.concatenate([x[i] for x, i in zip(arrays, rows, strict=True)], dtype=float)

        curves = joined([each.curves.table for each in samples])[:, : len(part.integrals())]
        responses = joined([each.curves.responses for each in samples])
        weights = joined([each.expected for each in samples])[:, None]
        processes = joined([each.processes(model) for each in samples])[:, None]
        sources = np.repeat(values, [len(each) for each in rows])[:, None]
        generated = weights * (processes == 0) * (sources == values)
        present = generated.any(axis=0)
        backgrounds = weights * (processes == np.arange(1, len(part.processes)))
        if not (present.any() and backgrounds.any(axis=0).all()):
            raise InputError(f"the test half lacks a process of subsample {part.name!r}")
        values, generated = values[present], _normalised(generated[:, present])
        # All the samples together are drawn from the sum of their densities.
        acceptance = part.relative_acceptance()
        densities = (curves[:, : axis.size + 2] @ splines.at_nodes(axis).T).clip(0) / acceptance
        drawn = densities @ sum(splines.through_nodes(axis, value) for value in values)
        signal = densities * (generated.sum(axis=1) / drawn.clip(1e-300))[:, None]
        events = Events(part.responses.influences(part.signal, curves, responses))
        shares = _normalised(signal) * acceptance, _normalised(backgrounds)
        return cls(Points(part, events, curves, responses, *shares), values, generated)

    def templates(self, binning: ChannelBinning, yields: Floats, hypothesis: Floats) -> Templates:
        points, part = self.points, self.points.subsample
        bins = replace(binning, cut=None).bin_of(points.events)
        members, acceptance = membership(bins, binning.bins), part.relative_acceptance()
        signal, errors = self._corrected(bins, binning.bins, hypothesis[0])
        table = np.hstack([splines.coefficients(signal * acceptance), members @ points.backgrounds])
        errors = np.vstack([errors, np.sqrt(members @ points.backgrounds**2).T])
        tilted = points.tilted(bins, binning.bins, yields, hypothesis[0])
        return Templates(part, binning, table, yields, hypothesis, tilted, errors)

    def _corrected(self, bins: Ints, count: int, hypothesis: float) -> tuple[Floats, Floats]:
        """The signal's shares as [bin, node], and their errors at the hypothesis.

        A learned density is not exact. So the reweighted events are scaled by polynomials that
        bring them to the generated samples, of the degree that Akaike's criterion chooses.
        """
        axis, members = self.points.subsample.signal.axes[0], membership(bins, count)
        smooth = _normalised(members @ self.points.signal)
        at = np.array([splines.through_nodes(axis, x) for x in (*self.values, hypothesis)])
        *expected, central = (at @ smooth.T).clip(1e-12)
        # Of the expected contents, since a bin that is empty by chance is not certain.
        errors = np.sqrt(np.transpose(expected) * np.sum(self.generated**2, axis=0))
        pulls = (members @ self.generated - np.transpose(expected)) / errors
        ends, degree = (self.values.min(), self.values.max()), len(self.values) - 1
        own, on_grid, here = (
            legvander(np.interp(x, ends, (-1, 1)), min(degree, _HIGHEST_DEGREE))
            for x in (self.values, axis.nodes, hypothesis)
        )
        design = (np.transpose(expected) / errors)[..., None] * own

        def fitted(terms: int) -> tuple[float, Floats, Floats]:
            solve = np.linalg.pinv(design[..., :terms])
            found = np.einsum("btv,bv->bt", solve, pulls)
            misses = np.einsum("bvt,bt->bv", design[..., :terms], found) - pulls
            relative = np.linalg.norm(here[0, :terms] @ solve, axis=1)
            return np.sum(misses**2) + 2 * found.size, found @ on_grid[:, :terms].T, relative

        # A wrong slope would bias the fit long before any one bin shows it.
        tried = map(fitted, range(min(2, own.shape[1]), own.shape[1] + 1))
        _, changes, relative = min(tried, key=lambda each: each[0])
        return _normalised(smooth * (1 + changes).clip(0)), relative * central


def _normalised(columns: Floats) -> Floats:
    return columns / columns.sum(axis=0)


def _binning(points: Points, yields: Floats, probes: Floats, most: int) -> ChannelBinning:
    """That which leaves the least variance of the influence inside the bins, at each probe."""
    part, events = points.subsample, points.events
    assert part.responses
    weights = np.column_stack([points.rates(yields, value) for value in probes])
    away = np.outer(events.numbers(INFLUENCE_SLOPE), probes - part.responses.hypothesis)
    influences = events.numbers(INFLUENCE)[:, None] + away
    edges = {name: _cells(events.numbers(name), count) for name, count in _CELLS.items()}
    grid = ChannelBinning(edges)
    members = membership(grid.bin_of(events), grid.bins)
    rates, squares, sums = (
        (members @ each).reshape(*grid.shape, -1)
        for each in (weights, weights**2, weights * influences)
    )
    guard = EnoughEvents(rates[..., :1], squares[..., :1], _FEWEST_EVENTS)
    boxes = merge_cells(grid.shape, MostInformation(rates, sums, guard), most)
    return binning_of_boxes(edges, boxes, part.cut, rates[..., 0])


def _cells(values: Floats, count: int) -> Floats:
    inner = np.unique(np.quantile(values, np.linspace(0, 1, count + 1)[1:-1]))
    return np.array([-np.inf, *inner, np.inf])

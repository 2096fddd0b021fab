"""Turning subsamples into parameters and kernel arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from topstat._jit.lanes import WIDTH, groups, zeros
from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError, unknown_name
from topstat._support.storage.files import LARGEST_NUMBER
from topstat.events.table import Events
from topstat.events.variations import FARTHEST_SIDE
from topstat.formats.pyhf.names import VARIATION_NOISE
from topstat.model.base import Draws, WeightedRows
from topstat.model.parameters import Parameters
from topstat.unbinned import layout, selecting, starts  # noqa: F401 (they register hooks)
from topstat.unbinned.subsample import SIGNAL, Amount, Subsample


@dataclass(frozen=True, eq=False)
class Curves:
    """A sample's table, as `layout.Batch` describes it. Masked rows have subsample −1."""

    events: Events
    table: Floats
    subsample: Ints
    log_scale: Floats
    responses: Floats
    means: Floats
    covariances: Floats


@dataclass(frozen=True, eq=False)
class UnbinnedDatasets:
    """Rows of a table of curves, with a constraint centre for each dataset and parameter.

    Observed data with weights have `weighted_rows`. Asimov data's weights are expected counts.
    """

    curves: Curves
    draws: Draws
    centres: Floats
    weighted_rows: WeightedRows | None = None

    def __len__(self) -> int:
        return len(self.draws)

    def __getitem__(self, part: slice) -> Self:
        first, last, _ = part.indices(len(self))
        draws = Draws(self.draws.rows, self.draws.offsets[first : last + 1], self.draws.weights)
        return type(self)(self.curves, draws, self.centres[first:last], self.weighted_rows)


@dataclass(frozen=True, eq=False)
class Assembly:
    """What the kernel needs to know of a model. `widths` is zero where unconstrained."""

    parameters: Parameters
    centres: Floats
    widths: Floats
    grid: layout.SplineGrid
    terms: layout.Terms
    tilts: layout.Tilts
    columns: int

    def constraint_weights(self, rows: WeightedRows) -> Floats:
        """An amount acts on its own subsample, and any other parameter on all."""
        sizes = np.diff(self.terms.first)
        acts_on = np.zeros((len(self.parameters), len(sizes)))
        acts_on[: len(self.grid.size)] = acts_on[self.tilts.parameter] = 1.0
        acts_on[self.terms.parameter, np.repeat(np.arange(len(sizes)), sizes)] = 1.0
        return rows.mean_weights(rows.encoded.subsample, acts_on)

    def kernel(self, datasets: UnbinnedDatasets) -> layout.UnbinnedKernel:
        """The kernel for these datasets, with scratch arrays of its own."""
        curves, draws = datasets.curves, datasets.draws
        size, subsamples = len(self.parameters), len(self.terms.extended)
        longest = int(np.diff(draws.offsets).max(initial=0)) + subsamples
        batch = layout.Batch(
            table=curves.table,
            responses=curves.responses,
            means=curves.means,
            covariances=curves.covariances,
            subsample=curves.subsample,
            rows=np.ascontiguousarray(draws.rows, dtype=np.int32),
            offsets=np.ascontiguousarray(draws.offsets, dtype=np.int64),
            weights=np.array([] if draws.weights is None else draws.weights, dtype=np.float64),
            centres=np.ascontiguousarray(datasets.centres, dtype=np.float64),
        )
        current = layout.Current(
            rows=np.zeros(longest, dtype=np.int32),
            weights=np.zeros(longest),
            begin=np.zeros(subsamples, dtype=np.int64),
            end=np.zeros(subsamples, dtype=np.int64),
            total_weight=np.zeros(subsamples),
            centres=np.zeros(size),
            columns=zeros(self.columns, _padded(longest), dtype=np.float32),
            copied=np.zeros(self.columns, dtype=np.bool_),
        )
        axes = len(self.grid.size)
        # Two more rows take the third and fourth derivatives, which nothing reads.
        derivatives = math.comb(axes + 2, 2) + 2
        scratch = layout.Scratch(
            signal=zeros(derivatives, layout.CHUNK),
            partial=zeros(axes - 1, 4 * derivatives, layout.CHUNK),
            fractions=np.zeros(axes),
            features=zeros(np.diff(self.terms.first).max(), layout.CHUNK),
            by_rate=zeros(layout.CHUNK),
            by_rate_squared=zeros(layout.CHUNK),
            point=np.zeros(size),
            hessian=np.zeros((size, size)),
            factor=np.zeros((size, size)),
        )
        plain, tilts = self.tilts.moves.shape
        inner = layout.Inner(
            point=np.zeros(plain) if tilts else scratch.point,
            gradient=np.zeros(plain),
            hessian=np.zeros((plain, plain)) if tilts else scratch.hessian,
            amounts=np.zeros(tilts),
            slopes=np.zeros(tilts),
            factors=np.zeros(plain),
            moves=np.zeros((plain, tilts)),
            shifts=np.zeros(tilts),
            sums=np.zeros(tilts),
            covariance=np.zeros((tilts, tilts)),
            mean=np.zeros((3, tilts)),
            pairs=np.zeros(tilts),
            none_fixed=np.zeros(axes, dtype=np.bool_),
            all_free=np.ones(size, dtype=np.bool_),
        )
        # A density that is quadratic in every parameter can have two minima along each.
        minima = max(2**axes, 4)
        search = layout.GridScan(
            values=zeros(_padded(self.grid.width)),
            product=zeros(_padded(self.grid.width)),
            minima=np.full(minima + 1, -1),
            starts=np.full((minima + 2 * axes, size), np.nan),
            variances=np.zeros((3, size)),
        )
        precision = np.divide(1.0, self.widths**2, out=np.zeros(size), where=self.widths > 0)
        if datasets.weighted_rows:
            precision *= self.constraint_weights(datasets.weighted_rows)
        return layout.UnbinnedKernel(
            self.grid, self.terms, precision, batch, current, scratch, search, self.tilts, inner
        )


def assemble(subsamples: Sequence[Subsample], priors: Mapping[str, Amount]) -> Assembly:
    """Lay out the parameters: the axes, each subsample's amounts, and the nuisance parameters."""
    axes = subsamples[0].signal.axes
    if any(subsample.signal.axes != axes for subsample in subsamples):
        raise InputError("every subsample's signal must have the same grid of hypotheses")
    tilts = subsamples[0].tilts
    if any(subsample.tilts != tilts for subsample in subsamples):
        raise InputError("combine the subsamples first, and then give them their systematics")
    nuisances = {term.parameter: term for term in tilts}
    for name in priors:
        if name not in (known := [*(axis.name for axis in axes), *nuisances]):
            raise unknown_name("signal parameter", name, known)
    width = math.prod(axis.size + 2 for axis in axes)
    zero_column = width + max(len(subsample.backgrounds) for subsample in subsamples)

    names = [axis.name for axis in axes]
    amounts = [priors.get(axis.name, Amount(axis.reference, None)) for axis in axes]
    bounds = [(axis.low, axis.high) for axis in axes]
    scales = [axis.spacing for axis in axes]
    first, columns, slopes = [0], [], []
    for subsample in subsamples:
        for place, process in enumerate(subsample.processes):
            if process not in subsample.amounts:
                continue
            amount = subsample.amounts[process]
            names.append(subsample.parameter_name(process))
            amounts.append(amount)
            bounds.append((0.0, math.inf if subsample.extended else 1.0))
            scales.append(
                amount.error or (math.sqrt(amount.value + 1) if subsample.extended else 0.1)
            )
            columns.append(zero_column if process == SIGNAL else width + place - 1)
            slopes.append(float(process == SIGNAL) if subsample.extended else -1.0)
        first.append(len(columns))
    if len(set(names)) < len(names) or len({s.name for s in subsamples}) < len(subsamples):
        raise InputError(f"subsamples need different names, not {[s.name for s in subsamples]}")
    arrays = _tilts(subsamples, names)
    for name, term in nuisances.items():
        if name in names:
            raise InputError(f"the model already has a parameter {name!r}; rename the systematic")
        names.append(name)
        amounts.append(prior := priors.get(name, Amount(term.origin, term.unit)))
        reach = FARTHEST_SIDE * max(term.unit, prior.error or 0.0)
        bounds.append((term.origin - reach, term.origin + reach))
        scales.append(prior.error or term.unit)

    for name, (value, error) in zip(names, amounts, strict=True):
        least, most = 1 / LARGEST_NUMBER, LARGEST_NUMBER
        if not (abs(value) <= most and (not error or least <= error <= most)):
            raise InputError(
                f"{name} must be within ±{most:g}, and its error zero or from {least:g} to {most:g}"
            )

    widths = np.array([amount.error or 0.0 for amount in amounts])
    centres = np.array([amount.value for amount in amounts])
    lower, upper = np.array(bounds).T.copy()
    parameters = Parameters(
        names=tuple(names),
        start=np.clip(centres, lower, upper),
        lower=lower,
        upper=upper,
        scale=np.array(scales),
        fixed=np.array([amount.error == 0 for amount in amounts]),
        constrained=widths > 0,
        pois=(names[0],),
    )
    grid = layout.SplineGrid(
        low=np.array([float(axis.low) for axis in axes]),
        spacing=np.array([axis.spacing for axis in axes]),
        size=np.array([axis.size for axis in axes]),
        stride=np.cumprod([1, *(axis.size + 2 for axis in axes[:-1])]),
        width=width,
    )
    terms = layout.Terms(
        first=np.array(first),
        parameter=len(axes) + np.arange(len(columns)),
        column=np.array(columns, dtype=np.int64),
        slope=np.array(slopes, dtype=np.float64),
        extended=np.array([subsample.extended for subsample in subsamples]),
        has_total=np.array([s.extended or s.acceptance is not None for s in subsamples]),
    )
    return Assembly(parameters, centres, widths, grid, terms, arrays, _padded(zero_column + 1))


def _tilts(subsamples: Sequence[Subsample], plain: Sequence[str]) -> layout.Tilts:
    """Their parameters follow the `plain` ones."""
    first = len(plain)
    terms, moves, values = subsamples[0].tilts, np.zeros((first, 0)), np.zeros(first)
    names = list(dict.fromkeys(term.parameter for term in terms))
    places = np.array([first + names.index(term.parameter) for term in terms], dtype=np.int64)
    if np.any(np.diff(places) < 0):
        raise InputError("the terms of a nuisance parameter must stand together")
    if any(term.doubt for term in terms) and terms[-1].parameter != VARIATION_NOISE:
        raise InputError(f"a term with a doubt needs {VARIATION_NOISE} as the last term")
    if own := [(part.responses, int(not part.extended)) for part in subsamples if part.responses]:
        moves = np.vstack([[t.shift for t in terms], *(each.rates[skip:] for each, skip in own)])
        values = np.hstack([own[0][0].hypothesis, *(each.shares[skip:] for each, skip in own)])
    origins = {term.parameter: term.origin for term in terms}
    crossed = np.zeros((len(terms), first + len(names)))
    for row, slopes in zip(crossed, (dict(term.crossed) for term in terms), strict=True):
        # A subsample may have been dropped since.
        row[:] = [slopes.get(name, 0.0) for name in (*plain, *names)] if slopes else 0.0
    return layout.Tilts(
        parameter=places,
        power=np.array([term.power for term in terms], dtype=np.int64),
        origin=np.array([term.origin for term in terms], dtype=np.float64),
        unit=np.array([term.unit for term in terms], dtype=np.float64),
        moves=np.ascontiguousarray(moves),
        growth=np.array([term.growth for term in terms], dtype=np.float64),
        bend=np.array([term.bend for term in terms], dtype=np.float64),
        fading=np.reshape([term.fading for term in terms], (-1, 3)).astype(np.float64),
        span=np.reshape([term.span for term in terms], (-1, 2)).astype(np.float64),
        side=np.array([term.side for term in terms], dtype=np.float64),
        doubt=np.array([term.doubt for term in terms], dtype=np.float64),
        learned_at=values,
        crossed=crossed,
        usual=np.append(values, [*origins.values()]),
    )


def _padded(size: int) -> int:
    """Rows end on a whole vector, so that the scan may read past their last node."""
    return WIDTH * groups(size)

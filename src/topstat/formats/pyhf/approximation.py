"""Samples' dependence on some parameters, fitted with pyhf's histosys and normsys over a box.

A sample's histosys add, and its normsys multiply them. So with a piece for each combination of a
few normsys f of each parameter, of which all but the first are empty at α = 0, a sample is

    T  +  Σ over pieces of  Σ over parameters of [S α + A φ(α)]  ×  Π over parameters of f(α).

One piece is a sum of parabolas. A second, with f ≈ 1 + kα², makes a quartic. More give cross terms.
A shape systematic that changes with the parameters is a histosys on every piece, so the same
normsys follow it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.formats.pyhf.names import piece_name
from topstat.formats.pyhf.sides import Side, Span
from topstat.model.binned.configuration import Configuration
from topstat.model.binned.interpolation import to_parabola
from topstat.model.binned.morphing import grid_of, lift, row_products
from topstat.model.binned.nominal import NominalYields
from topstat.model.binned.specification import PerBin, Specification, Template

# Where a workspace holds, it is within this many standard deviations of the exact yields.
# By the Cauchy-Schwarz inequality that bounds the bias too, whatever else is fitted.
LARGEST_DISTANCE = 0.15
# The errors are held only in the inner part of the box, since the bounds cut intervals beyond it.
LARGEST_ERROR_CHANGE, INNER_PART = 0.04, 2 / 3

# Directions weaker than this would need samples that cancel to more digits than fits can spare.
_WEAKEST = 1e-8
_BINS_AT_ONCE = 256
# A bin that the parameters can empty is judged as if it kept this share of its largest rate.
_EMPTIEST = 1e-3


@dataclass(frozen=True, eq=False)
class Exact:
    """The samples that pyhf cannot take as they are, each with the `parameters` that it reads.

    Factors with the `absorbed` names become a part of their sample's shape. An approximation must
    stay within `distance` of them.
    """

    source: Specification
    setup: Configuration
    parameters: Mapping[Template, Collection[str]]
    absorbed: Collection[str]
    distance: float = LARGEST_DISTANCE

    def at(self, names: Sequence[str], points: Floats) -> NominalYields:
        return NominalYields(self.source, self.setup, dict(zip(names, points.T, strict=True)))

    def shape(self, yields: NominalYields, template: Template) -> Floats:
        """A sample's yields without the factors that it keeps."""
        found = yields.of(template, self.absorbed_in(template))
        if not np.isfinite(found).all():
            raise InputError(
                f"sample {template.name!r} has no finite yields for some values of "
                f"{', '.join(self.parameters[template])}; narrow their bounds"
            )
        return found

    def moving(self, template: Template) -> list[str]:
        """The shape systematics that change with the parameters."""
        scaled = self.absorbed_in(template) and self.parameters[template]
        return list(template.shapes if scaled else template.shape_morphings)

    def absorbed_in(self, template: Template) -> list[str]:
        return [name for name in template.factors if name in self.absorbed]

    def shifts(self, yields: NominalYields, template: Template, name: str) -> Floats:
        """A shape systematic's two rows, end to end, without the factors that the sample keeps."""
        return yields.shape(template, name) * yields.product(self.absorbed_in(template))

    def rates(self, yields: NominalYields) -> Floats:
        """All bins' expected events, with a row for each point."""
        return np.hstack([sum(map(yields.of, each.templates)) for each in self.source.ordered])

    def errors(self, spans: Sequence[Span]) -> Floats:
        """Each parameter's error at the spans' centre, while the others are fitted."""
        names, centre = [span.name for span in spans], np.array([span.centre for span in spans])
        low, high = np.array([[span.low, span.high] for span in spans]).T
        steps = np.diag(1e-5 * (high - low))
        above, below = np.minimum(centre + steps, high), np.maximum(centre - steps, low)
        rates = self.rates(self.at(names, np.vstack([above, below])))
        slopes = np.subtract(*np.split(rates, 2)) / np.diag(above - below)[:, None]
        return _errors(slopes, _variances(rates).mean(axis=0), spans)


@dataclass(frozen=True, eq=False)
class Approximation:
    """The exact samples over the box of these sides."""

    exact: Exact
    sides: Sequence[Side]

    @property
    def are_parabolas(self) -> bool:
        """Whether every sample is a sum of parabolas of single parameters, so one piece will do."""
        columns = [np.ones(len(self._points))]
        for side, values in zip(self.sides, self._points.T, strict=True):
            x = (values - side.span.origin) / side.span.reach
            columns += [x] if side.span.prior else [x, x**2]
        basis = np.linalg.qr(np.transpose(columns)).Q
        return all(
            np.abs(each - basis @ (basis.T @ each)).max() <= 1e-9 * np.abs(each).max()
            for each in self._shapes.values()
        )

    @property
    def holds(self) -> bool:
        """Whether it is near the exact yields everywhere, and gives the same errors."""
        misses = np.zeros_like(self._rates)
        for template, (nominal, fitted) in self._fits.items():
            miss = nominal + self._terms(template) @ fitted - self._shapes[template]
            misses[:, self._bins[template]] += miss * self._kept_factors(template)
        if not np.sum(misses**2 / self._variances, axis=-1).max() < self.exact.distance**2:
            return False
        if not self._shapes_hold:
            return False
        grid, spans = [side.values for side in self.sides], [side.span for side in self.sides]
        shape, errors = (*map(len, grid), -1), []
        for rates in (self._rates + misses, self._rates):
            slopes = [np.gradient(rates.reshape(shape), x, axis=i) for i, x in enumerate(grid)]
            errors.append(_errors(np.stack(slopes, -2), self._variances.reshape(shape), spans))
        inner = (np.abs(x - x.mean()) <= INNER_PART * np.ptp(x) / 2 for x in grid)
        return bool(np.abs(errors[0] / errors[1] - 1)[np.ix_(*inner)].max() < LARGEST_ERROR_CHANGE)

    def pieces(self, template: Template) -> list[Template]:
        """The samples that stand for one. Only their sum is physical."""
        sides, (nominal, fitted) = self._sides_of(template), self._fits[template]
        combinations, pieces = list(product(*(side.logs for side in sides.values()))), []
        for index, logs in enumerate(combinations):
            shifts = fitted.reshape(len(combinations), len(sides), 2, -1)[index]
            pairs = zip(sides, np.exp(logs).tolist(), strict=True)
            rates = {name: (high, low) for name, (high, low) in pairs if high != 1}
            first = index == 0
            per_bin = {
                name: PerBin(kind, None if errors is None else errors * first)
                for name, (kind, errors) in template.per_bin.items()
            }
            moving = {
                n: each[index].reshape(2, -1) for n, each in self._shape_fits[template].items()
            }
            piece = replace(
                template,
                name=piece_name(template.name, index) if len(combinations) > 1 else template.name,
                nominal=nominal * first,
                factors=[name for name in template.factors if name not in self.exact.absorbed],
                rates={**rates, **template.rates},
                shapes=dict(zip(sides, shifts, strict=True))
                | dict(template.shapes if first else {})
                | moving,
                per_bin=per_bin,
                morphing=None,
                shape_morphings={},
            )
            pieces.append(piece)
        return pieces

    @cached_property
    def _points(self) -> Floats:
        return grid_of([side.values for side in self.sides])

    @cached_property
    def _names(self) -> list[str]:
        return [side.span.name for side in self.sides]

    @cached_property
    def _yields(self) -> NominalYields:
        return self.exact.at(self._names, self._points)

    @cached_property
    def _shapes(self) -> dict[Template, Floats]:
        return {each: self.exact.shape(self._yields, each) for each in self.exact.parameters}

    @cached_property
    def _rates(self) -> Floats:
        return self.exact.rates(self._yields)

    @cached_property
    def _variances(self) -> Floats:
        return _variances(self._rates)

    @cached_property
    def _bins(self) -> dict[Template, slice]:
        source = self.exact.source
        return {t: source.slices[each.name] for each in source.channels for t in each.templates}

    def _kept_factors(self, template: Template) -> Floats:
        kept = [name for name in template.factors if name not in self.exact.absorbed]
        return self._yields.product(kept)

    def _sides_of(self, template: Template) -> dict[str, Side]:
        own = self.exact.parameters[template]
        return {side.span.name: side for side in self.sides if side.span.name in own}

    def _along(self, template: Template) -> list[tuple[Side, Floats]]:
        sides = self._sides_of(template).items()
        return [(side, self._points[:, self._names.index(name)]) for name, side in sides]

    def _normsys(self, template: Template) -> Floats:
        """What multiplies each piece, with a row for each point of the box."""
        return row_products([side.normsys(values) for side, values in self._along(template)])

    def _terms(self, template: Template) -> Floats:
        """What multiplies each piece's S and A."""
        added = np.hstack([side.histosys(values) for side, values in self._along(template)])
        return row_products([self._normsys(template), added])

    @cached_property
    def _shape_fits(self) -> dict[Template, dict[str, Floats]]:
        """Each moving shape systematic on each piece, a row for each."""
        found = dict[Template, dict[str, Floats]]()
        for template in self._shapes:
            basis, back = _orthogonal(self._normsys(template))
            found[template] = {
                name: back @ (basis.T @ self.exact.shifts(self._yields, template, name))
                for name in self.exact.moving(template)
            }
        return found

    @property
    def _shapes_hold(self) -> bool:
        squares = defaultdict[str, Floats](lambda: np.zeros(len(self._points)))
        for template, fits in self._shape_fits.items():
            normsys, kept = self._normsys(template), self._kept_factors(template)
            variances = np.tile(self._variances[:, self._bins[template]], 2)
            for name, fitted in fits.items():
                miss = normsys @ fitted - self.exact.shifts(self._yields, template, name)
                if (unit := self.exact.source.declared(name).unit) != 1:
                    miss /= np.repeat(to_parabola(unit), len(template.nominal))
                squares[name] += np.sum((miss * kept) ** 2 / variances, axis=-1)
        return all(each.max() < self.exact.distance**2 for each in squares.values())

    @cached_property
    def _fits(self) -> dict[Template, tuple[Floats, Floats]]:
        """Each sample's T, raised where the fit would go negative, and its other coefficients."""
        origin = self.exact.at(self._names, np.array([[side.span.origin for side in self.sides]]))
        bases, fits = {}, dict[Template, tuple[Floats, Floats]]()
        for template, shape in self._shapes.items():
            if (key := tuple(self._sides_of(template))) not in bases:
                bases[key] = _orthogonal(self._terms(template))
            (basis, back), (nominal,) = bases[key], self.exact.shape(origin, template)
            fitted = _least_squares(
                basis, shape - nominal, self._variances[:, self._bins[template]]
            )
            nominal += lift(nominal + basis @ fitted, np.minimum(shape.min(axis=0), 0))
            fits[template] = nominal, back @ fitted
        return fits


def _orthogonal(terms: Floats) -> tuple[Floats, Floats]:
    """A basis of the columns, and the matrix from its coefficients to theirs."""
    sizes = np.linalg.norm(terms, axis=0)
    scales = np.divide(1, sizes, out=0 * sizes, where=sizes > 0)
    basis, strengths, back = np.linalg.svd(terms * scales, full_matrices=False)
    kept = strengths > _WEAKEST * strengths[0]
    return basis[:, kept], back[kept].T / strengths[kept] * scales[:, None]


def _least_squares(basis: Floats, targets: Floats, variances: Floats) -> Floats:
    """In each bin, a column, with the weights of the χ² that judges the result."""
    fitted = []
    for first in range(0, targets.shape[1], _BINS_AT_ONCE):
        bins = slice(first, first + _BINS_AT_ONCE)
        weighted = basis.T / variances[:, bins].T[:, None, :]
        fitted.append(np.linalg.solve(weighted @ basis, weighted @ targets[:, bins].T[..., None]))
    return np.concatenate(fitted)[..., 0].T


def _variances(rates: Floats) -> Floats:
    largest = np.abs(rates).max(axis=0)
    return np.maximum(rates, np.where(largest > 0, _EMPTIEST * largest, 1.0))


def _errors(slopes: Floats, variances: Floats, spans: Sequence[Span]) -> Floats:
    """Each parameter's error while the others are fitted, from `slopes[..., parameter, bin]`."""
    information = (slopes / variances[..., None, :]) @ np.swapaxes(slopes, -1, -2)
    covariance = np.linalg.inv(information + np.diag([span.precision for span in spans]))
    return np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))

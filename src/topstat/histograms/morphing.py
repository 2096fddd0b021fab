"""Histograms at a few values of some parameters, and the polynomial in each bin that joins them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.optimize import nnls

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.histograms.changes import spread_of
from topstat.histograms.histogram import GROUPS, Histogram
from topstat.histograms.smoothing import smoothed
from topstat.model.binned.morphing import Basis, Morphing, grid_of, lift

MOST_PARAMETERS = 6

# Points along one parameter, and in the whole box, at which bins are kept from going negative.
_CHECKED_ALONG, _CHECKED = 201, 5000


@dataclass(frozen=True, eq=False)
class Morph:
    """A sample whose shape depends on one or more parameters, such as a mass.

    Each bin is fitted with a polynomial, which holds between the outermost generated values.

    Parameters
    ----------
    parameter
        A name, or a tuple of names.
    reference
        The value, or tuple of values, at which systematics and Asimov data are taken.
    histograms
        For each generated value, or tuple of values, a histogram per channel.
    degree
        1 or 2. A quadratic in several parameters has their cross terms.
    rate
        Whether the total depends on the parameters too, as for an EFT coefficient. Otherwise every
        value is first scaled to the total at the reference.
    smooth
        Whether to even out the polynomials' slopes and curvatures from bin to bin.

    Examples
    --------
    >>> import hist, numpy as np, topstat
    >>> def peak(mass, scale):
    ...     values = scale * np.random.default_rng(1).normal(mass, 10, 10_000)
    ...     return {"all": hist.Hist.new.Reg(8, 140, 220, name="m").Weight().fill(values)}
    >>> generated = {(m, s): peak(m, s) for m in (170, 175, 180) for s in (0.98, 1, 1.02)}
    >>> topstat.Morph(("mass", "scale"), (175, 1), generated).parameters
    ('mass', 'scale')
    """

    parameter: Any
    reference: Any
    histograms: Mapping[Any, Mapping[str, Any]]
    _: KW_ONLY
    degree: int = 2
    rate: bool = False
    smooth: bool = False

    def __post_init__(self) -> None:
        names, count = " and ".join(self.parameters), len(self.parameters)
        if self.degree not in (1, 2):
            raise InputError(f"the morphing's degree must be 1 or 2, not {self.degree}")
        if not 0 < len(set(self.parameters)) == count <= MOST_PARAMETERS:
            raise InputError(f"a morph takes 1 to {MOST_PARAMETERS} parameters, each given once")
        for value in (self.reference, *self.histograms):
            numbers = np.ravel(value)
            if (
                numbers.dtype.kind not in "iuf"
                or len(numbers) != count
                or not np.isfinite(numbers).all()
            ):
                raise InputError(f"{value!r} must be one finite number for each of {names}")
        if len(self.histograms) < len(self._powers):
            raise InputError(
                f"a morphing of degree {self.degree} needs histograms at {len(self._powers)} "
                f"values of {names}, but has {len(self.histograms)}"
            )
        low, high = _box(self._points)
        if ((np.ravel(self.reference) < low) | (np.ravel(self.reference) > high)).any():
            raise InputError(
                f"the reference, {as_text(self.reference)}, is outside the generated values"
            )
        if not self._determines(self._points):
            raise InputError(
                f"the generated values leave a term of the polynomial in {names} open; each needs "
                f"{self.degree + 1} values, and a quadratic needs every pair moved together"
            )

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameters' names, even if there is only one."""
        return (self.parameter,) if isinstance(self.parameter, str) else tuple(self.parameter)

    @property
    def values(self) -> list[Any]:
        """The generated values, rising."""
        return sorted(self.histograms)

    @property
    def spare_values(self) -> list[Any]:
        """The generated values that lie between others, which still give the morphing."""
        points, found = self._terms(self._points)[:, : 1 + len(self.parameters)], []
        for i, value in enumerate(self.values):
            # It is a mixture of the others if their constant and linear terms add up to its own.
            inside = nnls(np.delete(points, i, axis=0).T, points[i])[1] < 1e-9
            if inside and self._determines(np.delete(self._points, i, axis=0)):
                found.append(value)
        return found

    @cached_property
    def nodes(self) -> dict[Any, dict[str, Histogram]]:
        """The histograms as they are fitted."""
        given = {
            v: {c: Histogram.of(h) for c, h in self.histograms[v].items()} for v in self.values
        }
        central = given[self._central]
        for value, channels in given.items():
            with located(f"{', '.join(self.parameters)} = {as_text(value)}"):
                if channels.keys() != central.keys():
                    raise InputError(f"its channels must be {', '.join(central)}")
                for name, histogram in channels.items():
                    channels[name] = histogram.matched(central[name])
                    central[name] = replace(central[name], axes=channels[name].axes)
                if not _total(channels) > 0:
                    raise InputError("its histograms are empty")
        factors = {v: 1.0 if self.rate else _total(central) / _total(h) for v, h in given.items()}
        return {v: {c: h * factors[v] for c, h in each.items()} for v, each in given.items()}

    @property
    def nominal(self) -> dict[str, Histogram]:
        """The histograms nearest the reference, with which variations are compared."""
        return self.nodes[self._central]

    def without(self, value: Any) -> Self:
        """The morphing of all the other values, at the same scale."""
        others = {v: channels for v, channels in self.nodes.items() if v != value}
        return replace(self, histograms=others, rate=True)

    def at(self, value: Any) -> dict[str, Histogram]:
        """The polynomials at any value, with the noise that the nodes give them."""
        (powers,) = self._terms(np.ravel(value)[None])
        weights = powers @ self._power_weights
        found = {}
        for channel, terms in self._polynomials.items():
            rows = np.tensordot(powers, terms, 1)
            variances = self._variances(channel, weights)
            spread = None if variances is None else rows[1:]
            nominal = self.nominal[channel]
            found[channel] = Histogram(nominal.binning, rows[0], variances, spread, nominal.axes)
        return found

    @property
    def slope_spread(self) -> dict[str, Floats]:
        """The noise of the polynomials' derivatives by the first parameter, at the reference."""
        return {
            channel: terms[1, 1:] / self._widths[0] for channel, terms in self._polynomials.items()
        }

    @cached_property
    def _power_weights(self) -> Floats:
        """Least squares with one weight per sample: a bin's own variance would bias it low."""
        sizes = [
            sum(h.effective_entries or 0.0 for h in node.values()) for node in self.nodes.values()
        ]
        roots = np.sqrt(sizes) if all(sizes) else np.ones(len(sizes))
        return np.linalg.pinv(self._terms(self._points) * roots[:, None]) * roots

    @cached_property
    def _polynomials(self) -> dict[str, Floats]:
        """For each power, a row of coefficients followed by their spread."""
        found = {}
        for channel, nominal in self.nominal.items():
            nodes = [_rows(node[channel], f"{v} {channel}") for v, node in self.nodes.items()]
            terms = found[channel] = np.tensordot(self._power_weights, nodes, 1)
            if self.smooth:
                terms[1:] = [smoothed(rows, nominal) for rows in terms[1:]]
        return found

    def _variances(self, channel: str, weights: Floats) -> Floats | None:
        variances = [node[channel].variances for node in self.nodes.values()]
        return None if any(each is None for each in variances) else weights**2 @ np.array(variances)

    def morphing(self, channel: str) -> tuple[Floats, Morphing]:
        """The yields at the reference, raised where a bin would go negative, and their morphing."""
        ends, references = _box(self._points).T.tolist(), np.ravel(self.reference).tolist()
        bases = [
            Basis.polynomial(name, reference, low, high, self.degree)
            for name, reference, (low, high) in zip(self.parameters, references, ends, strict=True)
        ]
        terms = self._polynomials[channel][:, 0]
        checked = min(_CHECKED_ALONG, int(_CHECKED ** (1 / len(bases))))
        fine, few = (
            grid_of([np.linspace(*basis.span, n) for basis in bases])
            for n in (checked, self.degree + 1)
        )
        nominal = terms[0] + lift(self._terms(fine) @ terms)
        return nominal, Morphing.through(bases, few, self._terms(few) @ terms)

    @property
    def _central(self) -> Any:
        distances = np.linalg.norm((self._points - np.ravel(self.reference)) / self._widths, axis=1)
        return self.values[distances.round(12).argmin()]

    @cached_property
    def _points(self) -> Floats:
        return np.array([np.ravel(value) for value in self.values], np.float64)

    @property
    def _widths(self) -> Floats:
        widths = np.ptp(self._points, axis=0)
        return np.where(widths > 0, widths, 1.0)

    @cached_property
    def _powers(self) -> list[tuple[int, ...]]:
        """The constant, then the first parameter's slope, and then the rest."""
        every = product(range(self.degree, -1, -1), repeat=len(self.parameters))
        return sorted((powers for powers in every if sum(powers) <= self.degree), key=sum)

    def _terms(self, points: Floats) -> Floats:
        steps = (points - np.ravel(self.reference)) / self._widths
        return np.prod(steps[:, None] ** np.array(self._powers), axis=-1)

    def _determines(self, points: Floats) -> bool:
        return bool(np.linalg.matrix_rank(self._terms(points), rtol=1e-10) == len(self._powers))


def _box(points: Floats) -> Floats:
    return np.array([points.min(axis=0), points.max(axis=0)])


def as_text(values: float | Sequence[float]) -> str:
    """A generated value, or those of several parameters."""
    return ", ".join(f"{value:g}" for value in np.ravel(values))


def _total(channels: Mapping[str, Histogram]) -> float:
    return sum(histogram.total for histogram in channels.values())


def _rows(histogram: Histogram, seed: str) -> Floats:
    if histogram.variances is None:
        return np.vstack([histogram.values, np.zeros((GROUPS, len(histogram.values)))])
    return np.vstack([histogram.values, spread_of(histogram, seed)])

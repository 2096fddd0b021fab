"""A sample whose dependence on its parameters comes from its events' weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.events.reading import as_events
from topstat.events.table import TableLike
from topstat.formats.pyhf.names import INTERPOLATED
from topstat.histograms.histogram import Bins, Histogram
from topstat.histograms.terms.base import Additions, Terms
from topstat.histograms.terms.filling import ByHypothesis, placements
from topstat.histograms.terms.polynomial import Polynomial
from topstat.model.binned.specification import Declaration

# In errors of the data, all bins together: a miss that is allowed, and one that is only rounding.
_ALLOWED, _EXACT = 0.15, 0.003
_FLAT = 1e-6

Point = float | tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Hypotheses(Terms):
    """A sample whose expected events are a polynomial in some parameters, with all cross terms.

    It suits a generator's weights for EFT coefficients, W helicities or widths. Make one with
    `fill` or `of`, and give it to `build_model` as a sample. One of the same hypotheses can be a
    side of an `Uncertainty`, which then acts on every term.

    Attributes
    ----------
    histograms
        By channel, the sample at the reference, with a part for each hypothesis.
    parameters
        The parameters' names.
    reference
        Their values in the Standard Model, where fits start.
    points
        Their values in each hypothesis, a row each.
    degree
        The polynomial's, if the weights are known to be exactly that: 2 for an EFT, and 1 for the
        helicity of one W boson. Otherwise it is the lowest from 2 up that meets every hypothesis
        to 0.15σ, and the parameters stay among the hypotheses unless it meets them exactly.
        An exact quadratic is bounded where it would add ten times all that the model expects.
    linear
        Keep only the first-order terms: in an EFT, the interference with the Standard Model.

    Examples
    --------
    Each event's weight is (1 + c x)², at three values of c:

    >>> import numpy as np, topstat
    >>> x = np.random.default_rng(0).uniform(0, 1, 40_000)
    >>> events = {"x": x, "weight": np.full(len(x), 0.1)}
    >>> weights = {0: "1", 1: "(1 + x)**2", -1: "(1 - x)**2"}
    >>> bins = {"all": {"x": np.linspace(0, 1, 6)}}
    >>> top = topstat.Hypotheses.fill(events, bins, "c", 0, weights, degree=2)
    >>> result = topstat.fit(topstat.build_model({"top": top}, top.at(0.3)))
    >>> print(f"{result['c'].value:.2f} ± {result['c'].error:.2f}")
    0.30 ± 0.01
    """

    parameters: Sequence[str]
    reference: Floats
    points: Floats
    _: KW_ONLY
    degree: int | None = None
    linear: bool = False

    @classmethod
    def fill(
        cls,
        events: TableLike,
        bins: Mapping[str, Bins],
        parameters: str | Sequence[str],
        reference: Point,
        weights: Mapping[Point, str],
        *,
        cuts: Mapping[str, str] | None = None,
        degree: int | None = None,
        linear: bool = False,
    ) -> Self:
        """From simulated events that have a weight for each hypothesis.

        Parameters
        ----------
        events
            A table of events, or a file's name.
        bins
            By channel, the edges of its observables, such as `{"sr": {"m": [0, 100, 200]}}`.
        parameters
            One name, or several.
        reference
            Its value in the Standard Model, or a tuple of theirs.
        weights
            By such a value or tuple, a column or an expression that multiplies the events' own
            `weight`.
        cuts
            By channel, the events that enter it; by default, all.
        degree, linear
            As for the class.

        Returns
        -------
        Hypotheses
            The sample.
        """
        empty = cls.unfilled(parameters, reference, [*weights], degree, linear)
        table = as_events(events)
        filling = ByHypothesis.of(table, [*weights.values()], empty.candidates)
        places = placements(table, bins, cuts or {})
        found = {channel: filling.fill(place, nominal=True) for channel, place in places.items()}
        return replace(empty, histograms=found)

    @classmethod
    def of(
        cls,
        parameters: str | Sequence[str],
        reference: Point,
        histograms: Mapping[Point, Mapping[str, Any]],
        *,
        degree: int | None = None,
        linear: bool = False,
    ) -> Self:
        """From ready-made histograms of the same events, one for each hypothesis.

        Parameters
        ----------
        parameters, reference
            As for `fill`.
        histograms
            By hypothesis, a histogram for each channel.
        degree, linear
            As for the class.

        Returns
        -------
        Hypotheses
            The sample. Its simulation's relative errors are those at the reference.
        """
        empty = cls.unfilled(parameters, reference, [*histograms], degree, linear)
        first, *others = histograms.values()
        if any(each.keys() != first.keys() for each in others):
            raise InputError("every hypothesis needs a histogram in the same channels")
        own = {c: [Histogram.of(each[c]) for each in histograms.values()] for c in first}
        return replace(empty, histograms={c: joined(h, empty.candidates) for c, h in own.items()})

    def at(self, values: Point) -> dict[str, Histogram]:
        """The expected events at some values of the parameters.

        Parameters
        ----------
        values
            One for each parameter.

        Returns
        -------
        dict
            A histogram for each channel.
        """
        factors = self._factors(np.reshape(values, (1, -1)))[0]
        return {
            channel: Histogram(h.binning, factors @ self.terms(h, h.values, h.part_values))
            for channel, h in self.items()
        }

    @cached_property
    def candidates(self) -> list[Polynomial]:
        """The polynomials that it may be."""
        return Polynomial.candidates(self.parameters, self.reference, self.points, self.degree)

    @cached_property
    def polynomial(self) -> Polynomial:
        """The simplest that meets the hypotheses; or else one that goes through them all."""
        tested = [each for each in self.candidates if each.is_tested]
        for each in (each for each in tested if self.miss(each).max() <= _ALLOWED):
            return each
        best = min(tested, key=lambda each: self.miss(each).max(), default=None)
        for each in (each for each in self.candidates if not each.is_tested):
            if best is None or each.logarithmic == best.logarithmic:
                return each
        assert best
        misses = self.miss(best)
        raise InputError(
            f"a polynomial of degree {best.degree} misses the hypothesis "
            f"{best.point(int(misses.argmax()))} by {misses.max():.2g}σ; check that each weight "
            "has the right values, or leave out the farthest hypotheses"
        )

    def miss(self, polynomial: Polynomial) -> Floats:
        """How far a polynomial is from each hypothesis, in errors of that many events."""
        wholes = np.hstack([each.values for each in self.values()])
        changes = np.hstack([each.part_values for each in self.values()])
        squares = (polynomial.misses @ changes) ** 2 / np.maximum(wholes + np.abs(changes), 1)
        return np.sqrt(squares.sum(axis=1))

    def terms(self, nominal: Histogram, whole: Floats, parts: Floats) -> Floats:
        others = np.tensordot(self.polynomial.coefficients[: len(self._kept) - 1], parts, 1)
        return np.concatenate([whole[None], others])

    def additions(self, sample: str, most: float) -> Additions:
        found = self.polynomial
        formulas = {f"{sample}: {found.name(m)}": found.formula(m) for m in self._kept[1:]}
        exact = self.degree or (found.is_tested and self.miss(found).max() <= _EXACT)
        spans = np.sort([*self.points, self.reference], axis=0)[[0, -1]].T
        pairs = zip(self.reference, self._within(most) if exact else spans, strict=True)
        declared = (Declaration(start, bounds, confined=not exact) for start, bounds in pairs)
        parameters = dict(zip(self.parameters, declared, strict=True))
        notes = {} if exact or found.is_tested else {INTERPOLATED: [*self.parameters]}
        factors = [[], *([name] for name in formulas)]
        return Additions(factors, parameters, formulas, [*self.parameters], notes)

    def tried(self) -> Floats:
        return self._factors(self.points)

    def comparable(self, varied: Terms) -> Mapping[str, Histogram]:
        if not (
            isinstance(varied, Hypotheses)
            and [*varied.parameters] == [*self.parameters]
            and np.array_equal(varied.points, self.points)
        ):
            raise InputError("a variation needs the nominal's hypotheses, in the same order")
        return varied.histograms

    def _within(self, most: float) -> Sequence[Floats | None]:
        """The ranges in which a quadratic adds at `most` so many events, if they have ends.

        They spare each fit a search, many times as long, of values that no data could allow.
        """
        size, found = len(self.parameters), self.polynomial
        if found.degree != 2 or found.logarithmic or self.linear or math.isinf(most):
            return [None] * size
        totals = sum(self.terms(h, h.values, h.part_values).sum(axis=1) for h in self.values())
        form = np.zeros((size, size))
        form[np.triu_indices(size)] = np.asarray(totals)[1 + size :] / 2
        form += form.T
        roots = np.sqrt(np.abs(np.diag(form)))
        if not roots.all() or np.linalg.eigvalsh(form / np.outer(roots, roots))[0] < _FLAT:
            return [None] * size
        inverse = np.linalg.inv(form)
        centre = -inverse @ np.asarray(totals)[1 : 1 + size] / 2
        reach = np.abs(centre) + np.sqrt((most + centre @ form @ centre) * np.diag(inverse))
        step = 10.0 ** np.floor(np.log10(reach))
        return [*(self.reference[:, None] + np.outer(np.ceil(reach / step) * step, [-1, 1]))]

    @cached_property
    def _kept(self) -> list[tuple[int, ...]]:
        return [each for each in self.polynomial.monomials if len(each) < 2 or not self.linear]

    def _factors(self, points: Floats) -> Floats:
        return self.polynomial.at(points)[:, : len(self._kept)]

    @classmethod
    def unfilled(
        cls,
        parameters: str | Sequence[str],
        reference: ArrayLike,
        points: Sequence[Point],
        degree: int | None,
        linear: bool,
    ) -> Self:
        """With no histograms yet."""
        names = [parameters] if isinstance(parameters, str) else [*parameters]
        if any(np.size(each) != len(names) for each in (reference, *points)):
            raise InputError(f"the reference and each hypothesis need a value for {names}")
        start, rows = (np.array(each, np.float64) for each in (reference, points))
        rows = rows.reshape(-1, len(names))
        return cls({}, names, start.ravel(), rows, degree=degree, linear=linear)


def joined(histograms: Sequence[Histogram], candidates: Sequence[Polynomial]) -> Histogram:
    """One channel's at the reference, with each hypothesis's difference from it as a part."""
    shares, first = candidates[-1].at_reference, histograms[0]
    own = [each.matched(first) for each in histograms]
    values = np.array([each.values for each in own])
    central, nearest = shares @ values, own[int(shares.argmax())]
    # The hypotheses hold the same events, so their errors do not add in quadrature.
    ratio = np.divide(central, nearest.values, out=np.ones(len(central)), where=nearest.values != 0)
    variances = None if nearest.variances is None else nearest.variances * ratio**2
    whole = Histogram(first.binning, central, variances, axes=first.axes)
    return whole.with_parts((values - central)[:, None])

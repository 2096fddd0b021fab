"""How a subsample answers to nuisance parameters.

Each term has an amount c, which is a power of its parameter. It shifts the signal's first
parameter, and scales the fractions or yields. What else it does shows in each event's *response* g.
Their sum over N events is Gaussian, with the mean Nμ + NΣc and the covariance NΣ. As a likelihood,
that tilts each event's rate by exp[c·(g − μ) − cᵀΣc/2].

μ is taken at the data's own best value of the first parameter. So the sum says nothing more of that
parameter, and the tilt cannot excuse a wrong value of it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.storage.files import LARGEST_NUMBER
from topstat._support.storage.settings import Settings
from topstat.events.table import Events
from topstat.unbinned.density import Density
from topstat.unbinned.splines import interpolation_weights

INFLUENCE, INFLUENCE_SLOPE = "influence", "influence_slope"
MOST_TERMS = 500
# Along each observable alone, and in each pair of them.
_BUMPS, _PAIRED_BUMPS, _OUTERMOST_BUMP = 11, 5, 0.85
# With more observables than this, their pairs get fewer bumps.
_FEW = 4
# Of the grid's spacing.
_STEP = 1e-3
_ARRAYS = ("shares", "coefficients", "rates", "means", "covariance")

_Number = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
_Width = Annotated[float, Field(ge=1 / LARGEST_NUMBER, le=LARGEST_NUMBER)]
Scales = Mapping[str, tuple[float, float]]


class Term(Settings):
    """Its amount is ((`parameter` − `origin`)/`unit`) to the `power`.

    The `shift` of one unit is that where the responses were learned, and `growth` is its slope.
    Where the data's best value is at a distance d from there, held within `span`, the shift gains
    `bend`·(d² − `shift`²), and the tilt's amount has the factor exp(`fading`·(1, d, d²)).
    `crossed` has the shift's slopes by other parameters, which are taken where the data put them.
    The parameter may be one of a `family`. Of the data's information on it, the share `noise` is as
    uncertain as the simulation leaves it.

    The shift of its square has the error `doubt`, if the parameter was given only one `side`, or
    carries the signal far among few generated values. At an amount t, the variations' noise then
    gains `doubt`·t(t − `side`).
    """

    parameter: str
    power: Annotated[int, Field(ge=1, le=2)] = 1
    shift: _Number = 0.0
    growth: _Number = 0.0
    bend: _Number = 0.0
    span: tuple[_Number, _Number] = (-LARGEST_NUMBER, LARGEST_NUMBER)
    fading: tuple[_Number, _Number, _Number] = (0.0, 0.0, 0.0)
    origin: _Number = 0.0
    unit: _Width = 1.0
    family: str | None = None
    noise: Annotated[float, Field(ge=0, le=1)] = 0.0
    side: _Number = 0.0
    doubt: _Number = 0.0
    crossed: tuple[tuple[str, _Number], ...] = ()

    @property
    def systematic(self) -> str:
        return self.family or self.parameter


class _Saved(Settings):
    terms: list[Term] = Field(min_length=1, max_length=MOST_TERMS)
    scales: dict[str, tuple[_Number, _Width]]
    hypothesis: _Number
    shares: list[Annotated[_Number, Field(ge=0)]]
    coefficients: list[list[list[_Number]]] = Field(min_length=1)
    rates: list[list[_Number]]
    means: list[list[_Number]]
    covariance: list[list[_Number]]
    projection: dict[str, Any] | None = None
    influence: list[_Number] = []
    leverage: _Number = 0.0


@dataclass(frozen=True, eq=False)
class Responses:
    """g is a sum over processes of the event's chance to be of one, times a sum of `features`.

    The chances are those at the `hypothesis`, with these `shares` of the densities. `coefficients`
    are [feature, process, term], and begin with a constant's. `rates` are the changes of the
    logarithm of each process's fraction or yield, and `means` are μ at the signal's nodes.
    `projection` serves the summaries of a ratio. An event's effect on the fit is a sum of its
    score, its chances and its g, with the weights in `influence`. `leverage` is the subsample's
    events over the whole fit's curvature by the first parameter.
    """

    terms: tuple[Term, ...]
    scales: Scales
    hypothesis: float
    shares: Floats
    coefficients: Floats
    rates: Floats
    means: Floats
    covariance: Floats
    projection: "Responses | None" = None
    influence: tuple[float, ...] = ()
    leverage: float = 0.0

    def with_terms(self, terms: tuple[Term, ...]) -> "Responses":
        """With other fields in its terms, and in its projection's."""
        return replace(
            self, terms=terms, projection=self.projection and self.projection.with_terms(terms)
        )

    def with_square(self, parameter: str, share: float, shift: float) -> "Responses":
        """A parameter's square, made if need be, gains this share of its tilt, and this shift."""
        terms, columns = [*self.terms], np.eye(len(self.terms))
        linear, *square = (i for i, term in enumerate(terms) if term.parameter == parameter)
        if not square:
            square, kept = [linear + 1], {"parameter", "origin", "unit", "family", "fading", "span"}
            terms.insert(linear + 1, Term(**terms[linear].model_dump(include=kept), power=2))
            columns = np.insert(columns, linear + 1, 0.0, axis=1)
        more = {"shift": terms[square[0]].shift + shift}
        terms[square[0]] = terms[square[0]].model_copy(update=more)
        mixing, (own, by_term) = columns.copy(), np.split(self.influence, [1 + len(self.shares)])
        mixing[linear, square] += share
        return replace(
            self,
            terms=tuple(terms),
            coefficients=self.coefficients @ mixing,
            rates=self.rates @ columns,
            means=self.means @ mixing,
            covariance=mixing.T @ self.covariance @ mixing,
            projection=self.projection and self.projection.with_square(parameter, share, shift),
            influence=(*own.tolist(), *(by_term @ columns).tolist()) if self.influence else (),
        )

    def of(self, signal: Density, events: Events, table: Floats) -> Floats:
        """g, with a column for each term. `table` has the events' curves."""
        found = features(signal, self.scales, events)
        if found.shape[1] != len(self.coefficients) - 1:
            raise InputError("the responses do not match their features; learn and save them again")
        tilts = np.tensordot(found, self.coefficients[1:], 1) + self.coefficients[0]
        return np.einsum("ep,ept->et", self.chances(signal, table, self.hypothesis)[0], tilts)

    def influences(self, signal: Density, table: Floats, responses: Floats) -> dict[str, Floats]:
        """How far each event moves the fitted value, to first order and but for a constant.

        Its slope by the hypothesis comes second. It is taken over a step of the grid either way.
        """
        (axis,), (chances, scores) = signal.axes, self.chances(signal, table, self.hypothesis)
        low, high = np.clip(self.hypothesis + np.array([-1, 1]) * axis.spacing, axis.low, axis.high)
        below, above = (self.chances(signal, table, value)[1] for value in (low, high))
        return {
            INFLUENCE: np.column_stack([scores, chances, responses]) @ self.influence,
            INFLUENCE_SLOPE: self.influence[0] * (above - below) / (high - low),
        }

    def chances(self, signal: Density, table: Floats, value: float) -> tuple[Floats, Floats]:
        """Those of each process at a hypothesis, and the slope of ln(rate) of each event there."""
        step = _STEP * signal.axes[0].spacing
        at, below, above = (
            interpolation_weights(signal.axes, np.array([value + each]))
            for each in (0, -step, step)
        )
        curves, others = np.hsplit(table, [len(at)])
        rates = np.column_stack([curves @ at, others]) * self.shares
        slopes, totals = curves @ (above - below) * self.shares[0] / (2 * step), rates.sum(axis=1)
        return rates / totals[:, None], slopes / totals

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return {
            "terms": [term.model_dump() for term in self.terms],
            "scales": dict(self.scales),
            "hypothesis": self.hypothesis,
            **{name: getattr(self, name).tolist() for name in _ARRAYS},
            "projection": self.projection and self.projection.to_dict(),
            "influence": list(self.influence),
            "leverage": self.leverage,
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        saved = _Saved.from_dict(content)
        by_process = [*saved.coefficients, saved.rates]
        rows = [row for table in (*by_process, saved.means, saved.covariance) for row in table]
        lengths = {len(saved.covariance), *map(len, rows)}, set(map(len, by_process))
        if lengths != ({len(saved.terms)}, {len(saved.shares)}) or not any(saved.shares):
            raise InputError("the responses need a number for each process and term")
        if len(saved.influence) not in (0, 1 + len(saved.shares) + len(saved.terms)):
            raise InputError(
                "the influence needs a number for the score, each process and each term"
            )
        return cls(
            tuple(saved.terms),
            saved.scales,
            saved.hypothesis,
            **{name: np.array(getattr(saved, name)) for name in _ARRAYS},
            projection=cls.from_dict(saved.projection) if saved.projection else None,
            influence=tuple(saved.influence),
            leverage=saved.leverage,
        )


def without_parts(responses: Floats, rates: Floats, changes: Floats) -> Floats:
    """Relative changes of some `rates`, less their parts that go as the other `changes`."""
    roots = np.sqrt(rates)[:, None]
    return responses - changes / roots**2 @ np.linalg.lstsq(changes / roots, responses * roots)[0]


def features(signal: Density, scales: Scales, events: Events) -> Floats:
    """Smooth bumps in the observables or summaries that have `scales`: a centre and a width.

    With none, they are the signal's own features.
    """
    if not scales:
        return signal.features(events)
    events = events.with_columns(signal.summaries(events))
    places = [np.tanh((events.numbers(n) - at) / (2 * width)) for n, (at, width) in scales.items()]
    return smooth_bumps(places)


def smooth_bumps(places: Sequence[Floats]) -> Floats:
    """Variables that lie within ±1, with bumps in each of them, and in each pair."""
    columns = [np.transpose(places), *(_bumps(each, _BUMPS) for each in places)]
    count = _PAIRED_BUMPS if len(places) <= _FEW else 2
    for one, other in combinations([_bumps(each, count) for each in places], 2):
        columns.append((one[:, :, None] * other[:, None]).reshape(len(one), count**2))
    return np.hstack(columns)


def _bumps(places: Floats, count: int) -> Floats:
    centres, step = np.linspace(-_OUTERMOST_BUMP, _OUTERMOST_BUMP, count, retstep=True)
    return np.exp(-(((places[:, None] - centres) / step) ** 2) / 2)

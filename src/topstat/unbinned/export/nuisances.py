"""A mixture's nuisance parameters, as changes of a channel's samples.

One with a prior of ±1 about zero is a shape systematic. Any other is a parameter of the morph.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from topstat._support.arrays import Floats
from topstat.model.binned.morphing import Basis, Morphing, grid_of
from topstat.model.binned.specification import Template
from topstat.unbinned import splines
from topstat.unbinned.export.points import Points, Tilted
from topstat.unbinned.export.templates import Templates
from topstat.unbinned.responses import Term
from topstat.unbinned.subsample import Amount

_DEGREE, _POINTS_PER_FUNCTION = 4, 2


def is_shape(term: Term, amount: Amount) -> bool:
    """Whether its parameter is one of pyhf's systematics as it stands."""
    return (term.origin, term.unit) == (0, 1) and amount == (0, 1)


@dataclass(frozen=True, eq=False)
class Variations:
    """`amounts` holds the mixture's parameters by name, and `bounds` theirs."""

    templates: Templates
    amounts: Mapping[str, Amount]
    bounds: Mapping[str, tuple[float, float]]

    def on(self, samples: Sequence[Template]) -> list[Template]:
        """The signal and the backgrounds, with what the nuisance parameters do to them."""
        if not self.templates.subsample.tilts:
            return list(samples)
        return [self._varied(each, process) for process, each in enumerate(samples)]

    def _varied(self, sample: Template, process: int) -> Template:
        subsample, nominal = self.templates.subsample, self.templates.yields
        terms = subsample.tilts
        assert subsample.responses
        learned_at = subsample.responses.hypothesis
        shifts, growths = np.transpose([(t.shift, t.growth) for t in terms]) * (process == 0)
        events = sample.nominal.sum() if process else nominal[0]
        own = list(sample.morphing.bases) if sample.morphing else []
        shaped = [is_shape(term, self.amounts[term.parameter]) for term in terms]

        def yields(points: Floats, amounts: Floats) -> Floats:
            """At points of the sample's own morph, with rows of the terms' amounts."""
            moves = (amounts @ shifts)[:, None] + (amounts @ growths)[:, None] * (
                points - learned_at
            )
            moved = sample.morphing.shifts_at(points + moves) if sample.morphing else 0.0
            sizes = subsample.with_rates(nominal, amounts)[:, process] / (nominal[process] or 1.0)
            tilts = self._tilts(process, points + moves, amounts) * events
            return (sample.nominal + moved + tilts) * sizes[:, None]

        shapes, following = dict(sample.shapes), dict[str, Morphing]()
        points = _points(own)
        for name in dict.fromkeys(
            t.parameter for t, plain in zip(terms, shaped, strict=True) if plain
        ):
            powers = np.array([t.power * (t.parameter == name) for t in terms])
            up, centre, down = (
                yields(points, np.tile((powers > 0) * x**powers, (len(points), 1)))
                for x in (1.0, 0.0, -1.0)
            )
            rows = np.hstack([up - down, up + down - 2 * centre]) / 2
            if rows.any():
                shapes[name] = rows[-1].reshape(2, -1)
                following |= {name: Morphing.through(own, points, rows)} if own else {}
        sample = replace(sample, shapes=shapes, shape_morphings=following)
        names = list(
            dict.fromkeys(t.parameter for t, plain in zip(terms, shaped, strict=True) if not plain)
        )
        if not names:
            return sample
        origins = {term.parameter: term.origin for term in terms}
        bases = own + [
            Basis.polynomial(n, origins[n], *self.bounds[n], _DEGREE if own else 2) for n in names
        ]
        points = _points(bases)
        values = dict(zip(names, points[:, len(own) :].T, strict=True))
        amounts = np.column_stack(
            [
                ((values.get(t.parameter, np.full(len(points), t.origin)) - t.origin) / t.unit)
                ** t.power
                for t in terms
            ]
        )
        return replace(
            sample, morphing=Morphing.through(bases, points, yields(points[:, : len(own)], amounts))
        )

    def _tilts(self, process: int, hypotheses: Floats, amounts: Floats) -> Floats:
        """The changes of a process's shares of the bins, for each row of both."""
        if process:
            return amounts @ self._tilted.backgrounds[process - 1].T
        subsample = self.templates.subsample
        assert subsample.responses
        (axis,) = subsample.signal.axes
        values = hypotheses[:, 0].clip(axis.low, axis.high)
        weights = splines.basis(axis.size, (values - axis.low) / axis.spacing)
        weights = weights @ splines.to_coefficients(axis.size)
        return np.einsum("pbt,pt->pb", np.tensordot(weights, self._tilted.signal, 1), amounts)

    @cached_property
    def _tilted(self) -> Tilted:
        templates, binning = self.templates, replace(self.templates.binning, cut=None)
        if templates.tilted:
            return templates.tilted
        points = Points.integrating(templates.subsample)
        bins = binning.bin_of(points.events)
        return points.tilted(bins, binning.bins, templates.yields, templates.hypothesis[0])


def _points(bases: Sequence[Basis]) -> Floats:
    """A grid that is fine enough to fit these bases, followed by their reference."""
    if not bases:
        return np.zeros((1, 0))
    grid = grid_of([np.linspace(*each.span, _POINTS_PER_FUNCTION * each.size) for each in bases])
    return np.vstack([grid, [each.reference for each in bases]])

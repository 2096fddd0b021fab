"""How a systematic acts away from the reference, from its sides at other generated values.

Its tilt was learned for a peak at the reference, and answers less to one that has moved. And its
shift may grow with the parameter, as that of a jet scale does. It also bends with the value at
which the fit lands, since a learned density weighs the observables a little differently at each.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks
from topstat.ensembles.asimov import asimov_fits
from topstat.ensembles.pool import Pool
from topstat.ensembles.pool_errors import Effects
from topstat.ensembles.shifts import Centre
from topstat.ensembles.toys import Point
from topstat.fitting.batch import Fits, fit_batch
from topstat.histograms.noise import without_noise
from topstat.methods.nuisances.changes import Change
from topstat.methods.nuisances.reach import unbounded
from topstat.unbinned.continued import Continued
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.responses import Term
from topstat.unbinned.subsample import Amount

# As `Term.noise`: a tilt that is less sure than this has no fading to measure.
_NOISIEST = 0.2
# Of a tilt: a square that is worth a term.
_LEAST_BEND = 0.002
# Of a column's square.
_MIMICKED = 1e-3


class AtValue(NamedTuple):
    """A systematic's pools at one generated value."""

    nominal: Pool
    sides: Sequence[Pool]

    def side(self, number: int, term: Term, amount: float) -> Pool:
        """With the prior's centre at that amount of the term."""
        truth = {**self.nominal.truth, term.parameter: term.origin + amount * term.unit}
        return replace(self.sides[number], truth=truth, nominal=self.nominal)


def with_growth(
    model: Mixture,
    changes: Sequence[Change],
    given: Mapping[str, Sequence[AtValue]],
    workers: int | None,
) -> Mixture:
    """With the fading and the growth of each systematic that is `given` at several values."""
    if model.parameters.fixed[0]:
        return model
    bounded, model = model, for_fits(model)
    known = [c for c in changes if c.places and len(given[c.term.systematic]) > 1]
    pools = [*dict.fromkeys(at.nominal for c in known for at in given[c.term.systematic])]
    encoded = map_blocks(lambda pool: pool.encoded_by(model), pools, workers=workers)
    nominal = dict(zip(pools, encoded, strict=True))
    linear = {term.parameter: term for term in model.subsamples[0].tilts if term.power == 1}

    def measured(change: Change) -> dict[str, Any]:
        term, values = linear[change.term.parameter], given[change.term.systematic]
        sides = {
            amount: [at.side(side, term, amount).encoded_by(model) for at in values]
            for side, amount in change.places.items()
        }
        own = _Sides(term, [nominal[at.nominal] for at in values], sides)
        found = own.fading(model)
        return found | own.growth(changed(model, {term.parameter: found}))

    found = map_blocks(measured, known, workers=workers)
    names = [each.term.parameter for each in known]
    return _with_own_shifts_unfaded(changed(bounded, dict(zip(names, found, strict=True))))


def for_fits(model: Mixture) -> Mixture:
    """With the signal's parameter as the only one of interest, and its bounds lifted."""
    model = unbounded(model)
    return model.with_parameters(model.parameters.with_poi(model.axes[0].name))


@dataclass(frozen=True, eq=False)
class _Sides:
    """A linear term's pools at each value: the `nominal` ones, and those `varied` by an amount."""

    term: Term
    nominal: Sequence[Pool]
    varied: Mapping[float, Sequence[Pool]]

    def fading(self, model: Mixture) -> dict[str, Any]:
        """From the share of each side that a fit finds, with no prior and no other systematic."""
        term, responses = self.term, model.subsamples[0].responses
        if not (responses and 0 < term.noise < _NOISIEST):
            return {}
        priors = {each.parameter: Amount(each.origin, 0.0) for each in responses.terms}
        priors[term.parameter] = Amount(term.origin, None)
        alone = model.with_subsamples([*model.subsamples], priors)
        place, rows = alone.parameters.index(term.parameter), []

        def fitted(pool: Pool) -> Fits:
            return fit_batch(alone, pool.for_pois().supply(alone).asimov(), errors="none")

        centres = [fitted(pool) for pool in self.nominal]
        for amount, pools in self.varied.items():
            for centre, pool in zip(centres, pools, strict=True):
                fit = fitted(pool)
                share = (fit.values[0, place] - centre.values[0, place]) / (amount * term.unit)
                if fit.valid[0] and centre.valid[0] and not fit.at_bound[0, 0] and share > 0:
                    distance = centre.values[0, 0] + amount * term.shift - responses.hypothesis
                    rows.append([1.0, distance, distance**2, np.log(share)])
        if len(rows) < 3:
            return {}
        _, *weights = np.linalg.pinv(np.array(rows)[:, :3])
        logs = np.array(rows)[:, 3]
        slope, bend = (
            without_noise(float(each @ logs), term.noise / 2 * float(np.linalg.norm(each)))
            for each in weights
        )
        # The tilt already suits the sides at the reference. The slope is undone there later.
        shifts = term.shift * np.array([*self.varied])
        return {"fading": (-float(np.mean(bend * shifts**2)), slope, bend)}

    def growth(self, model: Mixture) -> dict[str, Any]:
        """From what the whole fit misses of the sides, beside the nominal events."""
        responses, rows, misses = model.subsamples[0].responses, [], []
        assert responses
        nominal = [centre_of(model, pool) for pool in self.nominal]
        for side, (amount, pools) in enumerate(self.varied.items()):
            for centre, pool in zip(nominal, pools, strict=True):
                if centre and (fit := centre_of(model, pool)):
                    away = centre.bias - responses.hypothesis
                    rows.append([side, amount, away, away + amount * self.term.shift])
                    effects = Effects.combine([(1, fit.effects), (-1, centre.effects)])
                    misses.append(Centre(fit.bias - centre.bias, effects))
        if not rows:
            return {}
        sides, amounts, away, landed = np.transpose(rows)
        # Each side keeps its own miss at the reference, where its terms were learned.
        constants = np.equal.outer(np.unique(sides), sides)
        bend = coefficient_of(amounts * landed**2, [*constants, amounts * away], misses)
        rest = [
            Centre(each.bias - bend * x, each.effects)
            for each, x in zip(misses, amounts * landed**2, strict=True)
        ]
        ends = [*landed, *np.subtract(_bending(model), responses.hypothesis)]
        return {
            "growth": coefficient_of(amounts * away, [*constants], rest),
            "bend": bend,
            "span": (float(min(ends)), float(max(ends))),
        }


def _bending(model: Mixture) -> tuple[float, float]:
    """The hypotheses over which the events' scores change smoothly. Beyond, they are held."""
    signal = model.subsamples[0].signal
    (axis,) = (
        signal.original if isinstance(signal, Continued) and signal.chord < 1 else signal
    ).axes
    return axis.low, axis.high


def changed(model: Mixture, changes: Mapping[str, Mapping[str, Any]]) -> Mixture:
    """With other fields in these parameters' terms. Only a linear term's shift may vary."""
    fixed = {"growth": 0.0, "bend": 0.0, "crossed": ()}
    terms = tuple(
        term.model_copy(
            update={**changes.get(term.parameter, {}), **(fixed if term.power > 1 else {})}
        )
        for term in model.subsamples[0].tilts
    )
    return model.with_subsamples(
        [
            replace(part, responses=part.responses and part.responses.with_terms(terms))
            for part in model.subsamples
        ]
    )


def _with_own_shifts_unfaded(model: Mixture) -> Mixture:
    """A parameter's own shift moves the peak too, and its terms were learned with that in them."""
    for term in model.subsamples[0].tilts:
        if term.power == 1 and abs(share := -term.fading[1] * term.shift) > _LEAST_BEND:
            model = with_more_square(model, term.parameter, share=share)
    return model


def with_more_square(
    model: Mixture, parameter: str, *, share: float = 0.0, shift: float = 0.0
) -> Mixture:
    """See `Responses.with_square`."""
    return model.with_subsamples(
        [
            replace(p, responses=p.responses and p.responses.with_square(parameter, share, shift))
            for p in model.subsamples
        ]
    )


def centre_of(model: Mixture, pool: Pool) -> Centre | None:
    """None where a bound may cut the shift short."""
    try:
        ((fit, effects),) = asimov_fits([Point(model, pool)], workers=1)
    except InputError:
        return None
    return None if fit.at_bound else Centre(fit.median.value, effects)


def coefficient_of(column: Floats, others: Sequence[Floats], values: Sequence[Centre]) -> float:
    """That of a column in a least-squares fit, less its noise; or 0, if the others can mimic it."""
    rest = column - np.linalg.lstsq(np.transpose(others), column)[0] @ np.array(others)
    if rest @ rest <= _MIMICKED * column @ column:
        return 0.0
    weights = rest / (rest @ rest)
    noise = Effects.combine(zip(weights, [each.effects for each in values], strict=True)).error
    return without_noise(float(weights @ [each.bias for each in values]), noise)

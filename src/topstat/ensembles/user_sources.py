"""Sources made from what users have: event samples, other models and nuisance parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.counts import ExpectedCounts
from topstat.ensembles.pool import Component, Counts, Pool, default_counts
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import Supply, ToySource
from topstat.events.fingerprints import Fingerprints
from topstat.events.reading import as_events
from topstat.events.table import Events, TableLike, is_table
from topstat.model.base import Likelihood, check_is_model
from topstat.model.binned.model import BinnedModel
from topstat.model.parameters import Parameters
from topstat.unbinned.mixture import Mixture
from topstat.unbinned.subsample import ASSIGNED

_MOST_POINTS = 100
_LARGEST_YIELD_RATIO = 3.0


def pools(
    model: Likelihood,
    events: TableLike,
    background: TableLike | Mapping[str, TableLike] | None = None,
    *,
    at: Mapping[str, float] | None = None,
    counts: Counts | None = None,
) -> list[Pool]:
    """Sort simulated events into sources of toys, one for each generated value.

    The values are in the column that is named after the parameter of interest. With several of
    those, there is a pool for each combination. Events that the model remembers being trained on
    are refused, since they would flatter it: see `split`.

    Parameters
    ----------
    model
        The likelihood that will fit the toys. A mixture says how many events of each process a toy
        has. For a binned model, the weights of all the given events are the expected counts.
    events
        The simulated signal. With neither a column of generated values nor a `background`, they
        stand for all processes together.
    background
        Simulated background: one table, or several by the model's names. One that is not given is
        drawn from the mixture's own density.
    at
        True values of other parameters, by name. A value of the parameter of interest picks that
        one pool.
    counts
        "poisson", "binomial" or "fixed", as for `Pool`. The default is "binomial" for a mixture
        with fractions, and else "poisson".

    Returns
    -------
    list of Pool
        In rising order of the generated value, which is in each one's `truth`.

    Examples
    --------
    >>> import numpy as np, topstat
    >>> rng, mass = np.random.default_rng(0), np.repeat([160.0, 170, 180, 190], 20_000)
    >>> training = {"mass": mass, "x": rng.normal(mass, 20)}
    >>> signal = topstat.GaussGamma.fit(training, "x", (80, 270), parameter="mass")
    >>> model = topstat.Mixture(signal, events=100)
    >>> sources = topstat.pools(model, {"mass": mass, "x": rng.normal(mass, 20)})
    >>> [pool.truth["mass"] for pool in sources]
    [160.0, 170.0, 180.0, 190.0]
    >>> inner = topstat.ensemble(model, sources[1:3], toys=500)
    >>> print(f"{inner.summary.calibration.slope.value:.1f}")
    1.0
    """
    check_is_model(model)
    pois, at = _independent(model.parameters), dict(at or {})
    events = model.prepared(events, "signal")
    events = events.with_columns({"event_id": events.identifiers})
    given = {n: model.prepared(each, "background") for n, each in _by_name(background).items()}
    _check_unseen(model, {"source": events, **given})
    samples = [(at, events)]
    for poi in (generated := [name for name in pois if name in events]):
        samples = [part for truth, each in samples for part in _by_value(each, poi, truth)]
        if not samples and poi in at:
            raise InputError(f"no event was generated at {poi} = {at[poi]:g}")
    if not isinstance(model, Mixture):
        return [
            _weighted_pool(model, {"events": each} | given, truth, counts)
            for truth, each in samples
        ]
    if unknown := set(given) - {name for part in model.subsamples for name in part.backgrounds}:
        raise InputError(f"the model has no background {unknown.pop()!r}; name them as it does")
    whole = not (generated or given)
    return [
        Pool(
            list(
                _components(
                    model, model.parameters.values(truth), {"signal": sample, **given}, whole
                )
            ),
            truth,
            counts or _counts_for(model),
        )
        for truth, sample in samples
    ]


def _independent(parameters: Parameters) -> list[str]:
    """The POIs, with each derived one replaced by the free parameters that it reads."""
    pois = [parameters.names[i] for i in parameters.poi_indices]
    free = set(compress(parameters.names, ~(parameters.fixed | parameters.constrained)))
    inputs = (name for poi in pois for name in parameters.inputs_of(poi))
    return [name for name in dict.fromkeys(inputs) if name in pois or name in free]


def _by_value(
    events: Events, poi: str, at: dict[str, float]
) -> list[tuple[dict[str, float], Events]]:
    """The events at each generated value of a POI, or at the one that `at` gives, if any."""
    values = [at[poi]] if poi in at else np.unique(events.numbers(poi)).tolist()
    if len(values) > _MOST_POINTS:
        raise InputError(f"{poi!r} has {len(values)} values; a pool needs many events at each")
    parts = [({**at, poi: value}, events.at(poi, value)) for value in values]
    return [(truth, each) for truth, each in parts if len(each)]


def _by_name(background: Any) -> dict[str, Events]:
    """A dict of arrays is one table, and a dict of tables is several."""
    if background is None:
        return {}
    several = isinstance(background, Mapping) and all(map(is_table, background.values()))
    named = background if several else {"background": background}
    return {name: as_events(each) for name, each in named.items()}


def _check_unseen(model: Likelihood, samples: Mapping[str, Events]) -> None:
    stored = model.preparation.get("trained_on") if isinstance(model.preparation, dict) else None
    seen = [Fingerprints.from_dict(each) for each in stored] if isinstance(stored, list) else []
    for part in model.subsamples if isinstance(model, Mixture) and not seen else ():
        seen += filter(
            None, (each.trained_on for each in (part.signal, *part.backgrounds.values()))
        )
    for name, events in samples.items():
        if any(each.found_in(events) for each in seen):
            raise InputError(
                f"training events are among the {name} events, so toys from them would flatter "
                "the model; give events that it was not trained on, such as the second half "
                "that topstat.split returns"
            )


def _counts_for(model: Mixture) -> Counts:
    return default_counts(extended=any(part.extended for part in model.subsamples))


def _components(
    model: Mixture, values: Floats, samples: Mapping[str, Events], whole: bool = False
) -> Iterator[Component]:
    """Each subsample's processes: from `samples` where given, else from the model's density."""
    assigned = {
        name: events.with_columns({ASSIGNED: model.subsample_of(events), "weight": events.weights})
        for name, events in samples.items()
    }
    for index, part in enumerate(model.subsamples):
        sizes = model.expected_events(index, values)
        for place, process in enumerate(part.processes[:1] if whole else part.processes):
            if model.is_ratio and process not in assigned:
                raise InputError(
                    f"the model is only a ratio of densities, so it cannot simulate its {process}; "
                    "give events of every process"
                )
            events = assigned[process] if process in assigned else model.lattice.of(place, values)
            yield Component(
                "events" if whole else process,
                events.take(events[ASSIGNED] == index),
                float(sizes.sum() if whole else sizes[place]),
                None if whole else place,
                part.name,
                finite=process in assigned,
            )


def _weighted_pool(
    model: Likelihood,
    samples: Mapping[str, Events],
    truth: Mapping[str, float],
    counts: Counts | None,
) -> Pool:
    if isinstance(model, BinnedModel):
        found = sum(e.weights @ (model.encode(e) >= 0).sum(axis=0) for e in samples.values())
        wanted = model.expected(model.parameters.values(truth))[: model.bins].sum()
        if not wanted / _LARGEST_YIELD_RATIO < found < wanted * _LARGEST_YIELD_RATIO:
            raise InputError(
                f"its weights add up to {found:.4g} events, but the workspace expects "
                f"{wanted:.4g}; weight every process to its expected yield"
            )
    parts = [Component(name, e, float(e.weights.sum()), None) for name, e in samples.items()]
    return Pool(parts, truth, counts or "poisson")


@dataclass(frozen=True, eq=False)
class OtherModel(ToySource):
    """A source of toys for `ensemble`: another model than the one that fits them.

    Use it to find the bias that a wrong model gives. Both must be binned, or both mixtures.
    Channels and subsamples are matched by name.

    Parameters
    ----------
    generator
        The model that the toys are drawn from.
    at
        The generator's true values, by name; the rest are at its starting values. If it lacks the
        fitted parameter of interest, state that one's true value here.
    nominal
        The values around which the fitted model's auxiliary measurements are drawn; by default, its
        starting values. So the fit is not told what the generator changed.
    partners
        Set by `ensemble`: sources whose toys are paired with these, so that noise cancels in a
        shift.

    Examples
    --------
    If the background is really 110 and not 100, a signal of 50 comes out 20% too strong:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> real = topstat.build_model(samples | {"background": count(110)}, poi="mu")
    >>> result = topstat.ensemble(topstat.build_model(samples, poi="mu"), topstat.OtherModel(real))
    >>> print(f"{result.summary.points[0].median.value:.1f}")
    1.2
    """

    generator: Likelihood
    at: Mapping[str, float] = field(default_factory=dict)
    nominal: Mapping[str, float] = field(default_factory=dict)
    partners: Sequence["OtherModel"] = field(default=(), repr=False, kw_only=True)

    @property
    def kind(self) -> str:
        return "another model"

    def truth(self, fitted: Parameters) -> tuple[Floats, dict[str, float]]:
        """The generator's parameters, and the true values of the fitted model's POIs.

        For a derived one, they are those of the free parameters that it is derived from.
        """
        pois = _independent(fitted)
        source, at = self.generator.parameters, dict(self.at)
        truths = {poi: at.pop(poi) for poi in pois if poi in at and poi not in source.names}
        values = source.values(at)
        for poi in (poi for poi in pois if poi not in truths):
            if poi not in source.names:
                raise InputError(f"the source has no {poi}; state its true value, as --at {poi}=0")
            truths[poi] = float(values[source.index(poi)])
        return values, truths

    def paired_with(self, sources: Sequence[ToySource]) -> Self:
        return replace(self, partners=[each for each in sources if isinstance(each, OtherModel)])

    def supply(self, model: Likelihood) -> Supply:
        partners = [each._source(model) for each in self.partners]
        return self._source(model).paired_with(partners).supply(model)

    def _source(self, model: Likelihood) -> ToySource:
        parameters = model.parameters
        values, generated = self.truth(parameters)
        truth = parameters.values({**self.nominal, **generated})
        if isinstance(model, BinnedModel) and isinstance(self.generator, BinnedModel):
            expected = self.generator.asimov(values)[0]
            counts = {name: expected[bins] for name, bins in self.generator.channels.items()}
            return ExpectedCounts(counts, {**self.nominal, **generated})
        if isinstance(model, Mixture) and isinstance(self.generator, Mixture):
            return _from_densities(model, truth, self.generator, values)
        raise InputError("toys for a workspace come from a workspace, and for a mixture from one")


def _from_densities(model: Mixture, truth: Floats, generator: Mixture, values: Floats) -> Pool:
    names = [part.name for part in model.subsamples]
    if missing := set(names) - {part.name for part in generator.subsamples}:
        raise InputError(f"the source has no subsample {missing.pop()!r}")
    components = [
        replace(
            part,
            process=None,
            events=part.events.with_columns(
                {ASSIGNED: np.full(len(part.events), names.index(part.subsample))}
            ),
        )
        for part in _components(generator, values, {})
        if part.subsample in names
    ]
    at = dict(zip(model.parameters.names, truth.tolist(), strict=True))
    return Pool(components, at, _counts_for(model))


def nuisance_shifts(model: Likelihood, name: str, at: Mapping[str, float]) -> list[Systematic]:
    """Toys at ±1σ of a nuisance parameter, fitted with it held at nominal, and profiled."""
    parameters = model.parameters
    if name in parameters.pois:
        raise InputError(f"{name} is the parameter of interest, not a nuisance parameter")
    if parameters.derived[parameters.index(name)]:
        raise InputError(f"{name} is a formula, so toys cannot vary it; vary one of its parameters")
    low, high = model.one_sigma(name)
    index = parameters.index(name)
    centre = float(parameters.values(at)[index])
    prefit = model.prior_moments()[0][index]
    moves = (0.0, high - prefit, low - prefit)
    values = np.clip(centre + np.array(moves), parameters.lower[index], parameters.upper[index])
    nominal, up, down = (OtherModel(model, {**at, name: v}, at) for v in values.tolist())
    held = model.with_parameters(parameters.with_fixed({name: centre}))
    floating = replace(parameters, fixed=parameters.fixed & (np.arange(len(parameters)) != index))
    fits = {"held at nominal": held, "profiled": model.with_parameters(floating)}
    return [
        Systematic(f"{name} ({label})", up, down, nominal, fitted, in_total=False)
        for label, fitted in fits.items()
    ]

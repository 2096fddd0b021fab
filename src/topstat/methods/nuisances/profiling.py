"""A mixture with a nuisance parameter for each of its systematics."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.parallel import map_blocks
from topstat.ensembles.pool import Pool
from topstat.ensembles.shifts import Systematic
from topstat.methods.nuisances.changes import Change, changes_of, pools_of
from topstat.methods.nuisances.curvature_noise import CurvatureNoise
from topstat.methods.nuisances.growth import AtValue, with_growth
from topstat.methods.nuisances.learner import Learner
from topstat.methods.nuisances.means import measured_means
from topstat.methods.nuisances.reach import needs_relearning, unbounded, with_reach
from topstat.methods.nuisances.regression import Regression, Tilts
from topstat.methods.nuisances.scores import Scores
from topstat.methods.nuisances.second_order import with_second_order
from topstat.model.base import Likelihood
from topstat.unbinned.density import Axis
from topstat.unbinned.mixture import Mixture


def with_systematics(
    model: Likelihood,
    pools: Sequence[Pool],
    systematics: Sequence[Systematic],
    *,
    priors: Mapping[str, float | None] | None = None,
    values: Mapping[str, tuple[float, float, float]] | None = None,
    workers: int | None = None,
) -> Mixture:
    """The mixture with a nuisance parameter for each systematic, learned from varied events.

    Each parameter takes its systematic's name. It is 0 at nominal and ±1 at the sides, and has a
    unit Gaussian prior. It shifts the signal, scales the fractions or yields, and tilts the events'
    density as far as that stands out from the simulation's noise. Test the result on other events.

    Parameters
    ----------
    model
        A `Mixture` whose signal has one parameter.
    pools
        The nominal events at two or more generated values, as `topstat.pools` gives them.
    systematics
        Each with pools for its sides, at the generated value nearest the reference. A family's
        parameters are NAME_1, NAME_2 and so on. If a shift grows with the signal's parameter, as a
        jet scale's does with the mass, give that systematic at one or two more generated values.
    priors
        By name, another width for a prior; or None, for a free parameter.
    values
        By name, a parameter's own values at nominal, up and down, such as (1, 1.03, 0.97).
    workers
        The number of threads.

    Returns
    -------
    Mixture
        With the nuisance parameters after its own.

    Examples
    --------
    >>> import numpy as np, topstat
    >>> rng, mass = np.random.default_rng(0), np.repeat([165.0, 170, 175, 180, 185], 8000)
    >>> x, w = rng.normal(mass, 20), rng.normal(80, 10, len(mass))
    >>> ranges = {"x": (80, 280), "w": (30, 130)}
    >>> surface = topstat.NeuralSurface(["x", "w"], ranges=ranges, networks=1, nodes=5)
    >>> other = {"mass": mass, "x": rng.normal(mass, 20), "w": rng.normal(80, 10, len(mass))}
    >>> model = topstat.Mixture(surface.fit(other, "mass"), events=1000)
    >>> def pools(scale):
    ...     return topstat.pools(model, {"mass": mass, "x": scale * x, "w": scale * w})
    >>> jes = topstat.Systematic("jes", pools(1.02)[2], pools(0.98)[2])
    >>> whole = topstat.with_systematics(model, pools(1), [jes])
    >>> result = topstat.fit(whole, whole.asimov(whole.start))
    >>> print(f"{result['jes'].error:.1f}")
    0.2
    """
    if not isinstance(model, Mixture) or len(model.axes) != 1 or model.subsamples[0].responses:
        raise InputError(
            "systematics are profiled event by event in a Mixture whose signal has one parameter; "
            "give it all of them at once"
        )
    priors, values, names = priors or {}, values or {}, [each.name for each in systematics]
    for name in {*priors, *values} - set(names):
        raise unknown_name("systematic", name, names)
    if not names:
        raise InputError("give one systematic or more")
    axis = model.axes[0]
    truths = {pool.truth.get(axis.name) for pool in pools} - {None}
    if len(truths) < max(len(pools), 2):
        raise InputError(
            f"give a nominal pool for each of two or more values of {axis.name}, as "
            "topstat.pools makes them"
        )
    central, given = _by_name(systematics, pools, axis)
    whole, found = _learned(model, pools, central, priors, values, workers)
    if needs_relearning(model, whole := with_reach(whole, pools)):
        plain = model.with_subsamples([replace(each, responses=None) for each in whole.subsamples])
        again, found = _learned(unbounded(plain), pools, central, priors, values, workers)
        bounds = {axis.name: (float(whole.parameters.lower[0]), float(whole.parameters.upper[0]))}
        whole = again.with_parameters(again.parameters.with_bounds(bounds))
    whole = with_growth(whole, found, given, workers)
    return with_second_order(whole, found, given, workers)


def _learned(
    model: Mixture,
    pools: Sequence[Pool],
    central: Sequence[Systematic],
    priors: Mapping[str, float | None],
    values: Mapping[str, tuple[float, float, float]],
    workers: int | None,
) -> tuple[Mixture, list[Change]]:
    """From the systematics at the reference."""
    axis = model.axes[0]
    scores = Scores.of(model, _nearest(pools, axis.name, axis.reference))
    regression = Regression(scores.information, scores.plain)

    def changes(systematic: Systematic) -> list[Change]:
        name, free = systematic.name, priors.get(systematic.name, 1.0) is None
        with located(f"systematic {name!r}"):
            return list(changes_of(scores, regression, systematic, values.get(name), free=free))

    found = [each for own in map_blocks(changes, central, workers=workers) for each in own]
    for name, count in Counter(c.term.parameter for c in found if c.term.power == 1).items():
        if count > 1:
            raise InputError(f"two nuisance parameters would be named {name!r}; rename one")
    shape = -1, len(found[0].rows), len(scores.information) - scores.plain
    tilts = Tilts(regression, np.reshape([c.tilt for c in found if c.tilt is not None], shape))
    coefficients = tilts.coefficients[:, 0].reshape(
        -1, scores.processes, scores.nominal.features.shape[1]
    )
    means = measured_means(scores, pools, coefficients, workers)
    noise = CurvatureNoise.of(scores, [pool.truth[axis.name] for pool in pools])
    return Learner(scores, tilts, coefficients, means, noise).mixture(found, priors), found


def _by_name(
    systematics: Sequence[Systematic], pools: Sequence[Pool], axis: Axis
) -> tuple[list[Systematic], dict[str, list[AtValue]]]:
    """Each systematic where it is nearest the reference; and its pools at every value."""

    def value_of(systematic: Systematic) -> float:
        return pools_of(systematic)[0].truth.get(axis.name, axis.reference)

    central, given = [], {}
    for name in dict.fromkeys(each.name for each in systematics):
        own = [each for each in systematics if each.name == name]
        if len({*map(value_of, own)}) < len(own) or len({len(each.sides) for each in own}) > 1:
            raise InputError(
                f"two systematics are named {name!r}; rename one, or give the same sides at "
                f"another value of {axis.name}"
            )
        central.append(min(own, key=lambda each: abs(value_of(each) - axis.reference)))
        given[name] = [
            AtValue(
                found[-1] if each.nominal else _nearest(pools, axis.name, value_of(each)), found
            )
            for each, found in zip(own, map(pools_of, own), strict=True)
        ]
    return central, given


def _nearest(pools: Sequence[Pool], name: str, value: float) -> Pool:
    return min(pools, key=lambda pool: abs(pool.truth[name] - value))

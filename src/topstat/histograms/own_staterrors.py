"""The simulation's statistics, for samples that do not enter a bin as their histograms stand.

A channel's staterror has the relative error of the sum of its samples' histograms. That is the
error of the bin only while their factors are near 1. A sample's own relative error holds whatever
multiplies it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress

import numpy as np
from scipy.sparse.csgraph import connected_components

from topstat._support.arrays import Floats
from topstat.formats.pyhf.names import piece_name, staterror_name
from topstat.histograms.changes import Nominal
from topstat.histograms.histogram import Histogram
from topstat.model.binned.configuration import LARGEST_FACTOR
from topstat.model.binned.morphing import grid_of
from topstat.model.binned.specification import Channel, Declaration, PerBin, Specification, Template

# In widths. A template that may be negative, as an interference is, may also change its sign.
_REACH = 20.0
_LEAST_WIDTH = 1e-4
# Of a variance. Spreads are stored in single precision.
_ROUNDING = 1e-10
# As a share of the variance of a bin's data and simulation together.
_WRONG_VARIANCE = 0.1
# In errors of a morph's parameter.
_BIAS = 0.01
_SCALES = 8


def with_own_staterrors(
    source: Specification, histograms: Nominal, reach: Mapping[tuple[str, str], Floats]
) -> Specification:
    """With a staterror for each sample that has a formula, or a factor that does not start at 1.

    A morph or a freely scaled sample gets one if it can change its share of a bin so far that the
    channel's would be wrong. Samples that share events with one get theirs too, and move together
    as those events would. By sample and channel, `reach` has further factors that its bins may get.
    """
    declared, channels = dict[str, Declaration](), []
    for channel in source.channels:
        own = {t: histograms[t.name][channel.name] for t in channel.templates}
        pieces = dict[Template, list[Template]]()
        for group in _sharing_events(own, staterror_name(channel.name)):
            plain = all(_starts_at_one(source, name) for each in group for name in each.factors)
            if plain and not any(
                _changes_its_share(source, each, channel, reach.get((each.name, channel.name), ()))
                for each in group
            ):
                continue
            names = [staterror_name(channel.name, each.name) for each in group]
            if len(group) > 1:
                spreads = np.array([own[each].spread for each in group], np.float64)
                found, widths = correlated(group, spreads, names, len(group))
                pieces |= found
                declared |= widths
                continue
            (template,), (name,) = group, names
            shared = template.per_bin[staterror_name(channel.name)]
            if template.nominal.min() < 0:
                declared[name] = signed(template.nominal, np.asarray(shared.errors))
            pieces[template] = [replace(template, per_bin={name: shared})]
        templates = [piece for t in channel.templates for piece in pieces.get(t, [t])]
        channels.append(replace(channel, templates=templates))
    return replace(source, channels=channels, parameters=declared | dict(source.parameters))


def _sharing_events(
    histograms: Mapping[Template, Histogram], staterror: str
) -> Iterator[list[Template]]:
    """The samples that carry the staterror, in groups that have no events in common."""
    templates = [each for each in histograms if staterror in each.per_bin]
    origins = [
        frozenset() if t.morphing or histograms[t].spread is None else histograms[t].origins
        for t in templates
    ]
    linked = np.array([[bool(one & other) for other in origins] for one in origins])
    count, labels = connected_components(linked.reshape(len(origins), len(origins)))
    for label in range(count):
        yield list(compress(templates, labels == label))


def correlated(
    group: Sequence[Template], spreads: Floats, names: Sequence[str], depth: int
) -> tuple[dict[Template, list[Template]], dict[str, Declaration]]:
    """Each sample as multiples of independent parts, which have a staterror each.

    In every bin, Gram-Schmidt takes out of a sample what fluctuates with the parts before it, or
    with the first `depth` of those.
    """
    parts, pieces, declared = list[tuple[Floats, Floats, Floats]](), {}, {}
    for template, spread, name in zip(group, spreads, names, strict=True):
        total, rest, multiples = template.nominal, spread, []
        for _, rows, variances in parts[:depth]:
            slope = _ratio(np.sum(rest * rows, axis=0), variances)
            multiples.append(slope)
            rest = rest - slope * rows
        variances = np.sum(rest**2, axis=0)
        variances *= variances > _ROUNDING * np.sum(spread**2, axis=0)
        shares = {i: _ratio(each * parts[i][0], total) for i, each in enumerate(multiples)}
        shares[len(parts)] = own = 1 - sum(shares.values(), np.zeros(len(total)))
        parts.append((own * total, rest, variances))
        declared[name] = signed(parts[-1][0], np.sqrt(variances))
        pieces[template] = [
            replace(
                template.scaled(share),
                name=piece_name(template.name, index) if multiples else template.name,
                per_bin={names[index]: PerBin("staterror", np.sqrt(parts[index][2]))},
                process=template.process or template.name,
            )
            for index, share in shares.items()
        ]
    return pieces, declared


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.zeros(len(above)), where=below != 0)


def misjudges(taken: Floats, noise: Floats, expected: Floats) -> bool:
    """Whether it matters that the simulation's variance, `noise`, is `taken` to be another."""
    return bool((np.abs(taken - noise) > _WRONG_VARIANCE * (expected + noise)).any())


def _changes_its_share(
    source: Specification, template: Template, channel: Channel, reach: Iterable[Floats]
) -> bool:
    """Whether a sample needs a staterror apart from the other samples'.

    A shared one grows with the whole bin. That misjudges the bin's variance away from the start,
    and draws a morph's fit towards values at which the variance seems larger.
    """
    name, morphing = staterror_name(channel.name), template.morphing
    carriers = [t for t in channel.templates if name in t.per_bin]
    if len(carriers) < 2:
        return False
    nominal = np.array([t.nominal for t in carriers])
    squares = np.square([np.asarray(t.per_bin[name].errors) for t in carriers])
    relative = np.array([*map(_ratio, squares, nominal**2)])
    total, place = np.abs(nominal.sum(axis=0)), carriers.index(template)
    shared = _ratio(squares.sum(axis=0), total**2)
    is_own = np.arange(len(carriers))[:, None] == place
    further = (nominal * np.where(is_own, each, 1) for each in reach)
    for yields in chain(_reachable(source, template, carriers), further):
        noise = np.where(nominal == 0, squares, relative * yields**2).sum(axis=0)
        whole = np.abs(yields.sum(axis=0))
        if misjudges(shared * whole**2, noise, whole):
            return True
    if not morphing:
        return False
    slopes = morphing.slopes_at(np.array([[basis.reference for basis in morphing.bases]]))[0]
    weights = _ratio(np.ones(channel.bins), total + squares.sum(axis=0))
    pulls = slopes @ (weights * (shared * total - relative[place] * template.nominal))
    return bool((pulls**2 > _BIAS**2 * (slopes**2 @ weights)).any())


def _reachable(
    source: Specification, template: Template, samples: Sequence[Template]
) -> Iterator[Floats]:
    """The samples' yields, a row each, as one of them is morphed or its free factors move.

    A factor with no bounds may grow until its samples are nearly all of the channel.
    """
    nominal = np.array([each.nominal for each in samples])
    if morphing := template.morphing:
        ends = grid_of([np.array(basis.span) for basis in morphing.bases])
        own = [each is template for each in samples]
        yield from (nominal + np.outer(own, shifts) for shifts in morphing.shifts_at(ends))
    for name in template.factors:
        given, scaled = source.declared(name), np.array([name in t.factors for t in samples])
        if given.fixed or given.error is not None or not nominal[scaled].any():
            continue
        largest = LARGEST_FACTOR * np.abs(nominal).sum() / np.abs(nominal[scaled]).sum()
        bounds = (0, largest) if given.bounds is None else np.asarray(given.bounds)
        low, high = np.clip(np.ravel(bounds), 0, largest)
        for factor in (low, *np.geomspace(1, max(high, 1), _SCALES)):
            yield nominal * np.where(scaled, factor, 1)[:, None]


def _starts_at_one(source: Specification, name: str) -> bool:
    own = source.declared(name)
    start = own.measured if own.start is None else own.start
    return name not in source.formulas and (start is None or bool(np.all(np.equal(start, 1))))


def signed(nominal: Floats, errors: Floats) -> Declaration:
    """HistFactory's rule would switch the staterror off in the negative bins."""
    widths = np.divide(errors, np.abs(nominal), out=np.ones(len(nominal)), where=nominal != 0)
    widths = np.maximum(widths, _LEAST_WIDTH)
    bounds = 1 + np.outer(np.maximum(_REACH * widths, 1), [-1, 1])
    return Declaration(bounds=bounds, fixed=False, error=widths)

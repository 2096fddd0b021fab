"""Uncertainties as nuisance parameters, and their effects on a model's samples."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.events.variations import principal_components, to_one_sigma
from topstat.histograms.changes import (
    Change,
    Nominal,
    expected_by_channel,
    in_data_errors,
    relative_rate,
    transferred,
    weighted_sum,
)
from topstat.histograms.histogram import GROUPS
from topstat.histograms.morphs.templates import MorphedSample
from topstat.histograms.morphs.variations import Mirrored, Moves
from topstat.histograms.noise import Noise, noise_of
from topstat.histograms.uncertainty import Uncertainty
from topstat.model.binned.specification import Specification, Template

_ROUNDING = 1e-6
_SMALLEST_FACTOR = 0.01

Sides = tuple[Change, Change]


@dataclass(frozen=True, eq=False)
class Effect:
    """One sample's factors at ±1σ in one channel, and the changes of its `nominal` shape."""

    nominal: Floats
    factors: tuple[float, float] | None
    shapes: Floats | None

    def on(self, target: Template, name: str) -> Template:
        """A sample, to which the parameter `name` gives the same relative changes."""
        if self.factors:
            target = replace(target, rates={**target.rates, name: self.factors})
        if self.shapes is not None:
            up, down = transferred(self.shapes, self.nominal, target.nominal)
            target = replace(
                target, shapes={**target.shapes, name: np.array([up - down, up + down]) / 2}
            )
        return target


@dataclass(frozen=True, eq=False)
class Nuisance:
    """A parameter of one `piece` of the uncertainty `source`. It has no effects if all is pruned.

    `spread` is the noise of its slope, for all samples together, in the channels that have any.
    `growth` is the slope of its shift of a morph's parameter. It is `smooth` if its sides are two
    points on one curve, as a lone side and an envelope's are not. `residuals` are what its sides do
    to each of a sample's `parts`, beyond the change of the whole.
    """

    name: str
    source: str
    piece: str
    effects: dict[tuple[str, str], Effect]
    noise: Noise
    spread: dict[str, Floats]
    free: bool = False
    smooth: bool = False
    growth: float = 0.0
    residuals: dict[tuple[str, str], Floats] = field(default_factory=dict)

    def relative_shape(self, sample: str, channel: str, nominal: Floats) -> Floats:
        """The odd part of its change of a sample's shape, followed by its spread."""
        rows, effect = np.zeros((1 + GROUPS, len(nominal))), self.effects.get((sample, channel))
        if effect and effect.shapes is not None:
            rows[0], rows[1:] = np.subtract(*effect.shapes) / 2, self.spread.get(channel, 0.0)
        return np.divide(rows, nominal, out=0 * rows, where=nominal > 0)


def nuisances_of(
    uncertainties: Iterable[Uncertainty],
    nominal: Nominal,
    morphs: Mapping[str, MorphedSample] | None = None,
) -> list[Nuisance]:
    """The parameters that profile these uncertainties. `morphs` are the morphed samples'."""
    found = []
    moves = {
        (name, channel): own
        for name, sample in (morphs or {}).items()
        for channel in nominal[name]
        if (own := Moves.of(sample.morph, channel, sample.spline(channel)[0]))
    }
    contents = {(s, c): h.values for s, own in nominal.items() for c, h in own.items()}
    pooled = contents | {key: each.contents for key, each in moves.items()}
    for uncertainty in uncertainties:
        scale = to_one_sigma(uncertainty.confidence)
        smooth = uncertainty.down is not None or uncertainty.combine == "hessian"
        for stem, changes in uncertainty.components(nominal).items():
            residuals = uncertainty.residuals(stem, nominal)
            if uncertainty.combine == "envelope":
                changes, largest = _envelope(changes, nominal)
                residuals = [*_mirrored(residuals[largest])]
            for number, pair in enumerate(_sides(uncertainty, changes, nominal), start=1):
                numbered = uncertainty.combine not in (None, "envelope")
                name = f"{stem}_{number}" if numbered else stem
                up, down = (_combined(scale * side, changes) for side in pair)
                cleaned = _without_noise(uncertainty, up, down, moves)
                smallest, free = max(uncertainty.prune, _ROUNDING), uncertainty.free
                effects = _effects(*cleaned, pooled, smallest, rate_apart=not free)
                given, kept = (
                    [{key: side[key] for key in effects if key in side} for side in sides]
                    for sides in ((up, down), cleaned)
                )
                noise, spread = noise_of(given, nominal), _spread(*kept)
                new = Nuisance(name, uncertainty.name, stem, effects, noise, spread, free, smooth)
                rest = [_combined(scale * side, residuals) for side in pair]
                sizes = {key: smallest * np.abs(contents[key]) for key in up}
                found.append(replace(new, residuals=_beside_rates(rest, effects, sizes)))
    for name, count in Counter(each.name for each in found).items():
        if count > 1:
            raise InputError(f"two nuisance parameters would be named {name!r}; rename one")
    return found


def free_among(nuisances: Iterable[Nuisance]) -> list[str]:
    """The names of those with no prior."""
    return [each.name for each in nuisances if each.free]


def with_nuisances(source: Specification, nuisances: Sequence[Nuisance]) -> Specification:
    """A model with more systematics. The pieces of a process each take that process's effects."""
    taken = set(source.formulas)
    for each in source.templates():
        morphed = each.morphing.parameters if each.morphing else ()
        taken.update(each.factors, each.rates, each.shapes, each.per_bin, morphed)
    for name in sorted(taken.intersection(each.name for each in nuisances)):
        raise InputError(f"the model already has a parameter {name!r}; rename the systematic")

    def varied(template: Template, channel: str) -> Template:
        key = template.process or template.name, channel
        for each in nuisances:
            template = (
                each.effects[key].on(template, each.name) if key in each.effects else template
            )
        return template

    channels = [
        replace(c, templates=[varied(t, c.name) for t in c.templates]) for c in source.channels
    ]
    return replace(source, channels=channels)


def _sides(
    uncertainty: Uncertainty, changes: list[Change], nominal: Nominal
) -> Iterator[tuple[Floats, Floats]]:
    """For each parameter, the weights of the changes in its up side and its down side."""
    pairs: Iterable[tuple[Floats, Floats]]
    single = np.eye(len(changes))
    if uncertainty.combine == "replicas":
        pairs = ((w, -w) for w in principal_components(_visible(_aligned(changes), nominal)))
    elif uncertainty.combine == "symmetric-hessian":
        pairs = ((each, -each) for each in single)
    elif len(changes) == 1:
        pairs = [(single[0], -single[0] * (uncertainty.symmetrise is not False))]
    else:
        pairs = zip(single[::2], single[1::2], strict=True)
    for up, down in pairs:
        yield ((up - down) / 2, (down - up) / 2) if uncertainty.symmetrise else (up, down)


def _combined(weights: Floats, changes: Sequence[Change]) -> Change:
    return weighted_sum((weights[i], changes[i]) for i in np.flatnonzero(weights).tolist())


def _beside_rates(
    sides: Sequence[Change],
    effects: Mapping[tuple[str, str], Effect],
    smallest: Mapping[tuple[str, str], Floats],
) -> dict[tuple[str, str], Floats]:
    """The residuals that are not pruned, as [part, side, bin], without the rates' factors."""
    (up, down), found = _aligned(sides), {}
    for key in up.keys() & smallest.keys():
        factors = (effects[key].factors if key in effects else None) or (1.0, 1.0)
        rows = np.stack([up[key], down[key]], axis=1) / np.array(factors)[:, None]
        if np.any(np.abs(rows) > smallest[key]):
            found[key] = rows
    return found


def _without_noise(
    uncertainty: Uncertainty,
    up: Change,
    down: Change,
    moves: Mapping[tuple[str, str], Moves],
) -> Sides:
    up, down, combine = dict(up), dict(down), uncertainty.combine
    mirrored: Mirrored = "both sides" if uncertainty.symmetrise or combine == "replicas" else "no"
    if combine == "symmetric-hessian" or not (combine or uncertainty.down):
        mirrored = "one side"
    for key, rows in up.items():
        if own := moves.get(key):
            how = mirrored if key in down else "one side"
            up[key], other = own.without_noise(rows, down.get(key, -rows), how)
            down |= {key: other} if key in down else {}
    return up, down


def _spread(up: Change, down: Change) -> dict[str, Floats]:
    totals: dict[str, Floats] = {}
    for (_, channel), rows in weighted_sum([(0.5, up), (-0.5, down)]).items():
        totals[channel] = totals.get(channel, 0.0) + rows[1:]
    return totals


def _mirrored(change: Change) -> Sides:
    return change, weighted_sum([(-1.0, change)])


def _aligned(changes: Sequence[Change]) -> list[Change]:
    """The changes, each with an entry wherever any has one."""
    nothing = weighted_sum((0.0, change) for change in changes)
    return [nothing | change for change in changes]


def _visible(changes: Sequence[Change], nominal: Nominal) -> Floats:
    """A row for each aligned change: all its bins, in units of the data's errors."""
    expected = expected_by_channel(nominal)
    return np.array(
        [np.hstack([in_data_errors(c[k][0], expected[k[1]]) for k in changes[0]]) for c in changes]
    )


def _envelope(members: list[Change], nominal: Nominal) -> tuple[list[Change], int]:
    """Each bin's extremes, with "up" on the side that the largest member takes there; and that one.

    With every maximum on one side, a tilt or a moved peak would pass for a change of rate.
    """
    members = _aligned(members)
    largest = int(np.linalg.norm(_visible(members, nominal), axis=1).argmax())
    up, down = {}, {}
    for key, rows in members[largest].items():
        stack = np.array([0 * rows, *(member[key] for member in members)])
        along = stack[:, :1] * np.where(rows[0] < 0, -1, 1)
        up[key] = np.take_along_axis(stack, along.argmax(axis=0, keepdims=True), axis=0)[0]
        down[key] = np.take_along_axis(stack, along.argmin(axis=0, keepdims=True), axis=0)[0]
    return [up, down], largest


def _effects(
    up: Change,
    down: Change,
    contents: Mapping[tuple[str, str], Floats],
    smallest: float,
    *,
    rate_apart: bool,
) -> dict[tuple[str, str], Effect]:
    effects = {}
    up, down = _aligned([up, down])
    for key in up:
        own = contents[key]
        changes = np.array([up[key][0], down[key][0]])
        varied = np.maximum(own + changes, np.where(own < 0, -np.inf, 0))
        factors = np.maximum(1 + rate_apart * relative_rate(varied - own, own), _SMALLEST_FACTOR)
        shapes = varied / factors[:, None] - own
        has_rate = np.abs(factors - 1).max() >= smallest
        has_shape = np.any(np.abs(shapes) > smallest * np.abs(own))
        if has_rate or has_shape:
            rate = (float(factors[0]), float(factors[1])) if has_rate else None
            effects[key] = Effect(own, rate, shapes if has_shape else None)
    return effects

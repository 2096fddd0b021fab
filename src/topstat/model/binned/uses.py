"""The part that each name plays in a specification, and the order of its parameters."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from topstat._support.errors import InputError, located, unknown_name
from topstat.model.binned.morphing import Basis
from topstat.model.binned.sizes import check_size
from topstat.model.binned.specification import Channel, Declaration, Specification, Template
from topstat.model.parameters import stem

# A smooth parameter is read only by morphs and formulas. A measured factor has a constraint.
SMOOTH, MEASURED_FACTOR = "smooth parameter", "measured factor"
DERIVED = "derived quantity"
SYSTEMATIC = ("histosys", "normsys")
ADDED_ERRORS = ("pooled", "added")
SIMULATION_ERRORS = ("shapesys", "staterror", *ADDED_ERRORS)
SIMULATION_GROUP = "simulation statistics"

_PER_BIN = ("shapefactor", *SIMULATION_ERRORS)
_ORDER = (SMOOTH, "histosys", MEASURED_FACTOR, "normfactor", "normsys", *_PER_BIN)


@dataclass
class Use:
    """`carriers` are a per-bin factor's templates, by channel. `bases` are those of its morphs.

    `channels` are the places of all that it acts on.
    """

    kind: str
    channels: set[int] = field(default_factory=set)
    carriers: dict[Channel, list[Template]] = field(default_factory=dict)
    bases: list[Basis] = field(default_factory=list)

    @property
    def span(self) -> tuple[float, float]:
        """The range in which all its morphs hold."""
        lows, highs = zip(*(basis.span for basis in self.bases), strict=True)
        return max(lows), min(highs)

    def is_constrained(self, own: Declaration) -> bool:
        """Whether a single parameter with this declaration is a systematic, or measured."""
        return self.kind in (*SYSTEMATIC, MEASURED_FACTOR) or own.error is not None


def uses_of(source: Specification) -> dict[str, Use]:
    """The parameters by kind, and within a kind in the order of channels, samples and names.

    Derived quantities come last.
    """
    met, uses = dict[tuple[str, str], None](), dict[str, Use]()
    for place, channel in enumerate(source.ordered):
        for template in sorted(channel.templates, key=lambda each: each.name):
            for name, kind in _drivers(source, template):
                met[name, kind], use = None, uses.setdefault(name, Use(kind))
                use.kind = common_kind(name, use.kind, kind)
                use.channels.add(place)
                if kind in _PER_BIN:
                    use.carriers.setdefault(channel, []).append(template)
            for basis in template.morphing.bases if template.morphing else ():
                uses[basis.parameter].bases.append(basis)
        if len({n for t in channel.templates for n in t.per_bin if uses[n].kind == "pooled"}) > 1:
            raise InputError(f"channel {channel.name!r} has several pooled errors; keep one")
    for formula in (*source.derived, *source.penalties):
        for name in source.parsed.inputs[formula]:
            met[name, SMOOTH], _ = None, uses.setdefault(name, Use(SMOOTH))
    for name, kind in met:
        if kind == SMOOTH:
            _check_smooth(source, name, uses)
        elif kind in _PER_BIN:
            _check_per_bin(name, uses[name], source.declared(name).bins)
    names = [name for name, kind in met if kind == uses[name].kind and name not in source.formulas]
    _check_size(source, [uses[name] for name in names])
    names.sort(key=lambda n: (_ORDER.index(uses[n].kind), n * (uses[n].kind == "staterror")))
    derived = {
        name: Use(DERIVED, {c for each in source.parsed.inputs[name] for c in uses[each].channels})
        for name in source.derived
    }
    return {name: uses[name] for name in names} | derived


def with_channels(source: Specification, channels: Sequence[Channel]) -> Specification:
    """With other channels, and only those parameters of interest that they use.

    A derived quantity or a penalty goes with any parameter that it reads.
    """
    before, source = source, replace(source, channels=channels)
    if formulas := (*source.derived, *source.penalties):
        lost = _read_by_samples(before) - _read_by_samples(source)
        gone = {name for name in formulas if not lost.isdisjoint(source.parsed.inputs[name])}
        parameters = {name: own for name, own in source.parameters.items() if name not in gone}
        pois = tuple(name for name in source.pois if name not in gone)
        source = replace(source, parameters=parameters, pois=pois)
    used = set(uses := uses_of(source))
    used.update(name for each in uses for name in (source.declared(each).bins or {}).values())
    return replace(source, pois=tuple(n for n in dict.fromkeys(source.pois) if stem(n) in used))


def _read_by_samples(source: Specification) -> set[str]:
    return {name for each in source.templates() for name, _ in _drivers(source, each)}


def _drivers(source: Specification, template: Template) -> Iterator[tuple[str, str]]:
    """The names that a template reads, each with the kind of its use."""
    if len(set(template.factors)) < len(template.factors):
        raise InputError(f"sample {template.name!r} has a factor twice; use a formula for a power")
    if template.shaping != "linear":
        _check_shaping(template)
    found = [(name, "histosys") for name in template.shapes]
    found += [(name, "normsys") for name in template.rates]
    found += [(name, each.kind) for name, each in template.per_bin.items()]
    for name in template.factors:
        own = source.declared(name)
        is_free = own.error is None and own.tau is None
        found.append((name, "normfactor" if is_free else MEASURED_FACTOR))
    for name, kind in sorted(found):
        yield name, kind
        yield from ((each, SMOOTH) for each in source.parsed.inputs.get(name, ()))
    yield from (
        (name, SMOOTH) for name in (template.morphing.parameters if template.morphing else ())
    )


def common_kind(name: str, first: str, second: str) -> str:
    """The kind of a parameter that is used in two ways, if it can be."""
    if first == second or SMOOTH in (first, second):
        return second if first == SMOOTH else first
    if {first, second} == {*SYSTEMATIC}:
        return "histosys"
    raise InputError(f"{name!r} is both a {first} and a {second}; rename one")


def _check_shaping(template: Template) -> None:
    kinds = [each.kind for each in template.per_bin.values()]
    if template.morphing or "shapefactor" in kinds:
        raise InputError(
            f"sample {template.name!r} is {template.shaping}, so it takes no morph or shapefactor"
        )
    if template.shaping != "floored" and not template.nominal.sum() > 0:
        raise InputError(f"sample {template.name!r} is {template.shaping}, so it needs some events")


def _check_smooth(source: Specification, name: str, uses: dict[str, Use]) -> None:
    use = uses[name]
    if use.carriers or name in source.formulas:
        raise InputError(f"{name!r} is read by a morph or a formula, but is no single parameter")
    if use.kind == SMOOTH and not (use.bases or name in source.parameters):
        known = [*source.parameters, *source.formulas]
        known += [each for each, own in uses.items() if own.bases or own.kind != SMOOTH]
        with located("a formula reads a parameter that is not declared"):
            raise unknown_name("parameter", name, dict.fromkeys(known))
    if use.bases and not use.span[0] < use.span[1]:
        raise InputError(f"the morphs in {name} have no range of values in common")


def _check_size(source: Specification, uses: list[Use]) -> None:
    morphs = {each.morphing.bases for each in source.templates() if each.morphing}
    shared = len(source.formulas) + sum(math.prod(b.size for b in bases) for bases in morphs)
    local = 0
    for use in uses:
        sizes = [channel.bins for channel in use.carriers] or [1]
        if not use.carriers or (use.kind == "shapefactor" and len(sizes) > 1):
            shared += sizes[0]
        else:
            local += sum(sizes)
    samples = sum(len(channel.templates) for channel in source.channels)
    check_size(sum(channel.bins for channel in source.channels), samples, shared, local)


def _check_per_bin(name: str, use: Use, bins: Collection[int] | None) -> None:
    if use.kind in ("shapesys", "added") and sum(map(len, use.carriers.values())) > 1:
        raise InputError(f"the {use.kind} {name!r} is on several samples; give each its own name")
    if len(use.carriers) > 1 and (bins is not None or use.kind == "pooled"):
        raise InputError(f"the {use.kind} {name!r} is in several channels; give each its own name")
    if bins is not None and not (bins and {*bins} <= {*range(next(iter(use.carriers)).bins)}):
        raise InputError(f"the bins of {name!r} must be some of its channel's")
    if use.kind == "shapefactor" and len({channel.bins for channel in use.carriers}) > 1:
        raise InputError(
            f"the shapefactor {name!r} is in channels with different numbers of bins "
            f"({', '.join(channel.name for channel in use.carriers)}); give each its own name"
        )

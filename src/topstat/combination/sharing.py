"""Deciding which of the inputs' names are one parameter, and giving the others their own."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from topstat._support.errors import InputError, located, unknown_name
from topstat.combination.automatic import AMOUNT, STATISTICS, amounts_in, own_parameters
from topstat.combination.declarations import check_penalties, is_same_constraint
from topstat.combination.part import Part, holders_of, unused
from topstat.combination.renaming import in_formula, renamed, with_channel_names
from topstat.combination.rules import Rules

SHARE, SEPARATE = "share", "separate"

_EXPERIMENT = re.compile(r"^(alpha|atlas|cms)_")


@dataclass(frozen=True)
class Separated:
    """A name that several inputs have: `why` it is not shared, and its new `names` by input."""

    why: str
    names: dict[str, str]


@dataclass
class Sharing:
    """What was decided for the names that several inputs have.

    `forced` are shared by the rules, and `correlations` are as the rules give them.
    """

    separated: dict[str, Separated] = field(default_factory=dict)
    channels: dict[str, Separated] = field(default_factory=dict)
    correlations: dict[str, Any] = field(default_factory=dict)
    forced: set[str] = field(default_factory=set)


def kept_apart(parts: Sequence[Part], rules: Rules) -> tuple[list[Part], Sharing]:
    """After this, parameters of one name are the same, or are to be correlated."""
    holders, own = holders_of(parts), {part: own_parameters(part) for part in parts}
    automatic = {name: why for each in own.values() for name, why in each.items()}
    chosen, sharing = _chosen(rules, holders, automatic), Sharing()
    counts = Counter(name for part in parts for name in part.names)
    taken, names = set(counts), {part: dict[str, str]() for part in parts}
    sharing.channels = _channel_names(parts)

    def separate(name: str, among: Sequence[Part], why: str) -> None:
        for part in among:
            # Each keeps the end of its name by which it is known for what it is.
            new = f"{part.label}_{name}" if why == AMOUNT else f"{name}_{part.label}"
            names[part][name] = unused(new, taken)
            taken.add(names[part][name])
        sharing.separated[name] = Separated(why, {p.label: names[p][name] for p in among})

    for name in (each for each, count in counts.items() if count > 1):
        among, rule = holders.get(name) or [p for p in parts if name in own[p]], chosen.get(name)
        among = [part for part in among if name not in part.source.formulas or rule == SEPARATE]
        fixed = [p for p in among if name in p.scalars and p.scalars[name].fixed]
        if rule == SHARE:
            sharing.forced.add(name)
        elif rule == SEPARATE:
            separate(name, among, "the rules")
        elif rule is not None:
            sharing.correlations[name] = rules.correlations[rule.removeprefix("=")]
        elif name in automatic:
            separate(name, among, automatic[name])
        elif (
            fixed
            and len(among) > 1
            and not any(name in p.source.pois for p in among)
            and _differ(name, among)
        ):
            separate(name, fixed, f"fixed in {', '.join(part.label for part in fixed)}")
    # A channel's amounts follow its name, by which a workspace's reader knows them.
    for part in parts:
        for channel in (c for c in part.source.channels if c.name in sharing.channels):
            for name in (n for n in amounts_in(part, channel) if counts[n] == 1 and n in own[part]):
                if name not in names[part] and name.startswith(f"{channel.name}_"):
                    separate(name, [part], AMOUNT)
    found = []
    for part in parts:
        channels = {
            n: x.names[part.label] for n, x in sharing.channels.items() if part.label in x.names
        }
        found.append(part.changed(with_channel_names(renamed(part.source, names[part]), channels)))
    return found, sharing


def with_own_formulas(parts: Sequence[Part]) -> list[Part]:
    """Formulas of one name are one formula only if they are the same function."""
    parameters = {name for part in parts for name in part.names if name not in part.source.formulas}
    taken, found = {name for part in parts for name in part.names}, []
    known = dict[str, tuple[str, Part]]()
    for part in parts:
        source, names = part.source, dict[str, str]()
        for name in source.parsed.inputs:
            text = "".join(in_formula(source.formulas[name], names).split())
            theirs, first = known.setdefault(name, (text, part))
            if name not in parameters and text == theirs:
                check_penalties(name, first, part)
            elif name in source.pois:
                raise InputError(
                    f"{part.label} defines {name} by a formula that another input does not have; "
                    f"rename it under [models.{part.label}] in --rules"
                )
            else:
                # Writers know a formula's kind by the end of its name.
                names[name] = unused(f"{part.label}_{name}", taken)
                taken.add(names[name])
        found.append(part.changed(renamed(source, names)) if names else part)
    return found


def near_misses(parts: Sequence[Part], ignored: Collection[str]) -> Iterator[str]:
    """Warnings of names in different inputs that are probably meant to be one."""
    alike = defaultdict[str, dict[str, list[str]]](dict)
    for name, among in holders_of(parts).items():
        if name not in ignored:
            plain = _EXPERIMENT.sub("", name.casefold()).replace("luminosity", "lumi")
            alike[re.sub(r"[\W_]", "", plain)][name] = [part.label for part in among]
    for spellings in (each for each in alike.values() if len(each) > 1):
        labels = [label for own in spellings.values() for label in own]
        if len(set(labels)) == len(labels):
            listed = " and ".join(f"{n} ({', '.join(own)})" for n, own in spellings.items())
            yield f"{listed} are not shared. If they are the same, rename one in --rules."


def _differ(name: str, among: Sequence[Part]) -> bool:
    """Whether they are not all the same constant."""
    first, *others = (part.scalars.get(name) for part in among)
    return not all(
        first and own and first.fixed and own.fixed
        and own.start == first.start and is_same_constraint(first, own)
        for own in others
    )  # fmt: skip


def _channel_names(parts: Sequence[Part]) -> dict[str, Separated]:
    counts = Counter(name for part in parts for name in part.source.slices)
    taken, found = set(counts), dict[str, Separated]()
    for part in parts:
        for name in (each for each in part.source.slices if counts[each] > 1):
            new = unused(f"{part.label}_{name}", taken)
            found.setdefault(name, Separated("a channel", {})).names[part.label] = new
            taken.add(new)
    return found


def _chosen(
    rules: Rules, holders: Mapping[str, Sequence[Part]], automatic: Mapping[str, str]
) -> dict[str, str]:
    """By name: to share, to separate, or "=" and its key among the correlations.

    A name goes before a pattern, and otherwise the pattern that matches the fewest counts.
    """
    given = [(each, SHARE) for each in rules.share] + [(each, SEPARATE) for each in rules.separate]
    given += [(each, f"={each}") for each in rules.correlations]
    ranks, found = dict[str, int](), dict[str, str]()
    for pattern, rule in given:
        with located(rule if rule in (SHARE, SEPARATE) else "correlations"):
            matches = _matching(pattern, holders, automatic, is_apart=rule == SEPARATE)
            rank = 0 if pattern in holders else len(matches)
            for name in matches:
                if ranks.get(name) == rank and found[name] != rule:
                    raise InputError(f"{name} has two rules; keep one")
                if rank < ranks.get(name, len(holders) + 1):
                    ranks[name], found[name] = rank, rule
    return found


def _matching(
    pattern: str,
    holders: Mapping[str, Sequence[Part]],
    automatic: Mapping[str, str],
    is_apart: bool,
) -> list[str]:
    found = [pattern] if pattern in holders else [n for n in holders if fnmatchcase(n, pattern)]
    if not found:
        raise unknown_name("parameter", pattern, holders)
    common = [name for name in found if len(holders[name]) > 1]
    if not (common or is_apart):
        raise InputError(
            f"only {holders[found[0]][0].label} has {found[0]}; if another model has it under "
            "another name, rename it there"
        )
    allowed = [name for name in common if automatic.get(name) != STATISTICS]
    if not (allowed or is_apart):
        raise InputError(f"{common[0]} is the statistical error of each input's own simulation")
    if pattern in holders:
        return allowed
    # What is measured is never split or correlated by a pattern.
    return [n for n in allowed if not any(n in part.source.pois for part in holders[n])]

"""A combination's parameters of interest. Two names for one quantity must not pass unnoticed."""

from collections.abc import Sequence
from dataclasses import replace

from topstat._support.errors import InputError
from topstat.combination.part import Part
from topstat.combination.renaming import renamed
from topstat.formats.datacard.card import STRENGTH


def with_named_strength(
    parts: Sequence[Part], chosen: Sequence[str]
) -> tuple[list[Part], list[str]]:
    """A datacard cannot name its signal strength, so it takes the name that the others have.

    Remarks on that come second.
    """
    cards = [part for part in parts if part.source.pois == (STRENGTH,)]
    others = [part for part in parts if part not in cards and part.source.pois]
    names = {name for part in others for name in part.source.pois}
    if not cards or len(names) != 1 or STRENGTH in (*chosen, *names):
        return list(parts), []
    (name,) = names
    strengths = [(part, name) for part in others] + [(part, STRENGTH) for part in cards]
    if any(name in part.names for part in cards) or not all(_is_strength(*x) for x in strengths):
        return list(parts), []
    found = [p.changed(renamed(p.source, {STRENGTH: name})) if p in cards else p for p in parts]
    labels = ", ".join(part.label for part in cards)
    return found, [
        f"The signal strength {STRENGTH} of {labels} is taken to be {name}. If they are of "
        f"different signals, add --poi {name} --poi {STRENGTH}."
    ]


def with_pois(parts: Sequence[Part], chosen: Sequence[str]) -> list[Part]:
    """With the `chosen` ones of interest too, and so shared, in every input that has them."""
    if not chosen:
        _check_linked([part for part in parts if part.source.pois])
    found = []
    for part in parts:
        pois = dict.fromkeys([*part.source.pois, *(n for n in chosen if n in part.names)])
        found.append(part.changed(replace(part.source, pois=tuple(pois))))
    return found


def _is_strength(part: Part, name: str) -> bool:
    return part.setup.kinds.get(name) == "normfactor" and part.scalars[name].start in (0, 1)


def _check_linked(parts: Sequence[Part]) -> None:
    """Every input must be tied to the first by some parameter of interest."""
    pois = {
        n for p in parts for poi in p.source.pois for n in p.source.parsed.inputs.get(poi, (poi,))
    }
    own = {part: pois.intersection([*part.names, *part.setup.parameters.names]) for part in parts}
    linked = set(own[parts[0]]) if parts else set()
    for _ in parts:
        linked = linked.union(*(names for names in own.values() if names & linked))
    for part in (each for each in parts if not own[each] & linked):
        first, other = parts[0].source.pois[0], part.source.pois[0]
        raise InputError(
            f"{parts[0].label} measures {first}, and {part.label} measures {other}. If they are "
            f'one quantity, write rename = {{ "{other}" = "{first}" }} under [models.{part.label}] '
            f"in --rules; if not, add --poi {first} --poi {other}"
        )

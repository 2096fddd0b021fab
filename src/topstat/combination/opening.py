"""Opening a combination's inputs, and refusing those that cannot be joined."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import AnyPath, is_packed
from topstat._support.storage.records import RECORD
from topstat.combination.part import Part
from topstat.combination.rules import ModelRules, Rules
from topstat.combination.units import ROOT_PREFIX
from topstat.formats.kinds import language_of
from topstat.formats.pyhf.workspace import Workspace
from topstat.loading import load
from topstat.model.base import Likelihood, check_is_model
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.specification import Channel

Input: TypeAlias = Likelihood | Workspace | AnyPath

MOST_INPUTS = 200

# Fewer equal counts could be chance.
_TELLING_BINS = 3


def labelled(models: Sequence[Input] | Mapping[str, Input]) -> dict[str, Input]:
    """A file's label is its name or, if those are not distinct, the nearest folder's that is."""
    if isinstance(models, str | PathLike) or not isinstance(models, Sequence | Mapping):
        raise InputError("give the models as a list, or as a dict by label")
    if not 0 < len(models) <= MOST_INPUTS:
        raise InputError(f"give 1 to {MOST_INPUTS} models to combine, not {len(models)}")
    if isinstance(models, Mapping):
        for label in (x for x in models if not re.fullmatch(r"\w+", str(x))):
            raise InputError(f"the label {label!r} becomes part of names; use letters, digits or _")
        return {str(label): model for label, model in models.items()}
    words = [_words(each, place) for place, each in enumerate(models, start=1)]
    for depth in range(max(map(len, words))):
        if len({*(labels := [own[min(depth, len(own) - 1)] for own in words])}) == len(words):
            return dict(zip(labels, models, strict=True))
    tails = (["_".join(own[:depth][::-1]) for own in words] for depth in range(2, 5))
    numbered = [f"{own[0]}_{place}" for place, own in enumerate(words, start=1)]
    labels = next((each for each in tails if len({*each}) == len(each)), numbered)
    return dict(zip(labels, models, strict=True))


def opened(models: Mapping[str, Input], rules: Rules, mass: float | None) -> dict[str, BinnedModel]:
    """By label. `mass` is for the datacards whose rules give none."""
    for label in (each for each in rules.models if each not in models):
        with located("the rules' [models]"):
            raise unknown_name("model", label, models)
    found = {
        label: _opened(label, given, rules.models.get(label, ModelRules()), mass)
        for label, given in models.items()
    }
    folders = {
        x: Path(f).resolve().parent for x, f in models.items() if isinstance(f, str | PathLike)
    }
    for (one, first), (other, second) in combinations(folders.items(), 2):
        is_one_run = first != second and first.parent == second.parent
        if (
            is_one_run
            and (first.parent / RECORD).is_file()
            and found[one].channels.keys() & found[other].channels.keys()
        ):
            raise InputError(
                f"{one} and {other} are methods of one run, so their events would count twice; "
                "that run's report combines its methods, with their correlation"
            )
    return found


def part_of(label: str, model: BinnedModel) -> Part:
    """A workspace's other measurements' POIs stay of interest, so that blind fits hide them."""
    source, own = model.as_set(), model.parameters
    measured = model.original.measured if model.original else ()
    others = [n for n in measured if n in own.names and not own.fixed[own.index(n)]]
    return Part(label, replace(source, pois=tuple(dict.fromkeys([*source.pois, *others]))))


def check_observations(parts: Sequence[Part]) -> None:
    """Real data must not be fitted together with what only stands for them."""
    expected = [part.label for part in parts if part.source.asimov]
    if 0 < len(expected) < len(parts):
        real = next(part.label for part in parts if not part.source.asimov)
        raise InputError(
            f"{expected[0]} holds Asimov data, as a blind run's files do, and {real} holds real "
            "data, so their joint fit would mean nothing; add --asimov for the expected result, "
            "or combine them once all are unblinded"
        )


def repeated_data(parts: Sequence[Part]) -> Iterator[str]:
    """Refuse a channel that is in two inputs, and warn of any that seem to hold the same events."""
    for first, second in combinations(parts, 2):
        for one, other in product(first.source.channels, second.source.channels):
            if one.bins != other.bins or not np.allclose(one.observed, other.observed, 1e-6, 0):
                continue
            is_alike = _has_same_yields(one, other)
            if is_alike and _systematics(one) == _systematics(other):
                raise InputError(
                    f"{first.label} and {second.label} have the very same channel {one.name!r}, "
                    "whose events would count twice; give each model once, or leave it out of one "
                    f'with drop_channels = ["{one.name}"] under [models.{second.label}] in --rules'
                )
            is_telling = np.count_nonzero(one.observed) >= _TELLING_BINS and not first.source.asimov
            if is_alike or is_telling:
                yield (
                    f"Channel {one.name} of {first.label} and {other.name} of {second.label} have "
                    "the same counts. If they hold the same events, the errors are too small."
                )
        phrases = [_phrase(each) for each in (first, second)]
        if (
            phrases[0]
            and phrases[0] == phrases[1]
            and first.source.slices.keys() & second.source.slices.keys()
        ):
            yield (
                f"{first.label} and {second.label} seem to come from one analysis. If they hold "
                "the same events, the errors are too small."
            )


def _phrase(part: Part) -> object:
    """That of an analysis's blinding, which tells its events from any other's."""
    steps = part.source.notes.get("preparation")
    return steps.get("blinding") if isinstance(steps, dict) else None


def _has_same_yields(one: Channel, other: Channel) -> bool:
    first, second = (np.sum([each.nominal for each in c.templates], axis=0) for c in (one, other))
    return one.name == other.name and np.allclose(first, second, rtol=1e-6, atol=0)


def _systematics(channel: Channel) -> set[str]:
    return {n.removeprefix(ROOT_PREFIX) for t in channel.templates for n in (*t.rates, *t.shapes)}


def _words(given: Input, place: int) -> list[str]:
    """A file's name, and then its folders'."""
    if not isinstance(given, str | PathLike):
        return [f"model{place}"]
    path = Path(given).absolute()
    names = [Path(path.stem if is_packed(path) else path.name).stem, *path.parent.parts[:0:-1]]
    return [re.sub(r"\W", "_", name) for name in names]


def _opened(label: str, given: Input, rules: ModelRules, mass: float | None) -> BinnedModel:
    options, model = rules.for_loading(), given
    if isinstance(given, str | PathLike):
        if mass is not None and language_of(given) == "datacard":
            options.setdefault("mass", mass)
        model = load(given, **options)
    elif options:
        raise InputError(f"{label} is open already, so give its {next(iter(options))} to `load`")
    model = model.model() if isinstance(model, Workspace) else model
    with located(given if isinstance(given, str | PathLike) else label):
        check_is_model(model)
        if not isinstance(model, BinnedModel):
            raise InputError(
                "the model is unbinned, and holds no data; combine the workspace.json that its run "
                "wrote beside it, or in Python add the iminuit costs: a.cost(data) + b.cost(more)"
            )
    return model

"""A datacard and its histograms as a specification."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import AnyPath, read_text
from topstat.formats.asimov import with_asimov_data
from topstat.formats.datacard import parameters, statistics
from topstat.formats.datacard.card import DATA, SHAPES, STRENGTH, Card, Column
from topstat.formats.datacard.histograms import Histograms, Nominal
from topstat.formats.datacard.parsing import parse
from topstat.formats.datacard.templates import template_of
from topstat.formats.kinds import LARGEST_CARD
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.configuration import configure
from topstat.model.binned.nominal import NominalYields
from topstat.model.binned.specification import Channel, Declaration, Specification

_DATA_TOLERANCE = 0.005


def read(path: AnyPath, mass: float | None = None) -> Specification:
    """The model that Combine builds by default. `mass` stands for $MASS and MH."""
    text = read_text(path, most_bytes=LARGEST_CARD)
    with located(path), ExitStack() as stack:
        card = parse(text)
        declared, formulas = parameters.declarations(card), parameters.formulas(card, mass)
        files = Histograms(card, Path(path).parent, mass, stack)
        built = [_channel(card, name, files) for name in card.channels]
        source = Specification([each for each, _ in built], declared, formulas, normsys="lnN")
        source = _completed(source, card, [errors for _, errors in built])
        return source if card.observations else with_asimov_data(source)


def files(path: AnyPath, mass: float | None = None) -> list[Path]:
    """The files of a card's histograms."""
    with located(path):
        card = parse(read_text(path, most_bytes=LARGEST_CARD))
        histograms = Histograms(card, Path(path).parent, mass, ExitStack())
        wanted = [(column, "") for column, rate in card.rates.items() if rate]
        wanted += [(Column(channel, DATA), "") for channel in card.observations]
        for nuisance in card.nuisances.values():
            for column, effect in nuisance.effects.items() if nuisance.kind in SHAPES else ():
                wanted += [(column, effect.stored_as + side) for side in ("Up", "Down")]
        found = {histograms.file_of(*each) for each in wanted}
    return sorted(each for each in found if each and each.is_file())


def _channel(card: Card, name: str, files: Histograms) -> tuple[Channel, Floats]:
    """Also its templates' errors."""
    columns = [column for column in card.rates if column.channel == name]
    found = {c: each for c in columns if (each := template_of(card, c, files))}
    if not found:
        raise InputError(f"line {card.rate_line}: every rate in bin {name!r} is 0; remove the bin")
    histograms = {column: nominal for column, (_, nominal) in found.items()}
    first, (_, _, edges) = next(iter(histograms.items()))
    observed: Floats = np.zeros(len(edges) - 1)
    if card.observations:
        histograms[Column(name, DATA)] = data = _observed(card, name, files)
        observed = data.contents
    for column, own in histograms.items():
        if len(own.edges) != len(edges):
            raise InputError(
                f"{column} has {len(own.contents)} histogram bins, and {first.process!r} has "
                f"{len(edges) - 1}; give a channel's histograms one binning"
            )
    binning = ChannelBinning({f"x in {name}": edges}) if len(edges) > 2 else None
    channel = Channel(name, [template for template, _ in found.values()], observed, None, binning)
    return channel, np.array([histograms[column].errors for column in found])


def _observed(card: Card, channel: str, files: Histograms) -> Nominal:
    stated, stored = card.observations[channel], files.nominal(Column(channel, DATA))
    with located(f"line {card.observation_line}"):
        if not stored:
            if stated == -1:
                raise InputError(f"-1 takes a histogram's sum, and bin {channel!r} has none")
            return Nominal(np.array([stated]), np.zeros(1), np.arange(2.0))
        total = stored.contents.sum()
        if stored.contents.min() < 0:
            raise InputError(f"the data of bin {channel!r} have a negative count; fill them again")
        if stated != -1 and abs(total - stated) > max(_DATA_TOLERANCE * stated, 0.01):
            raise InputError(
                f"the observation of bin {channel!r} is {stated:g}, but its {DATA} histogram holds "
                f"{total:g}; write -1 to take the histogram's"
            )
    return stored


def _completed(source: Specification, card: Card, errors: Sequence[Floats]) -> Specification:
    """With autoMCStats, which rests on the starting values, and without what nothing uses."""
    setup, channels, added = configure(source), [], dict[str, Declaration]()
    start = NominalYields(source, setup)
    for channel, own in zip(source.channels, errors, strict=True):
        scales = [start.product(each.factors).item() for each in channel.templates]
        if not np.isfinite(scales).all():
            raise InputError(f"a formula in bin {channel.name!r} is not finite at the start")
        if settings := card.statistics.get(channel.name):
            channel, new = statistics.with_statistics(channel, own, scales, card.signals, settings)
            added |= new
        channels.append(channel)
    groups = _groups(card, setup.places)
    if added:
        groups[statistics.GROUP] = [
            n for each in added.values() for n in (each.bins or {}).values()
        ]
    return replace(
        source,
        channels=channels,
        parameters={n: each for n, each in source.parameters.items() if n in setup.places} | added,
        formulas={n: source.formulas[n] for n in source.parsed.needed_by(_factors(source))},
        pois=(STRENGTH,) if STRENGTH in setup.places else (),
        groups=groups,
    )


def _factors(source: Specification) -> set[str]:
    return {name for template in source.templates() for name in template.factors}


def _groups(card: Card, used: Mapping[str, slice]) -> dict[str, list[str]]:
    """Without the members that change nothing, and so are no parameters."""
    known = {*card.names, STRENGTH}
    for members in card.groups.values():
        for name, line in members.items():
            if name not in known:
                with located(f"line {line}"):
                    raise unknown_name("nuisance parameter", name, card.names)
    return {group: [n for n in members if n in used] for group, members in card.groups.items()}

"""A specification's channels as the bins and processes that a datacard can have."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.formats.datacard import thresholds
from topstat.formats.datacard.card import STRENGTH, Statistics
from topstat.formats.datacard.templates import LEAST_RATE_CHANGE
from topstat.formats.rewriting.changes import Changes
from topstat.formats.rewriting.pieces import (
    Pieces,
    additive,
    lowest,
    most_lopsided,
    piece_of,
    sides_of,
    with_rate_in_shape,
)
from topstat.formats.rewriting.scalars import Scalar, bin_parameters, scalars_of
from topstat.model.binned.configuration import configure
from topstat.model.binned.nominal import NominalYields
from topstat.model.binned.specification import Channel, Specification, Template
from topstat.model.binned.uses import ADDED_ERRORS

# Stands for no events, where Combine needs a process or a histogram to have some.
_NEXT_TO_NOTHING = 1e-9
_ROUNDING = 1e-12


class Style(IntEnum):
    """How far a card departs from the usual ones in order to follow a HistFactory model."""

    USUAL = 0
    EXACT_SYSTEMATICS = 1
    BIN_BY_BIN = 2


class Process(NamedTuple):
    """`sides` are each shape's Up and Down histograms. Its rates are the lnN entries."""

    template: Template
    errors: Floats
    sides: dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Bin:
    """One of a card's bins, which is the whole or a part of the model's `channel`."""

    name: str
    channel: str
    observed: Floats
    edges: Floats
    processes: list[Process]
    statistics: Statistics | None

    @property
    def only_counts(self) -> bool:
        shaped = any(each.sides for each in self.processes)
        return len(self.observed) == 1 and not (shaped or self.statistics)


class Layout:
    """`strength` is the factor that becomes r. If the model has none, it is a new constant."""

    def __init__(self, source: Specification, style: Style, changes: Changes) -> None:
        self.source, self._style, self._changes = source, style, changes
        self.setup = configure(source)
        self.scalars = scalars_of(source, self.setup)
        self._pieces = Pieces(source, self.scalars)
        self._start = NominalYields(source, self.setup)
        self._exact_rates = most_lopsided(source) if style > Style.USUAL else set()
        self._constants = dict[float, str]()
        strengths = (n for n in (*source.pois[:1], STRENGTH) if self._can_be_strength(n))
        self.strength = next(strengths, "")
        systematics = {n for t in source.templates() for n in (*t.rates, *t.shapes)}
        self._by_formula = {name for name in systematics if not self._fits_the_table(name)}
        self._shaped = {name for template in source.templates() for name in template.shapes}
        self._linear = {
            n for t in source.templates() if t.shaping != "logarithmic" for n in t.shapes
        }
        self.bins = [each for channel in source.channels for each in self._bins(channel)]
        if not self.strength:
            self._add_strength()
        for each in self.bins:
            if all(self.strength in process.template.factors for process in each.processes):
                nothing = np.full(len(each.observed), _NEXT_TO_NOTHING)
                each.processes.append(Process(Template("no_background", nothing), 0 * nothing, {}))
        self.formulas = self._pieces.formulas

    def _can_be_strength(self, name: str) -> bool:
        carriers = (t for t in self.source.templates() if name in t.factors)
        is_free = self.setup.kinds.get(name) == "normfactor"
        is_plain = not self.source.declared(name).is_rescaled
        return is_free and is_plain and any(each.nominal.sum() > 0 for each in carriers)

    def _fits_the_table(self, name: str) -> bool:
        """Whether a systematic's parameter is one that an lnN, lnU or shape line makes."""
        own = self.scalars.get(name)
        if own is None or self.source.declared(name).is_rescaled or (own.fixed and own.start):
            return False
        return own.is_unit_gaussian or (own.flat and own.bounds == (-1, 1))

    def _constant(self, name: str, value: float) -> str:
        if value not in self._constants:
            while name in self.scalars or name in self._pieces.formulas:
                name += "_"
            self._constants[value] = name
            self.scalars[name] = Scalar(value, (value, value), fixed=True)
        return self._constants[value]

    def _add_strength(self) -> None:
        """Combine needs a signal. It is the first process that a POI moves, with its pieces."""
        self.strength = self._constant(STRENGTH, 1.0)
        inputs, pois = self.source.parsed.inputs, set(self.source.pois)

        def is_moved(t: Template) -> bool:
            names = [
                *t.factors,
                *t.rates,
                *t.shapes,
                *(t.morphing.parameters if t.morphing else ()),
            ]
            return any(pois.intersection(inputs.get(name, (name,))) for name in names)

        moved = [t.process or t.name for t in self.source.templates() if is_moved(t)]
        kept = [p.template.process or p.template.name for b in self.bins for p in b.processes]
        signal = next((name for name in moved if name in kept), kept[0] if kept else None)
        if signal is None:
            raise InputError("the model expects no events, so a datacard has no process; add one")
        for each in self.bins:
            for i, (template, *rest) in enumerate(each.processes):
                if (template.process or template.name) == signal:
                    scaled = replace(template, factors=[*template.factors, self.strength])
                    each.processes[i] = Process(scaled, *rest)  # type: ignore[arg-type]

    def _bins(self, channel: Channel) -> Iterator[Bin]:
        binning, edges = channel.binning, np.arange(channel.bins + 1.0)
        if binning and binning.cells is None and binning.shape == (channel.bins,):
            own = next(iter(binning.edges.values()))
            edges = own if np.isfinite(own).all() else edges
        kinds = {name: kind for t in channel.templates for name, (kind, _) in t.per_bin.items()}
        names = {n: bin_parameters(self.source, self.setup, n, channel.name) for n in kinds}
        is_combines = any(
            k in ADDED_ERRORS or self.source.declared(n).bins for n, k in kinds.items()
        )
        can_split = not is_combines and (
            channel.bins == 1 or all(t.shaping in ("linear", "floored") for t in channel.templates)
        )
        free = [name for name, kind in kinds.items() if kind == "shapefactor"]
        if free and not can_split:
            raise InputError(
                f"a datacard cannot hold the shapefactor {free[0]!r} beside the added errors or "
                f"renormalised shapes of channel {channel.name!r}; use topstat's own format"
            )
        if can_split and (channel.bins == 1 or free or (kinds and self._style == Style.BIN_BY_BIN)):
            for i in range(channel.bins):
                name = f"{channel.name}_bin{i}" if channel.bins > 1 else channel.name
                own_bin = [(self._in_bin(t, i, names), np.zeros(1)) for t in channel.templates]
                observed = channel.observed[i : i + 1]
                yield Bin(name, channel.name, observed, edges[i : i + 2], *self._filled(own_bin))
            return
        errors = thresholds.errors_of(channel, names, self.scalars)
        settings = None
        if is_combines:
            scales = [self._start.product(each.factors).item() for each in channel.templates]
            signals = [each.name for each in channel.templates if self.strength in each.factors]
            settings = thresholds.settings_of(self.source, channel, errors, scales, signals)
        if errors.any() and not settings:
            self._changes.note(
                "the simulation's errors in each bin are autoMCStats, which adds them"
            )
            settings = Statistics(0, counts_signal=True, rescales=True)
        pairs = [
            (replace(t, per_bin={}), e) for t, e in zip(channel.templates, errors, strict=True)
        ]
        yield Bin(
            channel.name, channel.name, channel.observed, edges, *self._filled(pairs, settings)
        )

    def _in_bin(self, whole: Template, i: int, names: Mapping[str, Mapping[int, str]]) -> Template:
        """One bin of a template, whose per-bin factors are then plain ones."""
        own = (names[name][i] for name in whole.per_bin)
        factors = [n for n in own if not (self.scalars[n].fixed and self.scalars[n].start == 1)]
        rows, morphing = [i, i + len(whole.nominal)], whole.morphing
        return replace(
            whole,
            nominal=whole.nominal[i : i + 1],
            factors=[*whole.factors, *factors],
            shapes={name: shift[:, i : i + 1] for name, shift in whole.shapes.items()},
            per_bin={},
            morphing=morphing and replace(morphing, coefficients=morphing.coefficients[..., [i]]),
            shape_morphings={
                name: replace(each, coefficients=each.coefficients[..., rows])
                for name, each in whole.shape_morphings.items()
            },
        )

    def _filled(
        self, pairs: Sequence[tuple[Template, Floats]], settings: Statistics | None = None
    ) -> tuple[list[Process], Statistics | None]:
        """A bin's processes, from its templates and their errors, and its autoMCStats line."""
        pairs = [(self._without_idle(template), errors) for template, errors in pairs]
        templates = [template for template, _ in pairs]
        exact = self._style > Style.USUAL or any(map(self._needs_care, templates))
        # In hist-mode 2 the shapes add up as they are, as HistFactory's do.
        adds = any(
            (t.shaping == "linear" and exact and _is_unlike_a_shape(t))
            or (t.shaping == "floored" and _changes_sum(t))
            for t in templates
        )
        if adds or settings or any(each.shaping == "floored" for each in templates):
            settings = (settings or Statistics(-1, False, True))._replace(rescales=not adds)
        processes = []
        for template, errors in pairs:
            base, *others = self._pieces_of(template, adds=adds, exact=exact)
            for each, own in [(base, errors), *((other, 0 * errors) for other in others)]:
                if each.shapes and not each.nominal.sum() > 0:
                    each = replace(each, nominal=each.nominal.clip(_NEXT_TO_NOTHING))
                if each.nominal.sum() > 0:
                    processes.append(self._process(each, own, adds=adds))
        if any(self.source.declared(n).is_rescaled for each in templates for n in each.shapes):
            # Such pieces may cancel to many digits, and Combine holds them in single precision.
            self._changes.note("the pieces of a sample are rounded to single precision")
            processes = list(map(_in_single_precision, processes))
        return processes, settings

    def _without_idle(self, template: Template) -> Template:
        shapes = {
            n: s for n, s in template.shapes.items() if s.any() or n in template.shape_morphings
        }
        rates = {name: pair for name, pair in template.rates.items() if tuple(pair) != (1, 1)}
        return replace(template, shapes=shapes, rates=rates)

    def _needs_care(self, template: Template) -> bool:
        """Whether a template cannot be a rate times a shape of unit area."""
        if template.morphing or self._by_formula.intersection(template.shapes):
            return True
        sums = [sides_of(template, name).sum(axis=1).min() for name in template.shapes]
        is_used = template.shapes or template.nominal.any()
        return bool(is_used) and min([template.nominal.sum(), *sums]) <= 0

    def _pieces_of(self, template: Template, *, adds: bool, exact: bool) -> list[Template]:
        shapes = self._by_formula.intersection(template.shapes)
        if shapes or self._linear.intersection(template.shapes):
            template = additive(template, self._changes)
        if self.source.histosys != "code4p":
            lopsided = [name for name, (_, even) in template.shapes.items() if even.any()]
            if lopsided and not exact:
                self._changes.note("lopsided shapes are interpolated as Combine does it")
            shapes.update(lopsided * exact)
        rates = [n for n in template.rates if self._needs_formula(template, n, adds=adds)]
        template = self._pieces.with_formulas(template, rates)
        for name in template.rates.keys() & template.shapes.keys() - shapes if adds else ():
            self._changes.note("a normsys beside a histosys is a part of that shape")
            template = with_rate_in_shape(template, name)
        base, *others = self._pieces.of(template, shapes)
        if base.shaping != "linear":
            return [base, *others]
        if not exact:
            if base.shapes or base.nominal.min() < 0:
                self._changes.note("no sample goes below zero in any bin")
            return [replace(base, nominal=base.nominal.clip(0)), *others]
        if (lift := -lowest(base.nominal, dict(base.shapes)).clip(max=0)).any():
            minus = self._constant("minus_one", -1.0)
            others.append(piece_of(base, minus, lift, {}, index=len(others) + 1))
        return [replace(base, nominal=base.nominal + lift), *others]

    def _needs_formula(self, template: Template, name: str, *, adds: bool) -> bool:
        """Whether a rate cannot be, or is not to be, an lnN or a change of its shape's sum."""
        (high, low), code = template.rates[name], self.source.normsys
        # Combine takes "shapeU?" for a Gaussian.
        if name in self._by_formula or (
            self.scalars[name].flat and name in self._shaped and name not in template.shapes
        ):
            return True
        is_same = code == "lnN" or (code == "code1" and abs(high * low - 1) < _ROUNDING)
        if not is_same and name in self._exact_rates:
            return True
        if name in template.shapes:
            change = np.abs(np.power([high, low], template.widths.get(name, 1)) - 1).max()
            if adds and (is_same or template.morphing or template.shaping == "logarithmic"):
                return True
            if is_same and change < LEAST_RATE_CHANGE * (1 + 1e-6):
                return True
        if not is_same:
            self._changes.note("each normsys is an lnN, which differs from it within ±1σ")
        return False

    def _process(self, template: Template, errors: Floats, *, adds: bool) -> Process:
        rates, sides = dict(template.rates), {}
        for name in template.shapes:
            width = template.widths.get(name, 1.0)
            sides[name] = sides_of(template, name, width)
            if template.shaping == "linear":
                sides[name] = sides[name].clip(0)
            sides[name] *= np.power(rates.pop(name, (1.0, 1.0)), width)[:, None]
        if not adds and _changes_sum(template):
            self._changes.note("each histosys is split into a shape and a log-normal rate")
        if not adds and len(template.nominal) == 1 and all(each.all() for each in sides.values()):
            # One bin has no shape, so it needs no histograms.
            for name, each in sides.items():
                high, low = (each[:, 0] / template.nominal) ** (1 / template.widths.get(name, 1.0))
                rates[name] = high, low
            sides = {}
        return Process(replace(template, rates=rates), errors, sides)


def _changes_sum(template: Template) -> bool:
    if template.shaping == "logarithmic":
        return False
    least = 1e3 * _ROUNDING * np.abs(template.nominal).sum()
    return any(np.abs(shift.sum(axis=1)).max() > least for shift in template.shapes.values())


def _is_unlike_a_shape(template: Template) -> bool:
    """Whether its shapes change its sum, or could reach the floor of a shape of unit area."""
    if not template.shapes:
        return False
    is_low = lowest(template.nominal, dict(template.shapes)).min() < 0
    return bool(template.morphing or is_low or _changes_sum(template))


def _in_single_precision(process: Process) -> Process:
    def rounded(values: Floats) -> Floats:
        return values.astype(np.float32).astype(np.float64)

    template = replace(process.template, nominal=rounded(process.template.nominal))
    return Process(template, process.errors, {n: rounded(s) for n, s in process.sides.items()})

"""Templates in terms of numbered coefficients: the parameters, and then what is derived from them.

Formulas, rescaled parameters and the terms of morphs are all derived in one tape, so the kernel
knows only factors, rates and shapes.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.model.binned.configuration import Configuration
from topstat.model.binned.morphing import Basis, Morphing
from topstat.model.binned.specification import Channel, Shaping, Specification, Template
from topstat.model.binned.uses import ADDED_ERRORS
from topstat.model.formulas.graph import Graph
from topstat.model.formulas.tape import Tape


@dataclass(frozen=True, eq=False)
class Numbered:
    """A template, or a piece of it. `layers` are its per-bin factors: by first parameter, the bins.

    A piece that holds a template's `errors`, "added" or "pooled", has the layer that adds them.
    """

    name: str
    nominal: Floats
    factors: list[int]
    normsys: dict[int, tuple[float, float]]
    histosys: dict[int, Floats]
    layers: dict[int, Bools]
    shaping: Shaping = "linear"
    widths: dict[int, float] = field(default_factory=dict)
    errors: str | None = None

    @cached_property
    def shifts(self) -> dict[int, Floats]:
        """The shapes in events, to first order."""
        if self.shaping != "logarithmic":
            return self.histosys
        return {number: self.nominal * each for number, each in self.histosys.items()}

    @cached_property
    def largest_shift(self) -> Floats:
        """The most that one shape changes each bin."""
        shifts = np.reshape(list(self.shifts.values()), (-1, len(self.nominal)))
        return np.abs(shifts).max(axis=0, initial=0.0)


def numbered(source: Specification, setup: Configuration) -> tuple[list[list[Numbered]], Tape]:
    """Each channel's templates, and a tape whose formulas follow the independent parameters."""
    numbering = _Numbering(source, setup)
    channels = [numbering.channel(channel) for channel in source.ordered]
    return channels, numbering.graph.tape(numbering.derived)


class _Numbering:
    def __init__(self, source: Specification, setup: Configuration) -> None:
        self.graph, self.derived = Graph(), list[int]()
        self._source, self._kinds = source, setup.kinds
        self._size = len(setup.parameters) - len(source.derived)
        self._first = {name: place.start for name, place in setup.places.items()}
        self._channels = Counter(name for c in source.ordered for name in _per_bin(c))
        self._terms: dict[tuple[Basis, ...], list[int]] = {}
        self._numbers = dict(self._first)
        used = source.drivers
        steps = source.parsed.add_to(self.graph, self._input, used)
        for name, own in source.parameters.items():
            if own.is_rescaled and name in used:
                shifted = self.graph.add(self._input(name), self.graph.constant(-own.origin))
                steps[name] = self.graph.multiply(shifted, self.graph.constant(1 / own.unit))
        self._numbers |= {name: self._derive(step) for name, step in steps.items()}

    def channel(self, channel: Channel) -> list[Numbered]:
        found = [piece for template in channel.templates for piece in self._pieces(template)]
        # A staterror's name, used again in a later channel, stands for new parameters.
        for name in _per_bin(channel):
            self._first[name] += channel.bins * (self._kinds[name] == "staterror")
        return found

    def _pieces(self, template: Template) -> list[Numbered]:
        number, links = self._numbers, list[int]()
        whole = Numbered(
            template.name,
            template.nominal,
            [number[name] for name in template.factors],
            {number[name]: pair for name, pair in template.rates.items() if pair != (1, 1)},
            {number[name]: shift for name, shift in template.shapes.items() if shift.any()}
            | (self._morph(template.morphing) if template.morphing else {}),
            {},
            template.shaping,
            {number[name]: each for name, each in template.widths.items() if name in number},
        )
        added = []
        for name, (kind, errors) in template.per_bin.items():
            chosen = self._source.declared(name).bins
            bins = np.full(len(template.nominal), not chosen)
            bins[list(chosen or ())] = True
            if kind in ADDED_ERRORS:
                layer, sizes = {self._first[name]: bins}, np.asarray(errors) * bins
                own = whole.factors, whole.normsys, dict[int, Floats](), layer
                added.append(Numbered(template.name, sizes, *own, errors=kind))
            elif kind == "shapefactor" and self._channels[name] > 1:
                links.append(self._first[name])
            else:
                whole.layers[self._first[name]] = bins
        pieces = [whole, *self._moving_shapes(template, whole)]
        if links:
            pieces = [each for piece in pieces for each in _split_by_bin(piece, links)]
        return pieces + added

    def _moving_shapes(self, template: Template, whole: Numbered) -> list[Numbered]:
        """A piece for each term of the shapes' morphings: empty, and multiplied by that term."""
        shifts = defaultdict[int, dict[int, Floats]](dict)
        for name, morphing in template.shape_morphings.items():
            for term, shift in self._by_term(morphing).items():
                shifts[term][self._numbers[name]] = shift.reshape(2, -1)
        return [
            replace(whole, nominal=0 * whole.nominal, factors=[*whole.factors, term], histosys=own)
            for term, own in shifts.items()
        ]

    def _morph(self, morphing: Morphing) -> dict[int, Floats]:
        return {n: np.array([shift, 0 * shift]) for n, shift in self._by_term(morphing).items()}

    def _by_term(self, morphing: Morphing) -> dict[int, Floats]:
        if morphing.bases not in self._terms:
            steps = morphing.terms(self.graph, [self._input(n) for n in morphing.parameters])
            self._terms[morphing.bases] = [self._derive(step) for step in steps]
        return dict(zip(self._terms[morphing.bases], morphing.shifts, strict=True))

    def _input(self, name: str) -> int:
        return self.graph.input(self._first[name])

    def _derive(self, step: int) -> int:
        self.derived.append(step)
        return self._size + len(self.derived) - 1


def _per_bin(channel: Channel) -> set[str]:
    return {name for template in channel.templates for name in template.per_bin}


def _split_by_bin(template: Numbered, links: list[int]) -> list[Numbered]:
    """A shapefactor that links channels is not local: it is a factor on each single bin."""
    return [
        replace(
            template,
            nominal=template.nominal * only,
            factors=template.factors + [parameter + i for parameter in links],
            histosys={number: shifts * only for number, shifts in template.histosys.items()},
        )
        for i, only in enumerate(np.eye(len(template.nominal)))
    ]

"""Samples' yields at many parameter values, with every systematic at its nominal."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from topstat._support.arrays import Floats
from topstat.model.binned.configuration import Configuration
from topstat.model.binned.specification import Specification, Template
from topstat.model.formulas.graph import Graph
from topstat.model.formulas.tape import values_at


class NominalYields:
    """`varied` gives some parameters a value at each point. The others are at their start."""

    def __init__(
        self,
        source: Specification,
        setup: Configuration,
        varied: Mapping[str, Floats] | None = None,
    ) -> None:
        self._source, varied = source, varied or {}
        self._size = max(map(len, varied.values()), default=1)
        self._values = {
            name: varied.get(name, setup.parameters.start[place.start : place.start + 1])
            for name, place in setup.places.items()
        }
        graph, inputs = Graph(), dict[str, int]()
        steps = source.parsed.add_to(
            graph,
            lambda name: graph.input(inputs.setdefault(name, len(inputs))),
            {name for template in source.templates() for name in template.factors},
        )
        results = values_at(graph.tape([*steps.values()]), self._points(inputs))
        self._values |= dict(zip(steps, results.T, strict=True))

    def of(self, template: Template, factors: Collection[str] | None = None) -> Floats:
        """A row for each point: the morphed sample, times its factors or only the given ones."""
        yields = np.tile(template.nominal, (self._size, 1))
        if morphing := template.morphing:
            yields += morphing.shifts_at(self._points(morphing.parameters))
        return yields * self.product(template.factors if factors is None else factors)

    def shape(self, template: Template, name: str) -> Floats:
        """A row for each point: the odd and even parts of a shape systematic, before any factor."""
        shifts = np.tile(template.shapes[name].ravel(), (self._size, 1))
        if morphing := template.shape_morphings.get(name):
            shifts += morphing.shifts_at(self._points(morphing.parameters))
        return shifts

    def product(self, factors: Iterable[str]) -> Floats:
        """That of some factors, as a column with an entry for each point."""
        found = np.ones((self._size, 1))
        for name in factors:
            own = self._source.declared(name)
            found *= (self._values[name][:, None] - own.origin) / own.unit
        return found

    def _points(self, names: Collection[str]) -> Floats:
        points = np.empty((self._size, len(names)))
        for i, name in enumerate(names):
            points[:, i] = self._values[name]
        return points

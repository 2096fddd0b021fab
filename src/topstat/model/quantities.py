"""Derived quantities: parameters that are formulas of the others, and penalties on formulas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.model.formulas.graph import Graph
from topstat.model.formulas.parsing import Formulas
from topstat.model.formulas.tape import Tape, steps_at


@dataclass(frozen=True, eq=False)
class Quantities:
    """The formulas of a model's last parameters, `names`, which start at the position `first`.

    The tape goes on with the `penalties`, which are no parameters. Each adds
    ((formula − centre)/width)² to −2 ln L, and has its centre and width here.
    """

    names: tuple[str, ...]
    first: int
    tape: Tape
    penalties: Mapping[str, tuple[float, float]]

    @classmethod
    def of(
        cls,
        formulas: Formulas,
        names: Sequence[str],
        penalties: Mapping[str, tuple[float, float]],
        first: int,
        position: Callable[[str], int],
    ) -> Self:
        """`position` finds each parameter that the formulas read."""
        graph, wanted = Graph(), [*names, *penalties]
        steps = formulas.add_to(graph, lambda name: graph.input(position(name)), set(wanted))
        # The second derivatives of n normalised bins would take n³ steps.
        tape = graph.tape([steps[name] for name in wanted], bends=False)
        return cls(tuple(names), first, tape, penalties)

    @property
    def size(self) -> int:
        """The number of all the model's parameters."""
        return self.first + len(self.names)

    def values(self, x: Floats) -> Floats:
        """Each quantity's value, given all the parameters'."""
        return steps_at(self.tape, x[None])[0, self.tape.result[: len(self.names)]]

    def slopes(self, x: Floats) -> Floats:
        """A row for each quantity: its derivatives by all the parameters."""
        return self._slopes(x)[: len(self.names)]

    def penalty_slopes(self, x: Floats) -> Floats:
        """The same for each penalty, in units of its width."""
        widths = np.array([width for _, width in self.penalties.values()])
        return self._slopes(x)[len(self.names) :] / widths[:, None]

    @cached_property
    def reads(self) -> Bools:
        """A row for each quantity, which marks the parameters that it depends on."""
        return self._in_rows(np.ones(len(self.tape.slope_step)))[: len(self.names)] > 0

    def jacobian(self, x: Floats) -> Floats:
        """How all the parameters follow the independent ones. The quantities' columns are zero."""
        return np.vstack([np.eye(self.first, self.size), self.slopes(x)])

    def _slopes(self, x: Floats) -> Floats:
        slopes = steps_at(self.tape, x[None])[0, self.tape.slope_step]
        return self._in_rows(np.where(np.isfinite(slopes), slopes, 0.0))

    def _in_rows(self, entries: Floats) -> Floats:
        counts = np.diff(self.tape.first_slope)
        rows = np.zeros((len(counts), self.size))
        rows[np.repeat(np.arange(len(counts)), counts), self.tape.slope_input] = entries
        return rows


def propagated(covariance: Floats, jacobian: Floats, held: Bools) -> Floats:
    """All the parameters' covariance from the independent ones', given the `held` quantities."""
    whole = jacobian @ covariance @ jacobian.T
    held = held & (np.diag(whole) > 0)
    if held.any():
        links = whole[held] / np.sqrt(np.diag(whole))[held, None]
        between = links[:, held] / np.sqrt(np.diag(whole))[held]
        whole = whole - links.T @ np.linalg.pinv(between, 1e-10, hermitian=True) @ links
        whole[held], whole[:, held] = 0.0, 0.0
    return whole

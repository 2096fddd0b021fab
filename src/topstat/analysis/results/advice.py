"""What limits a result, and which of its constraints rest on little."""

import math
from collections.abc import Callable, Collection, Mapping, Sized
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topstat.analysis.build.bootstrap import ROW
from topstat.analysis.build.built import Built
from topstat.analysis.build.toys import Toys
from topstat.analysis.config.schema import Analysis
from topstat.ensembles.shifts import Shift
from topstat.ensembles.summary import Summary
from topstat.fitting.batch import fit_batch
from topstat.inference.breakdown import Breakdown
from topstat.model.binned.uses import SIMULATION_GROUP
from topstat.plotting.tables import MISSING, Table, decimals
from topstat.unbinned.mixture import Mixture

# Of the prior's width: what is left of a strong constraint, and of one that is hardly any.
_STRONG, _NONE = 0.5, 0.97
_MOST_ROWS = 15
# In errors.
_CHANCE = 3.0


@dataclass(frozen=True, eq=False)
class Advice:
    """From the `expected` data, whose error has these `parts`, one for each systematic.

    The `uncounted` shifts are not in the total error.
    """

    analysis: Analysis
    built: Built
    toys: Toys
    summary: Summary
    uncounted: Collection[str]
    expected: Sized
    parts: Callable[[], Breakdown]

    def tables(self) -> list[Table]:
        """The largest parts of the total error, if it has any systematic."""
        if not (self.summary.total_error and (self._shifts or self.built.profiled)):
            return []
        total = self.summary.total_error.value
        places, rows = decimals(total) + 1, []

        def without(size: float) -> str:
            return f"{math.sqrt(max(total**2 - size**2, 0)):.{places}f}"

        sizes = self._sizes
        for name in sorted(sizes, key=lambda name: -sizes[name])[:_MOST_ROWS]:
            rows.append([name, *self._constraint(name), f"{sizes[name]:.{places}f}"])
            rows[-1].append(without(sizes[name]))
        note = f"The expected total is {self.summary.total_error}. With unlimited simulation it "
        note += f"would be about {without(self._simulation)}."
        doubtful = ", ".join(filter(self._is_doubtful, self.built.profiled))
        warning = doubtful and (
            f"The data constrain {doubtful} strongly, along the line between two simulations. "
            "Nature need not lie on that line, so keep another generator external."
        )
        headings = ["source", "treatment", "prior left", "may be noise", "size", "total without it"]
        title = f"What limits {self.summary.poi}"
        return [Table(title, headings, rows, f"{note} {warning}".strip(), warning)]

    @cached_property
    def _sizes(self) -> dict[str, float]:
        return {n: self._held[n] for n in self.built.profiled if n in self._held} | self._shifts

    @cached_property
    def _shifts(self) -> dict[str, float]:
        shifts = (self.summary.systematics or {}).items()
        return {n: abs(s.counted.value) for n, s in shifts if s.profiled or n not in self.uncounted}

    @cached_property
    def _held(self) -> dict[str, float]:
        """Each one's part of the fit's own error; or, with no shift, what holding it would gain."""
        found, own = self.parts(), self.summary.expected_error
        scale = own.value / (found.total.up + found.total.down) if own else 0.5
        return {
            name: scale * (2 * each.additive if name in self._shifts else each.up + each.down)
            for name, each in found.groups.items()
        }

    @property
    def _simulation(self) -> float:
        """The total's part from the finite simulation, whose noise adds to a shift's square too."""
        summary, line = self.summary, self.summary.calibration
        shifts = summary.systematics or {}
        sizes = {n: size for n, size in self._sizes.items() if n != ROW}
        variance = sum(self._noise_in(n, shifts[n]) for n in sizes if n in shifts)
        if noise := self.toys.template_noise:
            own = {p for n in sizes if n not in shifts for p in self.built.profiled[n]}
            names = [self.built.model.parameters.names[i] for i in noise.indices]
            variance += float(noise.shift_variances() @ np.isin(names, [*own]))
        parts = [min(math.hypot(*sizes.values()), math.sqrt(variance)), self._sizes.get(ROW, 0.0)]
        if line and summary.closure:
            parts.append(line.offset.error / line.slope.value)
        # Toys of a mixture hold the centre of its noise parameter, as they do a systematic's.
        if not isinstance(self.built.model, Mixture):
            parts.append(self._held.get(SIMULATION_GROUP, 0.0))
        return math.hypot(*parts)

    def _noise_in(self, name: str, shift: Shift) -> float:
        """With exact templates, a profiled one's shift would be its part of the fit's own error.

        The noise of the events that taught the fit adds to that of those that test it.
        """
        if not (shift.profiled and name in self._held):
            return shift.error**2
        excess = shift.counted.value**2 - self._held[name] ** 2
        return float(np.clip(excess, 0, 2 * (_CHANCE * shift.error) ** 2))

    def _constraint(self, systematic: str) -> list[str]:
        if not (own := self.built.profiled.get(systematic)):
            return ["external", MISSING, MISSING]
        parameters = self.built.model.parameters
        name = min(own, key=lambda name: np.nan_to_num(self._left[name], nan=np.inf))
        left, noise = self._left[name], self._noise.get(name)
        share = MISSING if noise is None or not left <= _NONE else f"{noise:.0%}"
        if not parameters.constrained[parameters.index(name)]:
            return ["free", MISSING, share]
        return ["profiled", MISSING if math.isnan(left) else f"{left:.0%}", share]

    def _is_doubtful(self, systematic: str) -> bool:
        spec = self.analysis.systematics.get(self.analysis.source_of(systematic))
        own = self.built.profiled[systematic]
        other = spec and any(side.files or side.tree or side.histogram for side in spec.sides)
        return bool(other) and any(0 < self._left[name] < _STRONG for name in own)

    @cached_property
    def _left(self) -> dict[str, float]:
        """Each parameter's error over its prior's width, or 0 if it is free. NaN is unknown."""
        model = self.built.model
        errors = fit_batch(model, self.expected, errors="hessian").errors[0] / model.prefit()[1]
        left = np.where(model.parameters.constrained, errors, 0.0)
        return dict(zip(model.parameters.names, left.tolist(), strict=True))

    @cached_property
    def _noise(self) -> Mapping[str, float]:
        """As a share of the data's information on each parameter."""
        if isinstance(model := self.built.model, Mixture):
            return {t.parameter: t.noise for t in model.subsamples[0].tilts if t.power == 1}
        shares = self.toys.template_noise.shares() if self.toys.template_noise else {}
        return {
            name: min(each.share / max(1 - self._left[name] ** 2, 1e-3), 1.0)
            for name, each in shares.items()
        }

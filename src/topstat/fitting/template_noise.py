"""What the noise of a binned model's own templates does to its fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from topstat._support.arrays import Floats
from topstat.fitting.responses import Responses
from topstat.model.binned.model import BinnedModel

# In units of a parameter's error.
_STEP = 0.02


class NoiseShare(NamedTuple):
    """A parameter's expected error, and the share of its information that is noise."""

    error: float
    share: float


@dataclass(frozen=True, eq=False)
class TemplateNoise:
    """The noise of the expected counts' slopes by the parameters at `indices`.

    `spread` runs over those, over groups of simulated events, and over the model's bins.
    """

    model: BinnedModel
    indices: list[int]
    spread: Floats

    @classmethod
    def of(cls, model: BinnedModel, spreads: Mapping[str, Mapping[str, Floats]]) -> Self | None:
        """From each parameter's spread by channel, or None if none has any."""
        given = {n: each for n, each in spreads.items() if each and n in model.parameters.names}
        if not given:
            return None
        groups = max(len(rows) for each in given.values() for rows in each.values())
        spread = np.zeros((len(given), groups, model.bins), dtype=np.float32)
        for place, channels in zip(spread, given.values(), strict=True):
            for channel, rows in channels.items():
                place[:, model.channels[channel]] = rows
        return cls(model, [model.parameters.index(name) for name in given], spread)

    def along(self, step: Floats) -> Floats:
        """The noise of the counts' change when the parameters take this step."""
        return np.tensordot(step[self.indices].astype(np.float32), self.spread, 1)

    def shares(self) -> dict[str, NoiseShare]:
        """For each parameter, the χ² that noise gives to one error's step along its valley.

        The whole χ² of that step is 1. Parameters that the data can hardly tell apart have a
        long valley, so that a little noise in their templates can pass for much information.
        """
        parameters, found = self.model.parameters, {}
        for index in {*self.indices, parameters.poi_index}:
            if (variance := (row := self._covariance[index])[index]) > 0:
                share = self.overlap(self.along(row), self.along(row)) / variance
                error = self._responses.of(index)[0] if self.model.shares_events else variance**0.5
                found[parameters.names[index]] = NoiseShare(error, min(share, 1.0))
        return found

    def carried(self) -> float:
        """The POI's variance from the noise of variations that the data find to be at work.

        The fit corrects for such a variation as its template says, noise and all.
        """
        return float(self._measured @ self.shift_variances())

    def hidden_moves(self, indices: Sequence[int]) -> tuple[Floats, Floats]:
        """Independent moves of some parameters, whose errors the noise hides; as changes of counts.

        Each also has its variance over the fit's own. This is `shares` and `carried`, as matrices.
        """
        rows = self._covariance[list(indices)]
        sizes, axes = np.linalg.eigh(rows[:, indices])
        roots, axes = np.sqrt(sizes[sizes > 0]), axes[:, sizes > 0]
        rows = (axes / roots).T @ rows
        noises = np.array([self.along(row) for row in rows])
        shares, turn = np.linalg.eigh(np.tensordot(noises @ self._metric, noises, ([1, 2], [1, 2])))
        hidden = turn * (shares / np.maximum(1 - shares, 0.01)) @ turn.T
        shifts = self.spread @ (self._weighted_slopes @ rows.T)
        hidden += np.einsum("k,kgi,kgj->ij", self._measured, shifts, shifts, optimize=True)
        variances, turn = np.linalg.eigh(hidden)
        steps = axes * roots @ turn * np.sqrt(variances.clip(0))
        return (self._slopes[:, indices] @ steps).T, variances

    def shift_variances(self) -> Floats:
        """What its noise gives each parameter's shift of the POI, for a unit step."""
        moves = self._weighted_slopes @ self._covariance[self.model.parameters.poi_index]
        return np.sum((self.spread @ moves) ** 2, axis=1)

    def overlap(self, first: Floats, second: Floats) -> float:
        """The expected product of two noises, in the χ² that a fit cannot absorb."""
        return float(np.sum(first @ self._metric * second))

    @property
    def _measured(self) -> Floats:
        left = np.diag(self._covariance) * self.model.parameters.constrained
        return (1 - left[self.indices]).clip(0)

    @cached_property
    def _responses(self) -> Responses:
        model, start = self.model, self.model.parameters.start
        return Responses.of_bins(model, model.asimov(start), start, model.bins)

    @cached_property
    def _covariance(self) -> Floats:
        responses, start = self._responses, self.model.parameters.start
        return np.array(
            [
                responses.covariances(i) if free else 0 * start
                for i, free in enumerate(responses.free)
            ]
        )

    @cached_property
    def _metric(self) -> Floats:
        """D − D J C Jᵀ D, with D the bins' inverse counts, J their slopes and C the covariance."""
        weighted = self._weighted_slopes
        return np.diag(self._weights) - weighted @ self._covariance @ weighted.T

    @cached_property
    def _weights(self) -> Floats:
        counts = self.model.expected(self.model.parameters.start)[: self.model.bins]
        return 1 / np.where(counts > 0, counts, np.inf)

    @cached_property
    def _weighted_slopes(self) -> Floats:
        return self._weights[:, None] * self._slopes

    @cached_property
    def _slopes(self) -> Floats:
        model, start = self.model, self.model.parameters.start
        steps = _STEP * np.minimum(
            np.sqrt(np.abs(np.diag(self._covariance))), model.parameters.scale
        )
        changes = [model.expected(start + s) - model.expected(start - s) for s in np.diag(steps)]
        return np.array(changes)[:, : model.bins].T / np.where(steps > 0, 2 * steps, np.inf)

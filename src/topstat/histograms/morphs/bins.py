"""Bins that keep the information on a morph's parameters."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.binning.rules import EnoughEvents, MostInformation
from topstat.histograms.automatic_bins import BINS, FEWEST_EVENTS, automatic_binning, merged
from topstat.histograms.histogram import GROUPS, Histogram
from topstat.histograms.morphs.backgrounds import smooth_shares
from topstat.histograms.morphs.horizontal import Horizontal
from topstat.histograms.morphs.morph import Morph
from topstat.model.binned.binning import ChannelBinning

# Where information counts, as shares of the parameters' ranges. The first gives the noise too.
_PROBES = np.array([0.5, 0.1, 0.3, 0.7, 0.9])
_STEP = 1e-3
# The worth of knowing each observable's position and the signal's size, which systematics and
# free factors need, beside that of the parameters.
_OTHERS = 0.05
_LEAST_GAIN = 2e-4
_NOISE_ROWS = 8


def informative_bins(
    morph: Morph,
    backgrounds: Sequence[Mapping[str, Any]] = (),
    *,
    bins: int | None = None,
    fewest_events: float = FEWEST_EVENTS,
) -> dict[str, ChannelBinning]:
    """For each channel, boxes of a morph's narrow bins that keep the information on its parameters.

    The cut that gains the most Fisher information is always made next, until none gains more than
    the simulation's noise that it lets in. A morph that is a polynomial gets `automatic_binning`.

    Parameters
    ----------
    morph
        The signal, in narrow bins.
    backgrounds
        Each one's expected events, as a histogram per channel in the same narrow bins.
    bins
        The most in a channel. By default 20 for each of its observables.
    fewest_events
        The effective simulated events, (Σw)²/Σw², that every bin keeps.

    Returns
    -------
    dict
        Each channel's bins, for `Morph.rebinned`, and for the other samples' `Histogram.rebinned`.

    Examples
    --------
    >>> import numpy as np, topstat
    >>> def peak(mass):
    ...     events = {"m": np.random.default_rng(mass).normal(mass, 10, 20_000)}
    ...     return {"all": topstat.Histogram.fill(events, {"m": np.linspace(110, 230, 121)})}
    >>> morph = topstat.Morph("mass", 170, {mass: peak(mass) for mass in (168, 170, 172)})
    >>> bins = topstat.informative_bins(morph, bins=8)
    >>> len(morph.rebinned(bins).at(171)["all"].values)
    8
    """
    limits = dict.fromkeys(morph.nominal, (bins, fewest_events))
    return bins_within(morph, backgrounds, limits)


def bins_within(
    morph: Morph,
    backgrounds: Sequence[Mapping[str, Any]],
    limits: Mapping[str, tuple[int | None, float]],
    *,
    alone: bool = True,
) -> dict[str, ChannelBinning]:
    """`informative_bins` for the channels in `limits`, each with `bins` and `fewest_events`.

    Unless the morph's parameters are measured `alone`, the bins favour none.
    """
    curves, found = morph.curves, {}
    others = {
        c: [Histogram.of(each[c]).matched(own) for each in backgrounds if c in each]
        for c, own in morph.nominal.items()
    }
    seen = (
        {c: _Channel(morph, curves, c, others[c]) for c in curves.fits}
        if isinstance(curves, Horizontal) and alone
        else {}
    )
    whole = np.sum([each.information for each in seen.values()], axis=0)
    for name, (bins, fewest) in limits.items():
        grid = morph.nominal[name].binning
        most = BINS * len(grid.shape) if bins is None else bins
        if name not in seen or grid.cells is not None or most < 1 or not fewest > 0:
            found[name] = automatic_binning(
                morph.nominal[name],
                others[name],
                bins=most,
                fewest_events=fewest,
                guard_background=False,
            )
        else:
            found[name] = merged(grid, seen[name].rule(whole, fewest), most, seen[name].rates[0])
    return found


class _Channel:
    """Smooth expectations in a channel's cells, so that no cut can follow the simulation's noise.

    `signal`, `rates` and `variances` have a row for each probe. The last are the simulation's.
    """

    def __init__(
        self, morph: Morph, curves: Horizontal, name: str, backgrounds: Sequence[Histogram]
    ) -> None:
        if not morph.has_variances or any(each.variances is None for each in backgrounds):
            raise InputError(
                "a histogram has no variances, so its bins cannot be chosen; give edges"
            )
        box, nodes = morph.box, morph.stacked[name]
        self._shape, probes = nodes.binning.shape, box.low + np.outer(_PROBES, box.high - box.low)

        def change(points: Floats, step: Floats, rows: int) -> Floats:
            above, below = (curves.smooth_rows(name, points + s * step, rows) for s in (1, -1))
            return above - below

        steps = np.diag(_STEP * (box.high - box.low))
        self.slopes = np.array([change(probes, step, 1)[:, 0] for step in steps])
        self.signal = curves.smooth_rows(name, probes, 1)[:, 0]
        background, noise, self._one_event = _smooth_background(backgrounds, nodes.binning.bins)
        self.rates = self.signal + background
        self.variances = self.signal * nodes.noise_of_sum / nodes.per_event.sum() + noise
        spread = change(probes[:1], steps[0], 1 + GROUPS)[0, 1:]
        self._noise = (
            np.linalg.eigh(spread / self._scatter[0] @ spread.T)[1][:, -_NOISE_ROWS:].T @ spread
        )
        own = slice(0, 2 * len(self._shape), 2)
        shifts = curves.moving_parts(name, probes[:1])[0][0, :, own].T
        # A shift of a flat axis changes nothing, so its position is its tilt.
        places = np.indices(self._shape).reshape(len(shifts), -1)
        tilts = places - (places @ self.signal[0] / (self.signal[0].sum() or 1.0))[:, None]
        flat = curves.fits[name].movable[own] & ~shifts.any(axis=1)
        self._moves = np.where(flat[:, None], tilts, shifts)

    @property
    def information(self) -> Floats:
        """On each parameter at each probe."""
        return np.sum(self.slopes**2 / self._scatter, axis=-1)

    def rule(self, information: Floats, fewest: float) -> MostInformation:
        """The parameters' `information` in all channels together is worth 1."""
        worth = 1 / np.sqrt(information * information.size + 1e-300)
        signal, scatter = self.signal[0], self._scatter[0]
        others = np.vstack([self._moves * signal, signal])
        others *= np.sqrt(_OTHERS / (np.sum(others**2 / scatter, axis=1, keepdims=True) + 1e-300))
        slopes = [*(self.slopes * worth[..., None]).reshape(-1, len(signal)), *others]
        noise = self._noise * worth[0, 0] * np.sqrt(len(_PROBES))
        scatters = [
            *np.tile(self._scatter, (len(worth), 1)),
            *[scatter] * (len(others) + len(noise)),
        ]
        # With no background, a bin that the peak has left holds nothing that could be misjudged.
        sums = [
            each if self._one_event else each.mean(axis=0)[None]
            for each in (self.rates, self.variances)
        ]
        return MostInformation(
            self._on_grid(scatters),
            self._on_grid([*slopes, *noise]),
            EnoughEvents(
                self._on_grid(sums[0]), self._on_grid(sums[1]), fewest, self._one_event**2
            ),
            np.repeat([1.0, -1.0], [len(slopes), len(noise)]),
            _LEAST_GAIN,
        )

    @cached_property
    def _scatter(self) -> Floats:
        """The variance of the data less the simulation."""
        return self.rates + self.variances + 1e-100

    def _on_grid(self, rows: Sequence[Floats] | Floats) -> Floats:
        return np.transpose(rows).reshape(*self._shape, -1)


def _smooth_background(histograms: Sequence[Histogram], cells: int) -> tuple[Floats, Floats, float]:
    """The backgrounds' sum and its variances, and the weight of one of their events."""
    if not histograms or not (whole := reduce(add, histograms)).total > 0:
        return np.zeros(cells), np.zeros(cells), 0.0
    variances, shares = np.asarray(whole.variances), smooth_shares(whole)
    return whole.total * shares, variances.sum() * shares, float(variances.sum() / whole.total)

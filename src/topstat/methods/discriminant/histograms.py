"""Each subsample's histograms, and the workspace that they make."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from topstat._support.arrays import Floats
from topstat.events.table import Events
from topstat.formats.pyhf.names import staterror_name
from topstat.formats.pyhf.workspace import Workspace
from topstat.learn.perceptron import effective_size
from topstat.methods.training import by_value
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.morphing import Basis, Morphing
from topstat.model.binned.specification import PerBin, Template
from topstat.unbinned import splines
from topstat.unbinned.density import Axis, Density
from topstat.unbinned.export.templates import Templates
from topstat.unbinned.export.workspaces import BinnedMixture, amounts_of
from topstat.unbinned.mixture import Mixture

# This share of the signal is spread evenly over the bins, so that none is empty.
_FLOOR = 1e-3
_DEGREE = 4


@dataclass(frozen=True, eq=False)
class Shares(Density):
    """A process's share in each bin (a row) under each hypothesis, and its error at the reference.

    As a density it is each event's bin probability, since the bins' sizes cancel.
    """

    is_smooth = False

    binning: ChannelBinning
    axis: Axis | None
    shares: Floats
    errors: Floats

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (self.axis,) if self.axis else ()

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {name: (edges[0], edges[-1]) for name, edges in self.binning.edges.items()}

    def log_density(self, events: Events) -> Floats:
        return np.log(self.shares[self.binning.bin_of(events)])


def background_shares(events: Events, binning: ChannelBinning) -> Shares:
    """The background's histogram."""
    shares, variances = _fill(events, binning)
    shares = np.maximum(shares, 0)
    return Shares(binning, None, shares / shares.sum(), np.sqrt(variances))


def signal_shares(events: Events, binning: ChannelBinning, axis: Axis) -> Shares:
    """The signal's histograms at its generated values, joined in each bin by a polynomial."""
    groups = by_value(events, axis.name)
    values = np.array([np.average(g.numbers(axis.name), weights=g.weights) for g in groups])
    shares, variances = np.transpose([_fill(group, binning) for group in groups], (1, 0, 2))
    # One weight for each sample: a bin's own variance would bias it low.
    roots = np.sqrt([effective_size(group) for group in groups])

    def terms(at: Floats, degree: int) -> Floats:
        return np.vander((at - axis.reference) / (axis.high - axis.low), degree + 1)

    def projection_for(degree: int) -> Floats:
        return np.linalg.pinv(terms(values, degree) * roots[:, None]) * roots

    def akaike(degree: int) -> float:
        """χ² + 2 × coefficients. A power that only follows the noise would bias the fit."""
        residuals = (shares - terms(values, degree) @ projection_for(degree) @ shares) * roots[
            :, None
        ]
        mean = np.maximum(shares.mean(axis=0), _FLOOR / binning.bins)
        return float(np.sum(residuals**2 / mean)) + 2 * (degree + 1) * (binning.bins - 1)

    highest = min(len(groups) - 1, _DEGREE)
    degree = min(range(min(highest, 2), highest + 1), key=akaike)
    projection = projection_for(degree)
    at_nodes = (terms(axis.nodes, degree) @ projection @ shares).T
    at_nodes += np.maximum(-at_nodes.min(axis=1, keepdims=True), 0) + _FLOOR / binning.bins
    errors = np.sqrt(projection[-1] ** 2 @ variances)
    return Shares(binning, axis, at_nodes / at_nodes.sum(axis=0), errors)


def workspace_of(mixture: Mixture) -> Workspace:
    """The workspace of a mixture of `Shares`, with a staterror on every bin."""
    axis, start = mixture.axes[0], mixture.parameters.start
    parts, errors = [], []
    for index, part in enumerate(mixture.subsamples):
        own: Sequence[Shares] = [part.signal, *part.backgrounds.values()]  # type: ignore[list-item]
        table = np.column_stack([splines.coefficients(own[0].shares), *(b.shares for b in own[1:])])
        yields = mixture.expected_events(index, start)
        binning = ChannelBinning(own[0].binning.edges, part.cut)
        parts.append(Templates(part, binning, table, yields, start[:1]))
        errors.append([each.errors * size for each, size in zip(own, yields, strict=True)])
    asimov = [each.signal(axis.reference) + each.background for each in parts]
    amounts, poi = amounts_of(mixture, start), mixture.axes[0].name
    source = BinnedMixture(parts, asimov, amounts, asimov=True, poi=poi).specification()
    channels = []
    for channel, own_errors in zip(source.channels, errors, strict=True):
        signal, *backgrounds = channel.templates
        samples = [
            replace(each, per_bin={staterror_name(channel.name): PerBin("staterror", error)})
            for each, error in zip((_quartic(signal, axis), *backgrounds), own_errors, strict=True)
        ]
        channels.append(replace(channel, templates=samples))
    return Workspace.of(replace(source, channels=channels), f"{axis.name}_asimov")


def _quartic(signal: Template, axis: Axis) -> Template:
    """The polynomial that a spline was laid through, which pyhf can follow over the whole range."""
    assert signal.morphing
    basis = Basis.polynomial(axis.name, axis.reference, axis.low, axis.high, _DEGREE)
    nodes = axis.nodes[:, None]
    return replace(
        signal, morphing=Morphing.through([basis], nodes, signal.morphing.shifts_at(nodes))
    )


def _fill(events: Events, binning: ChannelBinning) -> Floats:
    """The shares and their variances. Rows of one event that share a bin fluctuate together."""
    bins, weights = binning.bin_of(events), events.weights / events.weights.sum()
    owners = np.unique(events.identifiers, return_inverse=True)[1]
    pairs, place = np.unique(owners * binning.bins + bins, return_inverse=True)
    variances = np.bincount(pairs % binning.bins, np.bincount(place, weights) ** 2, binning.bins)
    return np.array([np.bincount(bins, weights, binning.bins), variances])

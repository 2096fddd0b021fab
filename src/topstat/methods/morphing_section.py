"""A morphing in the report: its curves beside the samples, and its test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from topstat.histograms.morphs.morph import Morph
from topstat.histograms.samples import Samples
from topstat.methods.morphing_test import MorphingTest, morphing_test, morphs_among
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.joint_counts import JointCounts
from topstat.plotting.morphing import plot_morphing
from topstat.plotting.sections import Plot, Section
from topstat.plotting.style import at_value

_DRAWN_BINS = 12


@dataclass(frozen=True, kw_only=True)
class MorphingSection(Section):
    """The report's view of a morphing, with the test that it shows."""

    test: MorphingTest


def morphing_section(
    samples: Samples, narrow: Morph, labels: Mapping[str, str], joint: Sequence[JointCounts]
) -> MorphingSection:
    """The report's view of the morphing. `narrow` is the morph before its cells were merged."""
    fitted = next(iter(morphs_among(samples).values())).nominal
    # Boxes cannot be projected exactly, so a coarse grid is drawn in their place.
    morph = narrow.rebinned(
        {
            name: each.binning
            if each.binning.cells is None
            else _coarse(narrow.nominal[name].binning)
            for name, each in fitted.items()
        }
    )
    shown = [value for value in morph.values if value != morph.reference]
    shown, centre = shown[:1] + shown[1:][-1:], morph.at(morph.reference)
    panels = []
    morphed = {value: morph.at(value) for value in shown}
    for channel, histogram in centre.items():
        for observable, (edges, sums) in histogram.binning.projections().items():
            base, curves = sums @ histogram.values, {}
            for value in shown:
                node = morph.nodes[value][channel]
                variances = 0 * node.values if node.variances is None else node.variances
                errors = np.sqrt(sums.power(2) @ variances)
                rows = np.array([sums @ node.values, errors, sums @ morphed[value][channel].values])
                curves[at_value(morph.parameter, value)] = rows / np.where(base > 0, base, np.nan)
            label = labels.get(observable, observable)
            panels.append(partial(plot_morphing, edges, curves, label, title=channel))
    caption = "The outermost samples (points) and the morphing (lines), over that at the reference."
    plot = Plot.grid("morphing", caption, panels, min(max(len(panels), 2), 4))
    test = morphing_test(samples, joint)
    return MorphingSection("Morphing", "", [plot, *test.tables()], test=test)


def _coarse(grid: ChannelBinning) -> ChannelBinning:
    places = {
        name: np.unique(np.linspace(0, cells, _DRAWN_BINS + 1).round().astype(int))
        for name, cells in zip(grid.edges, grid.shape, strict=True)
    }
    return replace(grid, edges={name: grid.edges[name][own] for name, own in places.items()})

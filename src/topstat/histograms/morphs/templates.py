"""A morph as a model's templates: its spline, its noise, and the shapes that follow it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from topstat._support.arrays import Floats
from topstat.formats.pyhf.names import morphing_bias_name, morphing_noise_name
from topstat.histograms.histogram import GROUPS
from topstat.histograms.morphs.curved import with_parabolas
from topstat.histograms.morphs.large_moves import with_higher_orders
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.morphs.resampled import components
from topstat.histograms.morphs.tables import distances
from topstat.histograms.morphs.variations import moved
from topstat.model.binned.morphing import Morphing, lift
from topstat.model.binned.specification import Template

# As √χ² on the expected data: how well the spline follows the sample, and a shape at 1σ.
_SAMPLE_TOLERANCE, _SHAPE_TOLERANCE = 0.05, 0.1
# Kept in every bin, so that what a shape's spline misses cannot empty it and stop the fit.
_FEWEST_EVENTS = 0.05
# Accuracy is judged as if the data were at least this share of one simulated sample.
_LEAST_DATA = 0.1
# In errors. The bias of a morph that lacks a sample is then taken for real.
_SIGNIFICANT_BIAS = 3.0
# Leaving a sample out doubles a gap, and the error of interpolation goes at least as its square.
_REMAINING_BIAS = 0.25


@dataclass(frozen=True, eq=False)
class MorphedSample:
    """Arrays run over the points of the morph's box, and over all its channels' bins."""

    morph: Morph

    def spline(self, channel: str) -> tuple[Floats, Morphing]:
        """The yields at the reference, raised where a bin would go negative, and their spline."""
        bins, reference = self._slices[channel], self._yields[-1]
        morphing = replace(self._spline, coefficients=self._spline.coefficients[..., bins])
        moves = self.morph.is_horizontal and reference[bins].any()
        yields = reference[bins] + morphing.shifts_at(self.morph.box.checked)
        return reference[bins] + lift(yields, _FEWEST_EVENTS * self._event * moves), morphing

    def with_shapes(
        self,
        templates: Mapping[str, Template],
        growths: Mapping[str, float],
        curved: Mapping[str, bool],
        *,
        noise: bool,
    ) -> tuple[dict[str, Template], dict[str, str]]:
        """These templates, by channel, with shapes that follow the morph, and its own errors.

        `growths` are the slopes of some shapes' shifts of the first parameter. `curved` says of
        every systematic whether it may go on as a parabola. The formulas that drive some of the
        shapes come second.
        """
        name, bins = next(iter(templates.values())).name, self._yields.shape[1]
        shapes = dict[str, Floats]()
        slopes = {c: self._slopes[-1][:, own] for c, own in self._slices.items()}
        yields = {c: self._yields[:, own] for c, own in self._slices.items()}
        templates, formulas, exact = with_higher_orders(
            self.morph, templates, yields, slopes, self._event
        )
        templates, squares = with_parabolas(self.morph, templates, curved, slopes, self._event)
        for channel, template in templates.items():
            given = np.reshape(list(template.shapes.values()), (-1, len(template.nominal)))
            rows = moved(self.morph, channel, self.morph.box.points, yields[channel], given)
            pairs = rows.reshape(len(rows), -1, 2, given.shape[1])
            for index, each in enumerate(template.shapes):
                whole = shapes.setdefault(each, np.zeros((len(rows), 2, bins)))
                whole[..., self._slices[channel]] = exact.get((channel, each), pairs[:, index])
        away = self.morph.box.points[:, :1] - self.morph.box.reference[0]
        for each in growths.keys() & shapes.keys():
            shapes[each][:, 0] += growths[each] * away * self._slopes[:, 0]
        odd = {morphing_bias_name(name, p): rows for p, rows in self._biases()}
        if noise:
            odd |= {morphing_noise_name(name, i): rows for i, rows in enumerate(self._noise)}
        shapes |= {each: np.stack([rows, 0 * rows], axis=1) for each, rows in odd.items()}
        morphings, found = self._following(shapes), {}
        for channel, template in templates.items():
            own = self._slices[channel]
            present = {n: each[-1, :, own] for n, each in shapes.items() if each[..., own].any()}
            moving = {
                n: replace(
                    m,
                    coefficients=m.coefficients[
                        ..., np.r_[own, bins + own.start : bins + own.stop]
                    ],
                )
                for n, m in morphings.items()
                if n in present
            }
            found[channel] = replace(
                template, shapes=present | dict(template.shapes), shape_morphings=moving
            )
        return found, formulas | squares

    @cached_property
    def _slices(self) -> dict[str, slice]:
        sizes = {channel: nodes.binning.bins for channel, nodes in self.morph.stacked.items()}
        ends = np.cumsum(list(sizes.values())).tolist()
        return {c: slice(end - n, end) for (c, n), end in zip(sizes.items(), ends, strict=True)}

    def _rows(self, count: int) -> Floats:
        return np.concatenate([*self.morph.curves.rows(self.morph.box.points, count).values()], -1)

    @cached_property
    def _yields(self) -> Floats:
        return self._rows(1)[:, 0]

    @cached_property
    def _errors(self) -> Floats:
        """The data's. An all but empty bin is judged as if it expected a tenth of an event."""
        return np.sqrt(self._event * (np.abs(self._yields) + 0.1 * self._event))

    @cached_property
    def _event(self) -> float:
        """What one event of the data is taken to be, in case the histograms are not in events."""
        per_event = np.mean([nodes.per_event.mean() for nodes in self.morph.stacked.values()])
        return float(min(1.0, 1 / (_LEAST_DATA * per_event)))

    @cached_property
    def _spline(self) -> Morphing:
        exact = None if self.morph.is_horizontal else self.morph.polynomial_degree
        return self.morph.box.following(
            self._yields[:, None], self._errors, _SAMPLE_TOLERANCE, exact
        )

    @cached_property
    def _slopes(self) -> Floats:
        """As [point, parameter, bin]."""
        return self._spline.slopes_at(self.morph.box.points)

    @cached_property
    def _noise(self) -> Floats:
        """The changes that stand for the spread which the staterror lacks."""
        stacked = self.morph.stacked.values()
        relative, pooled = (np.hstack([each.pooled[i] for each in stacked]) for i in (0, 1))
        if not self.morph.rate:
            # The total is the reference sample's, which is noisier than that of all the samples.
            total = pooled @ self._yields[-1] / self._yields[-1].sum()
            share = np.mean([nodes.noise_of_sum for nodes in stacked]) / len(self.morph.values)
            pooled = pooled - np.sqrt(max(1 - share, 0)) * total[:, None]
        errors = np.hypot(self._errors, relative * self._yields)[:, None]
        spread, own = self._rows(1 + GROUPS)[:, 1:], pooled * self._yields[:, None]
        found = components(
            spread / errors, own / errors, self._slopes / errors, self.morph.box.points
        )
        return (found * errors).swapaxes(0, 1)

    def _biases(self) -> Iterator[tuple[str, Floats]]:
        """What may remain of each parameter's largest significant bias with one value left out."""
        morph, largest = self.morph, np.zeros(len(self.morph.parameters))
        for value, channels in morph.misses.items():
            point = np.ravel(value)[None].astype(np.float64)
            errors = self._errors[np.linalg.norm(morph.box.points - point, axis=1).argmin()]
            moves = (
                np.hstack([*channels.values()])
                / errors
                @ np.linalg.pinv(self._spline.slopes_at(point)[0] / errors)
            )
            excess = moves[0] ** 2 - (noise := np.sum(moves[1:] ** 2, axis=0))
            real = moves[0] ** 2 > _SIGNIFICANT_BIAS**2 * noise
            largest = np.maximum(largest, np.sqrt(np.where(real, excess, 0)))
        for index, (name, size) in enumerate(zip(morph.parameters, largest, strict=True)):
            rows = _REMAINING_BIAS * size * self._slopes[:, index]
            if distances(rows[:, None], self._errors)[0] > _SAMPLE_TOLERANCE:
                yield name, rows

    def _following(self, shapes: Mapping[str, Floats]) -> dict[str, Morphing]:
        """Splines on one basis, for those shapes that change enough to matter."""
        errors, flat = (
            np.tile(self._errors, 2),
            {n: s.reshape(len(s), -1) for n, s in shapes.items()},
        )
        names = [
            n
            for n, s in flat.items()
            if distances((s - s[-1])[:, None], errors)[0] > _SHAPE_TOLERANCE
        ]
        if not names:
            return {}
        values = np.stack([flat[name] for name in names], axis=1)
        whole = self.morph.box.following(values, errors, _SHAPE_TOLERANCE)
        each = np.split(whole.coefficients, len(names), axis=-1)
        return {n: replace(whole, coefficients=own) for n, own in zip(names, each, strict=True)}

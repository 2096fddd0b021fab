"""Whether a morphing holds: each generated value, fitted with the morphing of the others."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.special import chdtrc

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.ensembles.asimov import asimov_fits
from topstat.ensembles.counts import ExpectedCounts
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.morphing_checks import model_with_morphing_checks, with_morphing_checks
from topstat.ensembles.toys import Point
from topstat.ensembles.verdict import Outcome, VerdictCheck, overall, sigmas_among
from topstat.fitting.responses import Responses
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.histograms.builder import Builder
from topstat.histograms.histogram import GROUPS
from topstat.histograms.morphs.morph import Morph, as_text
from topstat.histograms.same_events import SameEvents, with_same_events
from topstat.histograms.samples import Sample, Samples
from topstat.model.binned.joint_counts import JointCounts
from topstat.model.binned.model import BinnedModel
from topstat.plotting.tables import MISSING, ShownAsTables, Table, with_error

Tested = TypeVar("Tested", Workspace, HistogramModel)

_ERRORS_ALLOWED = 3.0
# A bias below this share of the statistical error is harmless, however significant.
_HARMLESS = 0.1
_REASONS = {
    "fail": "The morphing fails its leave-one-out test.",
    "inconclusive": "The templates are too noisy to test the morphing: smooth, or simulate more.",
}
_BENT = (
    "The middle sample is not where the outer two put it. The morphing bends to follow it, and a "
    "quarter of that bias is in the error, but three samples cannot test the bend: add a fourth."
)
_NO_FIT = "A sample could not be fitted with the morphing of the others: use wider bins."
_TOO_WIDE = (
    "The peak moves through bins that are too wide to show its shape: give the histograms in "
    "narrower bins, and merge those only for the fit."
)
# Of a channel's events, in one bin of an axis along which they move by a good part of that bin.
_FULLEST_BIN = 0.42
_THREE = (
    "With three samples this tests only that the outer two predict the middle one. A change that "
    "vanishes at all three cannot be seen."
)
_TOO_CLOSE = (
    "The samples differ by too little beside their noise to show how the parameter changes them: "
    "generate values that are farther apart, or more events."
)
# Of the information in the morph's slope. Beyond it, intervals are far from Gaussian.
_MOST_NOISE = 0.05
_FEWEST_EVENTS = 20


@dataclass(frozen=True)
class LeftOut:
    """The `bias` of the fit to one value's histograms, beside the fit's statistical `error`.

    `chi2` compares those histograms with the morphing, within their simulation's errors.
    `deviation` is the bias to first order, in units of its error. `which` names the sample and
    the parameter, where there are several. `bends` says that the whole morphing has a term that
    the others alone cannot give, so that a bias here need not be one of the whole.
    """

    value: Any
    bias: Estimate
    error: float
    chi2: float
    bins: int
    errors_allowed: float = _ERRORS_ALLOWED
    deviation: float = math.inf
    which: str = ""
    bends: bool = False

    @property
    def label(self) -> str:
        """The value that was left out."""
        return f"{as_text(self.value)} {self.which}".strip()

    @property
    def allowed(self) -> float:
        """The largest bias that is insignificant, or negligible."""
        return max(self.errors_allowed * self.bias.error, _HARMLESS * self.error)

    @property
    def holds(self) -> bool:
        """Whether the bias is allowed."""
        return abs(self.bias.value) <= self.allowed

    @property
    def outcome(self) -> Outcome:
        """A fit along noisy templates can stray far beyond its error; the deviation cannot."""
        if self.holds:
            return "pass"
        return "fail" if self._is_real and not self.bends else "inconclusive"

    @property
    def reason(self) -> str | None:
        """Why it is no pass."""
        if math.isnan(self.bias.value):
            return _NO_FIT
        bent = self.bends and self._is_real and not self.holds
        return _BENT if bent else _REASONS.get(self.outcome)

    @property
    def _is_real(self) -> bool:
        return abs(self.deviation) > self.errors_allowed


@dataclass(frozen=True, repr=False)
class MorphingTest(ShownAsTables):
    """The result of `leave_one_out`. `holds` is True, False, or None if the test cannot tell.

    Attributes
    ----------
    parameter
        The name of the morph's parameter.
    points
        For each value that was left out, the fit's `bias` and its statistical `error`. Empty if
        there are too few generated values to leave one out.
    noise
        The share of the information in the morph's slope that is only the simulation's statistical
        noise.
    fullest
        The largest share of a channel's events in one bin that the peak moves through.
    """

    parameter: str
    points: list[LeftOut]
    noise: float = 0.0
    fullest: float = 0.0

    @property
    def holds(self) -> bool | None:
        """Whether every point holds; None if there is none, or if noise leaves it open."""
        return {"pass": True, "fail": False}.get(overall(self.checks)) if self.points else None

    @property
    def checks(self) -> list[VerdictCheck]:
        """Each point, as a part of the verdict."""
        found = [
            VerdictCheck(
                f"morphing without {point.label}",
                point.bias,
                -point.allowed,
                point.allowed,
                point.outcome,
                deviation=point.deviation if math.isfinite(point.deviation) else None,
                reason=point.reason,
            )
            for point in self.points
        ]
        limits = [
            ("noise in the morphing's slope", self.noise, _MOST_NOISE, _TOO_CLOSE),
            ("fullest bin of the morphing", self.fullest, _FULLEST_BIN, _TOO_WIDE),
        ]
        return found + [
            VerdictCheck(name, Estimate(share, 0.0), 0.0, most, "inconclusive", reason=reason)
            for name, share, most, reason in limits
            if share > most
        ]

    def recorded_in(self, workspace: Tested) -> Tested:
        """Store this test in a workspace or a model.

        An ensemble of that workspace then counts the test in its verdict. Without it, toys from a
        morphed workspace itself are inconclusive.

        Parameters
        ----------
        workspace
            What `build_workspace` or `build_model` made of the samples that were tested.

        Returns
        -------
        Workspace or HistogramModel
            A copy that holds the test, and keeps it when it is saved.
        """
        if isinstance(workspace, Workspace):
            return with_morphing_checks(workspace, self.checks)
        return model_with_morphing_checks(workspace, self.checks)

    def tables(self) -> list[Table]:
        rows = [
            [
                point.label,
                with_error(point.bias.value, point.bias.error, signed=True),
                f"{point.error:.3g}",
                f"{point.chi2:.0f}/{point.bins}" if point.bins else MISSING,
                f"{chdtrc(point.bins, point.chi2):.2g}" if point.bins else MISSING,
            ]
            for point in self.points
        ]
        reasons = " ".join(dict.fromkeys(filter(None, (check.reason for check in self.checks))))
        note = {
            True: "The morphing holds: every bias is insignificant, or negligible.",
            False: "It does NOT hold: add generated values, narrow its span, or use fewer bins.",
            None: reasons
            if self.points
            else f"The morphing is untested: no generated value can be left out. {reasons}",
        }[self.holds]
        warning = "" if self.holds else note.strip()
        if self.holds and len(self.points) == 1 and self.points[0].bends:
            note, warning = f"{note} {_THREE}", _THREE
        headings = [self.parameter, "bias", "statistical error", "χ²/bins", "p"]
        return [Table("Each value left out of the morphing", headings, rows, note.strip(), warning)]


def leave_one_out(
    samples: Samples, *, same_events: SameEvents | Iterable[SameEvents] | None = None
) -> MorphingTest:
    """Test a morph: leave out each inner generated value, and fit its sample with the others.

    A right interpolation gives that value back. Run this before you trust a `Morph`, since toys
    from the model itself cannot show that it is wrong. The fits have no systematics. A morph in
    several parameters is tested in each, and several morphed samples are tested in turn.

    Parameters
    ----------
    samples
        The samples by name, as for `build_model`, with at least one `Morph`.
    same_events
        What `build_model` is given, if channels are histograms of the same events.

    Returns
    -------
    MorphingTest
        `holds` is the outcome, and each of `points` has a `bias`. `recorded_in(workspace)` stores
        the test, so that ensembles count it in their verdict.

    Examples
    --------
    >>> import numpy as np, topstat
    >>> def peak(mass):
    ...     events = {"m": np.random.default_rng(mass).normal(mass, 10, 20_000)}
    ...     return {"all": topstat.Histogram.fill(events, {"m": np.linspace(120, 220, 51)})}
    >>> morph = topstat.Morph("mass", 170, {mass: peak(mass) for mass in (164, 168, 172, 176)})
    >>> test = topstat.leave_one_out({"top": morph})
    >>> test.holds, [abs(point.bias.value) < 0.3 for point in test.points]
    (True, [True, True])
    >>> test.recorded_in(topstat.build_workspace({"top": morph})).save("mass.json")
    """
    declared = Builder(_bare(samples)).specification(None, []) if same_events else None
    return morphing_test(
        samples, with_same_events(declared, same_events).same_events if declared else ()
    )


def _bare(samples: Samples) -> dict[str, Sample]:
    return {n: replace(Sample.of(sample), statistics=False) for n, sample in samples.items()}


def morphing_test(samples: Samples, joint: Sequence[JointCounts]) -> MorphingTest:
    """`leave_one_out`, with the events that channels share as a model holds them."""
    morphs = morphs_among(samples)
    bare = _bare(samples)
    tests = [(n, v, p) for n, m in morphs.items() for v in m.spare_values for p in m.parameters]
    allowed, points = max(_ERRORS_ALLOWED, sigmas_among(max(len(tests), 1))), []
    for name, value, parameter in tests:
        morph = morphs[name]
        others = morph.without(value)
        fitted = bare | {name: replace(bare[name], histograms=others)}
        source = Builder(fitted).specification(None, [parameter])
        model = HistogramModel(replace(source, same_events=tuple(joint)))
        truth = dict(zip(morph.parameters, np.ravel(value).tolist(), strict=True))
        if any(
            not low <= truth.get(n, low) <= high
            for n, (low, high) in model.configuration.confined.items()
        ):
            continue
        expected, misses = model.expected(model.parameters.values(truth)), morph.misses[value]
        counts = {c: expected[bins].copy() for c, bins in model.channels.items()}
        spread = {c: np.zeros((GROUPS, len(each))) for c, each in counts.items()}
        for channel, rows in misses.items():
            counts[channel] += rows[0]
            spread[channel] += rows[1:] * morph.has_variances
        bias, error, deviation = Estimate(), math.nan, math.nan
        # A fit that fails leaves this value untested, and must not stop a run.
        with suppress(InputError):
            ((fit, _),) = asimov_fits([Point(model, ExpectedCounts(counts, truth, spread))])
            bias, error = fit.median.scaled(1.0, origin=truth[parameter]), fit.error
            deviation = _deviation(model, truth, counts, spread)
        which = [name] * (len(morphs) > 1) + [f"for {parameter}"] * (len(truth) > 1)
        chi2, bins = _chi2(misses, morph, value) if morph.has_variances and not joint else (0.0, 0)
        bends = morph.is_horizontal and len(morph.values) == len(morph.parameters) + 2
        points.append(
            LeftOut(value, bias, error, chi2, bins, allowed, deviation, " ".join(which), bends)
        )
    names = ", ".join(dict.fromkeys(n for m in morphs.values() for n in m.parameters))
    return MorphingTest(
        names, points, _noise_share(morphs.values()), max(m.fullest_bin for m in morphs.values())
    )


def _deviation(
    model: BinnedModel,
    truth: Mapping[str, float],
    counts: Mapping[str, Floats],
    spread: Mapping[str, Floats],
) -> float:
    """The first step of the fit from the truth, over its error: the score test."""
    values = model.parameters.values(truth)
    asimov = model.asimov(values)
    responses = Responses.of_bins(model, asimov, values, model.bins)
    _, moves, _ = responses.of(model.parameters.poi_index)
    seen, noise = (np.hstack([each[name] for name in model.channels]) for each in (counts, spread))
    error = float(np.linalg.norm(noise @ moves))
    return float((seen - asimov[0, : model.bins]) @ moves) / error if error else math.inf


def morphs_among(samples: Samples) -> dict[str, Morph]:
    """By sample. There must be one."""
    given = {name: Sample.of(sample).histograms for name, sample in samples.items()}
    if morphs := {name: each for name, each in given.items() if isinstance(each, Morph)}:
        return morphs
    raise InputError("no sample is a Morph")


def _chi2(misses: Mapping[str, Floats], morph: Morph, value: Any) -> tuple[float, int]:
    """Over the bins in which the sample should have events enough for a χ²."""
    rows, place = np.hstack([*misses.values()]), morph.values.index(value)
    nodes = [morph.stacked[channel] for channel in misses]
    expected = np.hstack([each.values[place] for each in nodes]) - rows[0]
    per_event = np.hstack([np.full(each.binning.bins, each.per_event[place]) for each in nodes])
    variances = np.sum(rows[1:] ** 2, axis=0)
    known = (variances > 0) & (np.abs(expected) * per_event > _FEWEST_EVENTS)
    return float(np.sum(rows[0, known] ** 2 / variances[known])), int(known.sum())


def _noise_share(morphs: Iterable[Morph]) -> float:
    """The largest among the parameters, at the reference."""
    sums = defaultdict[str, Floats](lambda: np.zeros(2))
    for morph in (each for each in morphs if each.has_variances):
        sizes = np.hstack([np.abs(each.values).mean(axis=0) for each in morph.stacked.values()])
        for index, name in enumerate(morph.parameters):
            rows = np.hstack([*morph.slopes(morph.reference, index).values()])
            squares = rows**2 @ (1 / np.where(sizes > 0, sizes, np.inf))
            sums[name] += squares[1:].sum(), squares[0]
    return float(min(max((a / b for a, b in sums.values() if b), default=0.0), 1.0))

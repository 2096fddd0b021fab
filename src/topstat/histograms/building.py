"""Binned models and their workspaces, from histograms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located, unknown_name
from topstat.formats.pyhf.names import group_of, staterror_name
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphs.backgrounds import with_expected_variances
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.morphs.templates import MorphedSample
from topstat.histograms.nuisances import Nuisance, nuisances_of, with_nuisances
from topstat.histograms.own_staterrors import with_own_staterrors
from topstat.histograms.same_events import SameEvents, with_same_events
from topstat.histograms.uncertainty import Uncertainty
from topstat.model.binned.configuration import configure
from topstat.model.binned.nominal import NominalYields
from topstat.model.binned.specification import (
    Channel,
    Declaration,
    Parameter,
    PerBin,
    Specification,
    Template,
)
from topstat.model.binned.uses import uses_of
from topstat.model.formulas.parsing import PI
from topstat.model.parameters import stem

Spectra: TypeAlias = Mapping[str, Any]

STRENGTH_BOUNDS = (0.0, 10.0)
_ROUNDING = 1e-12
# In standard deviations of a bin.
_NO_CHANGE = 1e-4


@dataclass(frozen=True, eq=False)
class Sample:
    """A process: its expected events as a histogram per channel, or a `Morph` of them.

    `normfactors` names the parameters or formulas that multiply it, everywhere or by channel. With
    `statistics`, its variances enter each channel's staterror, or one of its own if a formula
    multiplies it or a factor does not start at 1.
    """

    histograms: Spectra | Morph
    normfactors: str | Sequence[str] | Mapping[str, Sequence[str]] = ()
    _: KW_ONLY
    statistics: bool = True

    @staticmethod
    def of(given: "Sample | Spectra | Morph") -> "Sample":
        """Bare histograms stand for a sample with no free factor."""
        return given if isinstance(given, Sample) else Sample(given)

    def factors_in(self, channel: str) -> Sequence[str]:
        """The normfactors' names in one channel."""
        names = self.normfactors
        if isinstance(names, Mapping):
            return names.get(channel, ())
        return [names] if isinstance(names, str) else names


Samples: TypeAlias = Mapping[str, Sample | Spectra | Morph]


def build_model(
    samples: Samples,
    data: Spectra | None = None,
    uncertainties: Iterable[Uncertainty | Nuisance] = (),
    *,
    poi: str | Iterable[str] | None = None,
    parameters: Mapping[str, Parameter] | None = None,
    formulas: Mapping[str, str] | None = None,
    weighted: bool | None = None,
    same_events: SameEvents | Iterable[SameEvents] | None = None,
) -> HistogramModel:
    """The binned likelihood of these samples, with any formulas, morphs and parameters of interest.

    Its `save` writes it exactly, and its `to_workspace` writes it for stock pyhf.

    Parameters
    ----------
    samples
        By name: a `Sample`, a `Morph`, or a histogram for each channel.
    data
        A histogram for each channel. Without it, the observations are Asimov data at the starts.
    uncertainties
        The systematics, each an `Uncertainty`.
    poi
        One parameter of interest, or several. By default they are the morphs' parameters.
    parameters
        By name, a `Parameter` for each one that only formulas read, or whose defaults change.
    formulas
        By name, arithmetic on parameters and other formulas. A sample lists them as `normfactors`.
    weighted
        Whether the data get the sandwich's errors; by default, if their variances exceed their
        contents.
    same_events
        A `SameEvents`, or several, for channels that are different histograms of the same events.

    Examples
    --------
    >>> import hist, topstat
    >>> from topstat import Parameter, Sample
    >>> def counts(*numbers):
    ...     values = [i for i, n in enumerate(numbers) for _ in range(n)]
    ...     return {"all": hist.Hist.new.Reg(2, 0, 2, name="x").Weight().fill(values)}
    >>> samples = {
    ...     "forward": Sample(counts(100, 0), "forward", statistics=False),
    ...     "backward": Sample(counts(0, 100), "backward", statistics=False),
    ... }
    >>> model = topstat.build_model(
    ...     samples,
    ...     counts(132, 108),
    ...     poi=["asymmetry", "total"],
    ...     parameters={"asymmetry": Parameter(0, (-1, 1)), "total": Parameter(1, (0, 5))},
    ...     formulas={"forward": "total * (1 + asymmetry)", "backward": "total * (1 - asymmetry)"},
    ... )
    >>> result = topstat.fit(model)
    >>> print(f"{result['asymmetry'].value:.2f} ± {result['asymmetry'].error:.2f}")
    0.10 ± 0.06
    """
    pois = [poi] if isinstance(poi, str) else poi
    parts = pois, parameters or {}, formulas or {}
    source = specification_of(samples, data, uncertainties, *parts, weighted=weighted)
    return HistogramModel(with_same_events(source, same_events))


def specification_of(
    samples: Samples,
    data: Spectra | None,
    uncertainties: Iterable[Uncertainty | Nuisance],
    pois: Iterable[str] | None,
    parameters: Mapping[str, Parameter],
    formulas: Mapping[str, str] | None = None,
    *,
    weighted: bool | None = None,
) -> Specification:
    """That of `build_model`."""
    builder = _Builder(samples, uncertainties, weighted)
    names = builder.morphed if pois is None else list(pois)
    return builder.specification(data, names, parameters, formulas or {})


def build_workspace(
    samples: Samples,
    data: Spectra | None = None,
    uncertainties: Iterable[Uncertainty | Nuisance] = (),
    *,
    poi: str | None = None,
    start: float = 1.0,
    bounds: tuple[float, float] | None = None,
    weighted: bool | None = None,
) -> Workspace:
    """The workspace of these samples. Without `data`, its observations are Asimov data.

    The POI is a `Morph`'s parameter, free between the outermost generated values, or else the
    normfactor `poi`, with its `start` and `bounds`. Without those it is any number from zero up.

    `weighted` data get the sandwich's errors, from their variances. By default they are those whose
    variances exceed their contents: smaller ones are usually simulation that stands for counts.
    """
    builder = _Builder(samples, uncertainties, weighted)
    if builder.morphed and poi not in (None, *builder.morphed):
        raise InputError(f"with a morphed sample, the POI is {builder.morphed[0]}, not {poi}")
    parameters = {}
    if poi and not builder.morphed:
        parameters[poi] = Parameter(start, bounds)
    pois = [poi] if poi else builder.morphed[:1]
    return Workspace.of(builder.specification(data, pois, parameters, {}))


def build_workspaces(
    samples: Samples,
    data: Spectra | None = None,
    uncertainties: Iterable[Uncertainty | Nuisance] = (),
) -> dict[float, Workspace]:
    """One workspace, with no POI, for each generated value of the morphed sample.

    Each holds that value's own histograms, and all hold the same observations.
    """
    builder = _Builder(samples, uncertainties)
    if not builder.morphs:
        raise InputError("no sample is a Morph, so there is only one workspace")
    (name, morph), *others = builder.morphs.items()
    if others:
        raise InputError("only one sample can be morphed; add their histograms together")
    workspaces, common = {}, builder.with_data(builder.channels(builder.nominal), data)
    for value, node in morph.nodes.items():
        channels = builder.channels({**builder.nominal, name: node})
        channels = [
            replace(c, templates=own.templates)
            for c, own in zip(common.channels, channels, strict=True)
        ]
        notes = {"hypothesis": dict(zip(morph.parameters, np.ravel(value).tolist(), strict=True))}
        source = with_nuisances(replace(common, channels=channels, notes=notes), builder.nuisances)
        _checked_at_start(source)
        workspaces[value] = Workspace.of(source, "fit")
    return workspaces


class _Builder:
    """Samples whose histograms are matched to each other, and their nuisance parameters."""

    def __init__(
        self,
        samples: Samples,
        uncertainties: Iterable[Uncertainty | Nuisance],
        weighted: bool | None = None,
    ) -> None:
        self._weighted = weighted
        self.samples = {name: Sample.of(sample) for name, sample in samples.items()}
        self.morphs: dict[str, Morph] = {}
        self.nominal: dict[str, dict[str, Histogram]] = {}
        self.first: dict[str, Histogram] = {}
        # A morphing's coefficients keep its own order of bins, so the others follow that.
        for name in sorted(
            self.samples, key=lambda n: not isinstance(self.samples[n].histograms, Morph)
        ):
            with located(f"sample {name!r}"):
                self._add(name, self.samples[name])
        self.nominal = {
            name: {c: replace(h, axes=self.first[c].axes) for c, h in self.nominal[name].items()}
            for name in self.samples
        }
        self.first = {c: self.first[c] for channels in self.nominal.values() for c in channels}
        if not self.first:
            raise InputError("a workspace needs a sample with a histogram")
        self.morphed = list(dict.fromkeys(n for m in self.morphs.values() for n in m.parameters))
        given = list(uncertainties)
        self.nuisances = [each for each in given if isinstance(each, Nuisance)]
        self.nuisances += nuisances_of(
            (u for u in given if isinstance(u, Uncertainty)), self.nominal, self.morphs
        )

    def specification(
        self,
        data: Spectra | None,
        pois: Sequence[str],
        parameters: Mapping[str, Parameter],
        formulas: Mapping[str, str],
    ) -> Specification:
        """The whole model, with its morphs and systematics."""
        for name, own in parameters.items():
            if not isinstance(own, Parameter):
                raise InputError(f"give {name!r} as topstat.Parameter(start, bounds), not {own!r}")
            if name in formulas:
                raise InputError(f"{name!r} is both a parameter and a formula; rename one")
        morphed = {name: MorphedSample(morph) for name, morph in self.morphs.items()}
        degrees = [None if m.is_horizontal else m.polynomial_degree for m in self.morphs.values()]
        source = replace(
            self.with_data(self.channels(self.nominal, morphed), data),
            parameters={name: Declaration(**vars(own)) for name, own in parameters.items()},
            formulas=formulas,
            notes={"morphing_degree": max(filter(None, degrees), default=None)} if degrees else {},
        )
        source = with_nuisances(source, self.nuisances)
        for name, sample in morphed.items():
            source = _with_moving_shapes(source, name, sample, self.samples[name].statistics)
        source = with_own_staterrors(source, self.nominal)
        _check_names(source, pois)
        return _checked_at_start(replace(source, pois=tuple(pois)))

    def channels(
        self,
        contents: Mapping[str, Mapping[str, Histogram]],
        morphs: Mapping[str, MorphedSample] | None = None,
    ) -> list[Channel]:
        """With these contents of the samples, and their sum as the observations."""
        channels = []
        for channel, first in self.first.items():
            present = {name: each[channel] for name, each in contents.items() if channel in each}
            templates = [
                self._template(n, channel, h, (morphs or {}).get(n)) for n, h in present.items()
            ]
            totals = np.sum([each.nominal for each in templates], axis=0)
            channels.append(
                Channel(channel, templates, np.maximum(totals, 0), binning=first.binning)
            )
        return channels

    def with_data(self, channels: list[Channel], data: Spectra | None) -> Specification:
        if data is None:
            return Specification(channels, asimov="Asimov data")
        seen = {name: self._observed(data, name) for name in self.first}
        squares = self._squares(seen)
        return Specification(
            [
                replace(c, observed=seen[c.name].values, squared_weights=squares.get(c.name))
                for c in channels
            ]
        )

    def _squares(self, data: Mapping[str, Histogram]) -> dict[str, Floats]:
        known = {c: each.variances for c, each in data.items() if each.variances is not None}
        larger = any(each.sum() > data[c].total * (1 + 1e-6) for c, each in known.items())
        return known if self._weighted or (self._weighted is None and larger) else {}

    def _add(self, name: str, sample: Sample) -> None:
        given = sample.histograms
        if isinstance(given, Morph):
            if self.morphs:
                given = given.matched(self._matched(given.nominal))
            self.morphs[name], given = given, given.nominal
        if not isinstance(given, Mapping):
            raise InputError('give its histograms by channel, as in {"channel": histogram}')
        self.nominal[name] = self._matched(given)

    def _matched(self, spectra: Spectra) -> dict[str, Histogram]:
        found = {channel: Histogram.of(each) for channel, each in spectra.items()}
        for channel, histogram in found.items():
            with located(f"channel {channel!r}"):
                first = self.first.setdefault(channel, histogram)
                found[channel] = histogram.matched(first)
                self.first[channel] = replace(first, axes=found[channel].axes)
        return found

    def _template(
        self, name: str, channel: str, histogram: Histogram, morph: MorphedSample | None
    ) -> Template:
        sample, per_bin = self.samples[name], {}
        nominal, morphing = morph.spline(channel) if morph else (histogram.values, None)
        if sample.statistics:
            if histogram.variances is None or (morph and not morph.morph.has_variances):
                raise InputError(
                    f"sample {name!r} has no variances in {channel!r}, and may be weighted; "
                    "store them (Sumw2), declare it unweighted, or turn its statistics off"
                )
            if morph:
                errors = morph.morph.stacked[channel].pooled[0] * np.abs(nominal)
            else:
                moves = any(each.is_horizontal for each in self.morphs.values())
                own = with_expected_variances(histogram) if moves else histogram
                errors = np.sqrt(np.asarray(own.variances))
            per_bin[staterror_name(channel)] = PerBin("staterror", errors)
        return Template(
            name, nominal, sample.factors_in(channel), per_bin=per_bin, morphing=morphing
        )

    def _observed(self, data: Spectra, channel: str) -> Histogram:
        with located(f"the data in {channel!r}"):
            if data.keys() != self.first.keys():
                raise InputError(f"give a histogram for each of {', '.join(self.first)}, only")
            seen = Histogram.of(data[channel]).matched(self.first[channel])
            if seen.values.min() < 0:
                raise InputError(f"bin {seen.values.argmin()} has a negative observed count")
            return seen


def _with_moving_shapes(
    source: Specification, name: str, sample: MorphedSample, statistics: bool
) -> Specification:
    """With a morphed sample's shapes following it, and the nuisance parameters of its errors."""
    own = {c.name: t for c in source.channels for t in c.templates if t.name == name}
    moved, formulas = sample.with_shapes(own, noise=statistics)
    channels = [
        replace(c, templates=[moved[c.name] if t.name == name else t for t in c.templates])
        for c in source.channels
    ]
    added = {n: source.declared(n) for t in moved.values() for n in t.shapes if group_of(n)}
    groups = {n: replace(each, group=each.group or group_of(n)) for n, each in added.items()}
    parameters, formulas = {**source.parameters, **groups}, {**source.formulas, **formulas}
    return replace(source, channels=channels, parameters=parameters, formulas=formulas)


def _check_names(source: Specification, pois: Sequence[str]) -> None:
    """A misspelt name would otherwise become one more free factor, or change nothing."""
    uses = uses_of(source)
    for name in pois:
        if name in source.formulas:
            raise InputError(
                f"{name} is a formula; make it a parameter, and derive another from it"
            )
    for name in (*pois, *source.parameters):
        if name not in uses and stem(name) not in uses:
            raise unknown_name("normfactor" if name in pois else "parameter", name, sorted(uses))
    if source.formulas and PI in {*uses, *source.parameters, *source.formulas}:
        raise InputError(f"formulas read {PI} as 3.14159; give {PI!r} another name")
    used = source.parsed.needed_by(
        {name for each in source.templates() for name in (*each.factors, *each.shapes)}
    )
    for name in source.formulas:
        if name not in used:
            raise InputError(
                f"no sample uses the formula {name!r}; list it in a sample's normfactors"
            )
    for name, use in uses.items():
        shifts = (
            t.morphing.shifts_along(name) / np.sqrt(np.maximum(t.nominal, 1))
            for t in source.templates()
            if t.morphing and name in t.morphing.parameters
        )
        if use.bases and not max(np.abs(each).max() for each in shifts) > _NO_CHANGE:
            raise InputError(f"the expected events do not depend on {name}; check the inputs")


def _checked_at_start(source: Specification) -> Specification:
    """Refuse negative yields at the starts. Without real data, those yields become the data."""
    at_start, counts = NominalYields(source, configure(source)), []
    for channel in source.ordered:
        totals = np.sum([at_start.of(each)[0] for each in channel.templates], axis=0)
        if not np.isfinite(totals).all():
            raise InputError("a formula is undefined at the parameters' starts; change those")
        # A fit would move its parameters far, only to lift such a bin to zero.
        if totals.min() < -_ROUNDING * np.abs(totals).max():
            cause = "through negative weights; merge it with a neighbour"
            if source.formulas or all(each.nominal.min() >= 0 for each in channel.templates):
                cause = "at the parameters' starts; change those"
            raise InputError(
                f"bin {totals.argmin()} of channel {channel.name!r} expects {totals.min():.3g} "
                f"events from all samples together, {cause}"
            )
        counts.append(np.maximum(totals, 0))
    if not source.asimov:
        return source
    return replace(source.with_observations(np.concatenate(counts)), asimov=source.asimov)

"""A pyhf workspace, from histograms."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located, unknown_name
from topstat.events.table import Events
from topstat.formats.pyhf.provenance import described
from topstat.formats.pyhf.workspace import Workspace
from topstat.histograms.changes import Nominal, expected_by_channel, in_data_errors
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphing import Morph
from topstat.histograms.nuisances import Nuisance, nuisances_of
from topstat.histograms.uncertainty import Uncertainty
from topstat.model.binned.binning import Binning, PhysicalParameter
from topstat.model.binned.model import BinnedModel
from topstat.unbinned.export import channels
from topstat.unbinned.export.channels import Spec
from topstat.unbinned.export.morphing import stretch, stretched

Spectra: TypeAlias = Mapping[str, Any]

STRENGTH_BOUNDS = (0.0, 10.0)
_START_TO_BOUND = 100
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Sample:
    """A process: its expected events as a histogram per channel, or a `Morph` of them.

    `normfactors` names the free factors that multiply it, everywhere or by channel. With
    `statistics`, its variances enter each channel's staterror.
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
    if builder.morph is None:
        if poi is None:
            return builder.workspace(builder.nominal, data)
        low, high = map(float, (0, _START_TO_BOUND * start) if bounds is None else bounds)
        setting = channels.setting(poi, float(start), low, high)
        # pyhf's default bounds must hold the start. Left unstated, they give way in topstat.
        if bounds is None and start <= STRENGTH_BOUNDS[1]:
            del setting["bounds"]
        return builder.workspace(builder.nominal, data, poi, setting)
    name, morph = builder.morph
    if poi not in (None, morph.parameter):
        raise InputError(f"with a morphed sample, the POI is {morph.parameter}, not {poi}")
    physical = _physical(morph, builder.nominal)
    alpha, centre, shapes = physical.parameter, morph.at(morph.reference), {}
    for channel, histogram in centre.items():
        contents, odd, even = morph.coefficients(channel, physical.unit)
        centre[channel] = replace(histogram, values=contents)
        shapes[name, channel] = [channels.histosys(alpha, contents, odd, even)]
    ends = morph.values[0], morph.values[-1]
    setting = channels.setting(alpha, 0, *((np.array(ends) - morph.reference) / physical.unit))
    notes = {
        "valid_range": {morph.parameter: list(ends)},
        "morphing_degree": morph.degree,
        "morphing_test": [],
    }
    contents_by_sample = {**builder.nominal, name: centre}
    return builder.workspace(contents_by_sample, data, alpha, setting, shapes, physical, notes)


def build_workspaces(
    samples: Samples,
    data: Spectra | None = None,
    uncertainties: Iterable[Uncertainty | Nuisance] = (),
) -> dict[float, Workspace]:
    """One workspace, with no POI, for each generated value of the morphed sample.

    Each holds that value's own histograms, and all hold the same observations.
    """
    builder = _Builder(samples, uncertainties)
    if builder.morph is None:
        raise InputError("no sample is a Morph, so there is only one workspace")
    name, morph = builder.morph
    return {
        value: builder.workspace(
            {**builder.nominal, name: node},
            data or builder.asimov(),
            notes={"hypothesis": {morph.parameter: value}},
            asimov=not data,
        )
        for value, node in morph.nodes.items()
    }


def with_nuisances(
    spec: Spec, nuisances: Sequence[Nuisance], process: Callable[[str], str] = str
) -> Spec:
    """A workspace's JSON with more modifiers. `process` says whose effects a sample takes."""
    taken = {m["name"] for c in spec["channels"] for s in c["samples"] for m in s["modifiers"]}
    for name in sorted(taken & {each.name for each in nuisances}):
        raise InputError(f"the model already has a parameter {name!r}; rename the systematic")

    def varied(sample: Spec, channel: str) -> Spec:
        key, contents = (process(sample["name"]), channel), np.array(sample["data"])
        effects = ((each.name, each.effects[key]) for each in nuisances if key in each.effects)
        added = [m for name, effect in effects for m in effect.modifiers(name, contents)]
        return sample | {"modifiers": [*sample["modifiers"], *added]}

    changed = [
        c | {"samples": [varied(s, c["name"]) for s in c["samples"]]} for c in spec["channels"]
    ]
    return spec | {"channels": changed}


def with_observations(workspace: Workspace, model: BinnedModel, data: Events) -> Workspace:
    """A workspace that was built with Asimov data, with real events in the bins of its `model`."""
    assert workspace.binning
    dataset = model.observed(data)
    rows, channels = model.weighted_rows(dataset), model.channels
    observations = [{"name": c, "data": dataset[0, bins].tolist()} for c, bins in channels.items()]
    squares = rows and {name: rows.squares[bins] for name, bins in channels.items()}
    measurements = [workspace.spec["measurements"][0] | {"name": "fit"}]
    provenance = {**workspace.binning.provenance, **described(observations, None, squares or None)}
    spec = workspace.spec | {"observations": observations, "measurements": measurements}
    return Workspace(spec, replace(workspace.binning, provenance=provenance))


class _Builder:
    """What the forms of a workspace share."""

    def __init__(
        self,
        samples: Samples,
        uncertainties: Iterable[Uncertainty | Nuisance],
        weighted: bool | None = None,
    ) -> None:
        self._weighted = weighted
        self.samples = {name: Sample.of(sample) for name, sample in samples.items()}
        self.nominal: dict[str, dict[str, Histogram]] = {}
        self.morph: tuple[str, Morph] | None = None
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
        given = list(uncertainties)
        self.nuisances = [each for each in given if isinstance(each, Nuisance)]
        self.nuisances += nuisances_of(
            (u for u in given if isinstance(u, Uncertainty)), self.nominal
        )

    def asimov(self) -> dict[str, Histogram]:
        expected = expected_by_channel(self.nominal)
        return {c: Histogram(h.binning, expected[c], axes=h.axes) for c, h in self.first.items()}

    def workspace(
        self,
        contents: Nominal,
        data: Spectra | None,
        poi: str = "",
        setting: Spec | None = None,
        shapes: Mapping[tuple[str, str], list[Spec]] | None = None,
        physical: PhysicalParameter | None = None,
        notes: Mapping[str, Any] | None = None,
        asimov: bool = False,
    ) -> Workspace:
        specs = [self._channel(name, contents, shapes or {}) for name in self.first]
        used = {m["name"] for c in specs for s in c["samples"] for m in s["modifiers"]}
        if poi and poi not in used:
            raise unknown_name("normfactor", poi, sorted(used))
        if data is None:
            start = setting["inits"][0] if setting and not physical else 1.0
            observations = [{"name": c["name"], "data": _expected(c, poi, start)} for c in specs]
        else:
            data = {c: self._observed(data, c) for c in self.first}
            observations = [{"name": c, "data": h.values.tolist()} for c, h in data.items()]
        config = {"poi": poi, "parameters": [setting] if setting else []}
        spec = {
            "version": "1.0.0",
            "channels": specs,
            "observations": observations,
            "measurements": [{"name": "asimov" if data is None else "fit", "config": config}],
        }
        kind = "Asimov data" if asimov or data is None else None
        provenance = {**described(observations, kind, self._squares(data or {})), **(notes or {})}
        binning = Binning({name: h.binning for name, h in self.first.items()}, physical, provenance)
        return Workspace(with_nuisances(spec, self.nuisances), binning)

    def _squares(self, data: Mapping[str, Histogram]) -> dict[str, Floats]:
        known = {c: each.variances for c, each in data.items() if each.variances is not None}
        larger = any(each.sum() > data[c].total * (1 + 1e-6) for c, each in known.items())
        return known if self._weighted or (self._weighted is None and larger) else {}

    def _add(self, name: str, sample: Sample) -> None:
        given = sample.histograms
        if isinstance(given, Morph):
            if self.morph:
                raise InputError("only one sample can be morphed; add their histograms together")
            self.morph, given = (name, given), given.nominal
        if not isinstance(given, Mapping):
            raise InputError('give its histograms by channel, as in {"channel": histogram}')
        self.nominal[name] = {channel: Histogram.of(each) for channel, each in given.items()}
        for channel, histogram in self.nominal[name].items():
            with located(f"channel {channel!r}"):
                first = self.first.setdefault(channel, histogram)
                self.nominal[name][channel] = matched = histogram.matched(first)
                self.first[channel] = replace(first, axes=matched.axes)

    def _channel(
        self, channel: str, contents: Nominal, shapes: Mapping[tuple[str, str], list[Spec]]
    ) -> Spec:
        specs = []
        for name, sample in self.samples.items():
            if (histogram := contents[name].get(channel)) is None:
                continue
            modifiers = [channels.normfactor(factor) for factor in sample.factors_in(channel)]
            modifiers += shapes.get((name, channel), [])
            if sample.statistics:
                if histogram.variances is None:
                    raise InputError(
                        f"sample {name!r} has no variances in {channel!r}, and may be weighted; "
                        "store them (Sumw2), declare it unweighted, or turn its statistics off"
                    )
                errors = np.sqrt(histogram.variances).tolist()
                label = channels.staterror_name(channel)
                modifiers.append({"name": label, "type": "staterror", "data": errors})
            specs.append(channels.sample(name, histogram.values, *modifiers))
        # A fit would move its parameters far, only to lift such a bin to zero.
        totals = np.sum([each["data"] for each in specs], axis=0)
        if totals.min() < -_ROUNDING * np.abs(totals).max():
            raise InputError(
                f"bin {totals.argmin()} of channel {channel!r} expects {totals.min():.3g} events "
                "from all samples together, through negative weights; merge it with a neighbour"
            )
        return {"name": channel, "samples": specs}

    def _observed(self, data: Spectra, channel: str) -> Histogram:
        with located(f"the data in {channel!r}"):
            if data.keys() != self.first.keys():
                raise InputError(f"give a histogram for each of {', '.join(self.first)}, only")
            return Histogram.of(data[channel]).matched(self.first[channel])


def _expected(channel: Spec, poi: str, strength: float) -> list[float]:
    parts = (
        np.multiply(s["data"], strength if any(m["name"] == poi for m in s["modifiers"]) else 1)
        for s in channel["samples"]
    )
    return np.maximum(sum(parts), 0).tolist()


def _physical(morph: Morph, nominal: Nominal) -> PhysicalParameter:
    """The stretched parameter, whose unit is far beyond both its error and its range."""
    low, high = morph.values[0], morph.values[-1]
    below, above, expected = morph.at(low), morph.at(high), expected_by_channel(nominal)
    changes = [in_data_errors(above[c].values - below[c].values, expected[c]) for c in below]
    distance = float(np.linalg.norm(np.hstack(changes)))
    if not distance > 1e-3:
        raise InputError(
            f"the expected events do not depend on {morph.parameter}; check the inputs"
        )
    reach = max(high - morph.reference, morph.reference - low)
    return stretched(morph.parameter, morph.reference, stretch((high - low) / distance, reach))

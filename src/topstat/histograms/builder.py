"""Matching samples, data and systematics to each other, and joining them in one likelihood."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.formats.pyhf.names import group_of, staterror_name
from topstat.histograms.changes import Varied
from topstat.histograms.checks import check_names, checked_at_start
from topstat.histograms.free import check_free, with_free
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphs.backgrounds import with_expected_variances
from topstat.histograms.morphs.curved import with_same_parabolas
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.morphs.templates import MorphedSample
from topstat.histograms.nuisances import Nuisance, free_among, nuisances_of, with_nuisances
from topstat.histograms.own_staterrors import with_own_staterrors
from topstat.histograms.samples import Sample, Samples, Spectra
from topstat.histograms.terms.base import Additions, Terms
from topstat.histograms.terms.templates import InChannel, with_additions, with_terms
from topstat.histograms.uncertainty import Uncertainty
from topstat.model.binned.specification import (
    Channel,
    Declaration,
    Parameter,
    PerBin,
    Specification,
    Template,
)

# Of all that a model expects: more than any data would let a sample add.
_MOST_EXCESS = 10


class Builder:
    """Samples whose histograms are matched to each other, and their nuisance parameters."""

    def __init__(
        self,
        samples: Samples,
        uncertainties: Iterable[Uncertainty | Nuisance] = (),
        weighted: bool | None = None,
        terms: Mapping[str, Terms] | None = None,
    ) -> None:
        """`terms` are for samples that are given otherwise, as a morph is."""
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
        self._morphed_samples = {name: MorphedSample(each) for name, each in self.morphs.items()}
        self.terms = {
            name: each.histograms
            for name, each in self.samples.items()
            if isinstance(each.histograms, Terms)
        } | dict(terms or {})
        self._additions = {name: self._additions_of(name) for name in self.terms}
        given = list(uncertainties)
        self.nuisances = [each for each in given if isinstance(each, Nuisance)]
        self.nuisances += nuisances_of(
            (self._comparable(u) for u in given if isinstance(u, Uncertainty)),
            self.nominal,
            self._morphed_samples,
        )

    @property
    def pois(self) -> list[str]:
        """The parameters that its morphs and its terms bring."""
        added = (name for each in self._additions.values() for name in each.pois)
        return list(dict.fromkeys([*self.morphed, *added]))

    def specification(
        self,
        data: Spectra | None,
        pois: Sequence[str],
        parameters: Mapping[str, Parameter] | None = None,
        formulas: Mapping[str, str] | None = None,
    ) -> Specification:
        """The whole model, with its morphs and systematics."""
        parameters, formulas = parameters or {}, formulas or {}
        for name, own in parameters.items():
            if not isinstance(own, Parameter):
                raise InputError(f"give {name!r} as topstat.Parameter(start, bounds), not {own!r}")
            if name in formulas and own.error is None and own.bounds is None and not own.fixed:
                raise InputError(
                    f"{name!r} is both a parameter and a formula; rename one, or give the formula "
                    "a measured value and its error"
                )
        morphed = self._morphed_samples
        degrees = [None if m.is_horizontal else m.polynomial_degree for m in self.morphs.values()]
        source = replace(
            self.with_data(self.channels(self.nominal, morphed), data),
            parameters={name: Declaration(**vars(own)) for name, own in parameters.items()},
            formulas=formulas,
            notes={"morphing_degree": max(filter(None, degrees), default=None)} if degrees else {},
        )
        source = with_nuisances(source, self.nuisances)
        for name, sample in morphed.items():
            source = _with_moving_shapes(
                source, name, sample, self.nuisances, self.samples[name].statistics
            )
        source = with_free(self._with_terms(source, pois), free_among(self.nuisances))
        check_names(source, pois)
        source = checked_at_start(replace(source, pois=tuple(pois)))
        check_free(source, free_among(self.nuisances))
        return source

    def _additions_of(self, name: str) -> Additions:
        events = sum(abs(h.total) for own in self.nominal.values() for h in own.values())
        # A factor on the sample could make up for any change of its size.
        most = math.inf if self.samples[name].normfactors else _MOST_EXCESS * (events + 10)
        with located(f"sample {name!r}"):
            return self.terms[name].additions(name, most)

    def _with_terms(self, source: Specification, pois: Sequence[str]) -> Specification:
        """With the samples' own staterrors too, which depend on how far their terms move them."""
        for name, own in self.terms.items() if pois else ():
            with located(f"sample {name!r}"):
                own.check_measurable()
        terms = {
            (name, channel): InChannel(own, own[channel].matched(self.first[channel]))
            for name, own in self.terms.items()
            for channel in self.nominal[name]
        }
        source = with_own_staterrors(source, self.nominal, {k: t.reach for k, t in terms.items()})
        factors = {name: each.factors for name, each in self._additions.items()}
        source = with_terms(source, terms, factors, self.nuisances)
        return with_additions(source, self._additions.values(), pois)

    def _comparable(self, uncertainty: Uncertainty) -> Uncertainty:
        def changed(varied: Varied | None) -> Varied | None:
            return varied and {
                name: self.terms[name].comparable(each)
                if isinstance(each, Terms) and name in self.terms
                else each
                for name, each in varied.items()
            }

        with located(f"uncertainty {uncertainty.name!r}"):
            sides: dict[str, Any] = {
                key: changed(getattr(uncertainty, key)) for key in ("up", "down", "reference")
            }
            sides["members"] = [changed(each) for each in uncertainty.members]
        return replace(uncertainty, **sides)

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
    source: Specification,
    name: str,
    sample: MorphedSample,
    nuisances: Sequence[Nuisance],
    statistics: bool,
) -> Specification:
    """With a morphed sample's shapes following it, and the nuisance parameters of its errors."""
    own = {c.name: t for c in source.channels for t in c.templates if t.name == name}
    growths = {each.name: each.growth for each in nuisances if each.growth}
    # A free one is a parabola already.
    curved = {each.name: each.smooth and not each.free for each in nuisances}
    moved, formulas = sample.with_shapes(own, growths, curved, noise=statistics)

    def changed(template: Template, channel: str) -> Template:
        return moved[channel] if template.name == name else with_same_parabolas(template, formulas)

    channels = [
        replace(c, templates=[changed(t, c.name) for t in c.templates]) for c in source.channels
    ]
    added = {n: source.declared(n) for t in moved.values() for n in t.shapes if group_of(n)}
    groups = {n: replace(each, group=each.group or group_of(n)) for n, each in added.items()}
    parameters, formulas = {**source.parameters, **groups}, {**source.formulas, **formulas}
    return replace(source, channels=channels, parameters=parameters, formulas=formulas)

"""An analysis's parameters and formulas as a binned model takes them, and the truths it tests."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from topstat._support.errors import InputError, located
from topstat.analysis.config.parameters import TILT
from topstat.analysis.config.schema import Analysis
from topstat.formats.pyhf.names import FREE
from topstat.histograms.builder import Builder
from topstat.histograms.free import in_own_unit
from topstat.histograms.samples import Spectra
from topstat.inference.fit import fit
from topstat.model.base import Likelihood
from topstat.model.binned.specification import Parameter, Specification
from topstat.model.binned.truth_bins import TruthBins
from topstat.model.formulas.parsing import Formulas

# A default truth is so many errors from the reference, or at most this share of the way to a bound.
_ERRORS, _TO_BOUND = 2.0, 0.5


def specification_of(
    analysis: Analysis, builder: Builder, observed: Spectra | None, *, fitted: bool = True
) -> Specification:
    """One that is not `fitted` has no parameter of interest, and may lack some of the samples."""
    return in_own_units(analysis, _specification(analysis, builder, observed, fitted))


def in_own_units(analysis: Analysis, source: Specification) -> Specification:
    """The parameters that are given by variations, once those are free."""
    for name, spec in analysis.varied_parameters.items():
        if name in source.notes.get(FREE, ()):
            reference, up, _ = spec.values
            source = in_own_unit(source, name, reference, up - reference, spec.limits)
    return source


def _specification(
    analysis: Analysis, builder: Builder, observed: Spectra | None, fitted: bool
) -> Specification:
    own, formulas = analysis.parameter, analysis.formulas | analysis.derived
    parameters = {own.name: Parameter(own.reference, own.bounds)} if analysis.scales_signal else {}
    for name, spec in analysis.parameters.items():
        if spec.reference is not None and not spec.up:
            parameters[name] = Parameter(spec.reference, spec.bounds)
    if fitted:
        pois = dict.fromkeys([*analysis.quoted, *analysis.unfolded_names])
        return builder.specification(observed, [*pois], parameters, formulas)
    used = {
        n
        for s, each in builder.samples.items()
        for c in builder.nominal[s]
        for n in each.factors_in(c)
    }
    parsed = Formulas(formulas)
    formulas = {name: formulas[name] for name in parsed.needed_by(used & formulas.keys())}
    used = used.union(builder.pois, *(parsed.inputs[name] for name in formulas))
    parameters = {name: each for name, each in parameters.items() if name in used}
    return builder.specification(observed, [], parameters, formulas)


def true_points(
    analysis: Analysis, model: Likelihood, generated: Sequence[float]
) -> list[dict[str, float]]:
    """The truths to test. In each, one parameter is away from its reference, or none is."""
    first, further = analysis.parameter.name, analysis.parameters
    found = [{}] if analysis.unfolding else [{first: x} for x in analysis.points_among(generated)]
    wanted = {n: s.points for n, s in further.items() if s.reference is not None}
    if analysis.ensemble.points and first in wanted:
        wanted[first] = wanted[first] or analysis.ensemble.points
    usual = {} if all(wanted.values()) else _around_references(model, [*wanted])
    for name, values in wanted.items():
        others = ({name: x} for x in values or usual[name] if x != further[name].reference)
        found += [each for each in others if each not in found]
    for at in found:
        with located(
            f"parameters.{next(iter(at))}.points" if at.keys() & further else "ensemble.points"
        ):
            model.parameters.values(at)
    return found


def _around_references(model: Likelihood, names: Sequence[str]) -> dict[str, list[float]]:
    parameters, found = model.parameters.widened, {}
    expected = fit(model, model.asimov(parameters.start))
    if not expected.valid:
        raise InputError(
            f"even the expected data cannot be fitted: {expected.reason}; use more bins, or fewer "
            "parameters"
        )
    for name in names:
        i = parameters.index(name)
        steps = _ERRORS * (np.array(expected.intervals[name]) - parameters.start[i])
        rooms = _TO_BOUND * (
            np.array([parameters.lower[i], parameters.upper[i]]) - parameters.start[i]
        )
        found[name] = [parameters.start[i] + float(f"{x:.2g}") for x in steps.clip(*rooms)]
    return {name: [float(f"{x:.10g}") for x in values] for name, values in found.items()}


def tilted_strengths(truth: TruthBins) -> Iterator[Mapping[str, float]]:
    """Truths that rise or fall along each variable, where no events can be reweighted."""
    along = [((e[1:] + e[:-1]) / 2 - e[0]) / np.ptp(e) for e in truth.binning.edges.values()]
    for shares in np.meshgrid(*along, indexing="ij"):
        for sign in (1, -1):
            values = 1 + sign * TILT * (2 * shares.ravel() - 1)
            yield dict(zip(truth.strengths, values.tolist(), strict=True))

"""Binned models and their workspaces, from histograms."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from topstat._support.errors import InputError
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.histograms.builder import Builder
from topstat.histograms.checks import checked_at_start
from topstat.histograms.free import with_free
from topstat.histograms.nuisances import Nuisance, free_among, with_nuisances
from topstat.histograms.same_events import SameEvents, with_same_events
from topstat.histograms.samples import Samples, Spectra
from topstat.histograms.uncertainty import Uncertainty
from topstat.histograms.variation_noise import with_variation_noise
from topstat.model.binned.specification import (
    Parameter,
)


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
        By name: a `Sample`, a `Morph`, `Hypotheses`, a `Response`, or a histogram for each channel.
    data
        A histogram for each channel. Without it, the observations are Asimov data: the
        expectation at the starting values.
    uncertainties
        The systematics, each an `Uncertainty`.
    poi
        One parameter of interest, or several. By default they are the parameters of any `Morph`,
        `Hypotheses` or `Response`.
    parameters
        By name, a `Parameter` for each one that only formulas read, or whose defaults change.
    formulas
        By name, arithmetic on parameters and other formulas. A sample lists them as `normfactors`.
    weighted
        Whether the data are sums of weights, whose errors come from their variances (the sandwich
        covariance). By default they are if their variances exceed their contents.
    same_events
        A `SameEvents`, or several, for channels that are different histograms of the same events.

    Returns
    -------
    HistogramModel
        The likelihood, which holds its observations: ready for `fit` or `ensemble`.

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
    builder = Builder(samples, uncertainties, weighted)
    pois = builder.pois if poi is None else [poi] if isinstance(poi, str) else list(poi)
    source = builder.specification(data, pois, parameters, formulas)
    source, _ = with_variation_noise(with_same_events(source, same_events), builder.nuisances)
    return HistogramModel(source)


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
    """Build a pyhf workspace from histograms, for a fit with one parameter of interest.

    That is a `Morph`'s parameter, free between the outermost generated values, or else a
    normalisation factor. For formulas or several parameters of interest, use `build_model`.

    Parameters
    ----------
    samples
        By name: a `Sample`, a `Morph`, or a histogram for each channel.
    data
        A histogram for each channel. Without it, the observations are Asimov data: the expectation
        at the starting values.
    uncertainties
        The systematics, each an `Uncertainty`.
    poi
        The name of the normalisation factor to measure, one of the samples' `normfactors`. A
        `Morph` needs none.
    start
        That factor's starting value.
    bounds
        Its lowest and highest value; by default, any number from zero up.
    weighted
        Whether the data are sums of weights, whose errors come from their variances (the sandwich
        covariance). By default they are if their variances exceed their contents: smaller ones are
        usually simulation that stands for counts.

    Returns
    -------
    Workspace
        `save` writes it for pyhf, and `model()` is its likelihood.

    Examples
    --------
    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> workspace = topstat.build_workspace(samples, count(200), poi="mu")
    >>> print(workspace.channels, f"{topstat.fit(workspace.model())['mu'].value:.2f}")
    {'all': 1} 2.00
    """
    builder = Builder(samples, uncertainties, weighted)
    if builder.morphed and poi not in (None, *builder.morphed):
        raise InputError(f"with a morphed sample, the POI is {builder.morphed[0]}, not {poi}")
    parameters = {}
    if poi and not builder.morphed:
        parameters[poi] = Parameter(start, bounds)
    pois = [poi] if poi else builder.morphed[:1]
    source = builder.specification(data, pois, parameters)
    return Workspace.of(with_variation_noise(source, builder.nuisances)[0])


def build_workspaces(
    samples: Samples,
    data: Spectra | None = None,
    uncertainties: Iterable[Uncertainty | Nuisance] = (),
) -> dict[float, Workspace]:
    """Build one workspace for each generated value of a morphed sample, with no interpolation.

    Each holds that value's own histograms, and all hold the same observations. So their minima of
    −2 ln L form a likelihood scan, which can check the morphing.

    Parameters
    ----------
    samples
        By name, as for `build_workspace`. Exactly one must be a `Morph`.
    data
        A histogram for each channel. Without it, the observations are Asimov data at the reference.
    uncertainties
        The systematics, each an `Uncertainty`.

    Returns
    -------
    dict
        By generated value, a `Workspace` with no parameter of interest.

    Examples
    --------
    >>> import numpy as np, topstat
    >>> def peak(mass):
    ...     events = {"m": np.random.default_rng(mass).normal(mass, 10, 20_000)}
    ...     return {"all": topstat.Histogram.fill(events, {"m": np.linspace(120, 220, 51)})}
    >>> morph = topstat.Morph("mass", 170, {mass: peak(mass) for mass in (168, 170, 172)})
    >>> morph = morph.rebinned({"all": {"m": [120, 160, 170, 180, 220]}})
    >>> workspaces = topstat.build_workspaces({"top": morph}, data=morph.at(171.8))
    >>> min(workspaces, key=lambda mass: topstat.fit(workspaces[mass].model()).twice_nll)
    172
    """
    builder = Builder(samples, uncertainties)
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
        source = checked_at_start(with_free(source, free_among(builder.nuisances)))
        workspaces[value] = Workspace.of(source, "fit")
    return workspaces

"""Opening a model file, of any format."""

from collections.abc import Callable, Iterable, Mapping, Sized
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING

from pydantic import ConfigDict

from topstat._support.errors import InputError, located
from topstat._support.storage.files import AnyPath, file_and_part, read_json
from topstat._support.storage.settings import IfUsed, Settings
from topstat.blinding import original_of
from topstat.events.checks import KINEMATICS, check_inputs
from topstat.events.repeated_rows import check_rows
from topstat.events.sources import expand_sources
from topstat.events.table import Events, TableLike
from topstat.formats.kinds import is_hs3, language_of
from topstat.formats.others import read_other
from topstat.model.base import Likelihood, Role
from topstat.model.binned.masks import masked_channels
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.signals import with_signals
from topstat.model.binned.specification import Specification
from topstat.model.changes import Changes

if TYPE_CHECKING:
    from topstat.formats.pyhf.workspace import Workspace

# The key of a preparation that stands for those of several analyses.
COMBINED = "combined"

_Opener = Callable[[set[str]], Likelihood]


def load(
    path: AnyPath,
    *,
    measurement: str | None = None,
    patches: AnyPath | Iterable[AnyPath] = (),
    poi: str | Iterable[str] | None = None,
    fix: Mapping[str, float] | None = None,
    free: str | Iterable[str] = (),
    bounds: Mapping[str, tuple[float, float]] | None = None,
    drop_channels: str | Iterable[str] = (),
    mask: str | Iterable[str] = (),
    freeze: str | Iterable[str] = (),
    mass: float | None = None,
    signals: Mapping[str, str] | None = None,
    derive: Mapping[str, str] | None = None,
) -> Likelihood:
    """Open a pyhf workspace, a Combine datacard, HistFactory XML, HS3, or a saved model.

    `fix`, `free`, `freeze` and `bounds` name a parameter, all the bins of a modifier, or a pattern
    such as "JES_*". Where several match, the narrowest counts.

    Parameters
    ----------
    path
        The file. JSON and datacards may be gzipped.
    measurement
        Which of a file's measurements, or HS3 analyses, to use; by default, the first.
    patches
        JSON patches to apply to a workspace, in order. Each is a file, or "FILE:NAME" for one patch
        of a PatchSet.
    poi
        The parameter of interest, or several, in place of the file's. One may be a formula.
    fix
        Parameters to hold constant, with their values.
    free
        Parameters that the file fixes, to be fitted after all.
    bounds
        New (low, high) bounds. Giving them to a parameter of interest that the file fixes frees it.
    drop_channels
        Channels of a binned model to leave out.
    mask
        Channels, or patterns, that are left out likewise, but that `yields` still predicts. Their
        observed counts are not shown. A saved copy of the model lacks them.
    freeze
        Parameters to hold at their starting values. A name may also be one of the model's groups,
        such as a datacard's, or "allConstrainedNuisances" for every systematic.
    mass
        What a datacard's $MASS stands for.
    signals
        Strengths of their own for some processes of a binned model, by pattern: {"tt*": "r_tt"}.
        They take the place of the file's, and become the parameters of interest.
    derive
        Formulas of a binned model's parameters, by name: {"ratio": "r_tt / r_z"}. They are added to
        the parameters of interest, unless `poi` is given.

    Returns
    -------
    Likelihood
        The model, for `fit`, `ensemble` and the other tools. `parameters.names` lists its
        parameters, and `cost(data)` hands it to iminuit.

    Examples
    --------
    Fixing a nuisance parameter takes its part out of the error:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(50), "mu", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(100), statistics=False)}
    >>> rate = topstat.Uncertainty("rate", {"background": 1.1}, {"background": 0.9})
    >>> topstat.build_workspace(samples, count(150), [rate], poi="mu").save("workspace.json")
    >>> for fix in ({}, {"rate": 0}):
    ...     print(f"{topstat.fit(topstat.load('workspace.json', fix=fix))['mu'].error:.2f}")
    0.32
    0.24
    """
    dropped = set(_listed(drop_channels))
    opened, stored = _opener(path, measurement, _listed(patches), mass)
    if signals:
        opened = partial(_open_with_signals, path, opened, signals)
    named = [*_listed(poi or ()), *(fix or {}), *(bounds or {})]
    opened = partial(_open_with_derived, path, opened, derive or {}, named, poi is not None)
    model = opened(dropped)
    preparation = stored or model.preparation
    whole = model
    # A channel may be dropped because the model cannot be built with it.
    with suppress(InputError):
        whole = opened(set()) if dropped else model
    changes = Changes(
        _listed(poi or ()) or None, fix or {}, _listed(free), bounds or {}, _listed(freeze), whole
    )
    with located(path):
        masked = masked_channels(model, _listed(mask))
    unmasked, model = model, opened(dropped | masked) if masked else model
    model = model.with_preparation(preparation, take_steps)
    model.original = original_of(whole)
    with located(path):
        if masked:
            model.unmasked = changes.applied(unmasked)
            changes = changes.within(model)
        return changes.applied(model)


class ModelFile(Settings):
    """The arguments of `load`, in a form that can be recorded."""

    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="strings")

    path: str
    measurement: str | None = None
    patches: list[str] = []
    poi: str | list[str] | None = None
    fix: dict[str, float] = {}
    free: IfUsed[list[str]] = []
    bounds: dict[str, tuple[float, float]] = {}
    drop_channels: list[str] = []
    mask: IfUsed[list[str]] = []
    freeze: IfUsed[list[str]] = []
    mass: IfUsed[float | None] = None
    signals: IfUsed[dict[str, str]] = {}
    derive: IfUsed[dict[str, str]] = {}

    def load(self) -> Likelihood:
        """The model."""
        return load(**dict(self))


def dataset_for(model: Likelihood, data: AnyPath | None, *, asimov: bool = False) -> Sized:
    """A file's events, the Asimov data at the starting values, or the model's observations."""
    if asimov:
        if data is not None:
            raise InputError("give either --data or --asimov, not both")
        return model.asimov(model.parameters.start)
    if data is None:
        return model.observed()
    events = events_for(model, data)
    check_rows(expand_sources(data), {*model.observables, *KINEMATICS})
    with located(data):
        return model.observed(events)


def events_for(model: Likelihood, file: AnyPath, role: Role = "data") -> Events:
    """A file's events, after the steps that the analysis's own files of that role went through."""
    with located(file):
        events = model.prepared(file, role)
        if not model.preparation:
            check_inputs(events, model.cuts)
        return events


def take_steps(model: Likelihood, table: TableLike, role: Role) -> Events:
    """Raw events, through the recipe that the model holds."""
    from topstat.prepare import stored

    if isinstance(model.preparation, Mapping) and COMBINED in model.preparation:
        raise InputError(
            "the model combines analyses that each prepare events in their own way, so it takes "
            "none; give each analysis its events, and combine them again"
        )
    with located("the model's preparation"):
        recipe = stored.from_dict(model.preparation)
    return recipe.apply(table, role, model)


def _listed(names: AnyPath | Iterable[AnyPath]) -> list[str]:
    return [str(names)] if isinstance(names, str | PathLike) else list(map(str, names))


def _opener(
    path: AnyPath, measurement: str | None, patches: list[str], mass: float | None
) -> tuple[_Opener, object]:
    """What builds the model without some channels, and the preparation that its file has apart."""
    language = language_of(path)
    content = read_json(path) if language == "json" else {}
    if isinstance(content, dict) and "classifier" in content:
        raise InputError(f"{path}: is a classifier, not a model; topstat.Classifier.load opens it")
    if mass is not None and language != "datacard":
        raise InputError(f"{path}: is no datacard, so it takes no mass; set a parameter with --fix")
    is_saved = isinstance(content, dict) and "model" in content
    if language == "json" and not (is_saved or is_hs3(content)):
        from topstat.formats.pyhf.workspace import Workspace

        workspace = Workspace.from_file(content, path)
        for patch in patches:
            workspace = workspace.patched(*file_and_part(patch))
        return partial(_open_workspace, workspace, measurement), None
    if patches or (measurement and (is_saved or language == "datacard")):
        kind = "a saved model" if is_saved else "no pyhf workspace"
        raise InputError(f"{path}: is {kind}; measurements and patches are a workspace's")
    if is_saved:
        return partial(_open_saved, path, content), content.pop("preparation", None)
    return partial(_open_read, path, read_other(path, content, measurement, mass)), None


def _open_read(path: AnyPath, source: Specification, dropped: set[str]) -> Likelihood:
    from topstat.formats.pyhf.workspace import HistogramModel

    with located(path):
        return HistogramModel.without_channels(source, dropped)


def _open_with_signals(
    path: AnyPath, opened: _Opener, signals: Mapping[str, str], dropped: set[str]
) -> Likelihood:
    from topstat.formats.pyhf.workspace import HistogramModel

    if not isinstance(model := opened(set()), HistogramModel):
        raise InputError(f"{path}: has no histograms whose processes could get strengths")
    with located(path):
        return _open_read(path, with_signals(model.specification, signals), dropped)


def _open_with_derived(
    path: AnyPath,
    opened: _Opener,
    formulas: Mapping[str, str],
    named: list[str],
    has_pois: bool,
    dropped: set[str],
) -> Likelihood:
    """With new formulas, and with those that other options have `named` as parameters."""
    if not isinstance(model := opened(dropped), BinnedModel):
        if formulas:
            raise InputError(f"{path}: is unbinned, and only a binned model has derived quantities")
        return model
    with located(path):
        if formulas:
            model = model.with_derived(formulas)
        source = model.specification
        if wanted := [n for n in named if n in source.formulas and n not in source.derived]:
            model = model.with_derived(wanted, poi=False)
        return model.without_derived(keep=[*named, *formulas]) if has_pois else model


def _open_workspace(
    workspace: "Workspace", measurement: str | None, dropped: set[str]
) -> Likelihood:
    return workspace.without_channels(dropped).model(measurement)


def _open_saved(path: AnyPath, content: dict[str, object], dropped: set[str]) -> Likelihood:
    openers = {"discriminant": _open_discriminant, "binned": _open_binned}
    opener = openers.get(str(content["model"]), _open_mixture)
    with located(path):
        return opener(content, dropped)


def _open_binned(content: dict[str, object], dropped: set[str]) -> Likelihood:
    from topstat.formats.pyhf.workspace import HistogramModel

    return HistogramModel.from_dict(content, dropped)


def _open_discriminant(content: dict[str, object], dropped: set[str]) -> Likelihood:
    from topstat.methods.discriminant.model import DiscriminantModel

    return DiscriminantModel.from_dict(content, dropped)


def _open_mixture(content: dict[str, object], dropped: set[str]) -> Likelihood:
    from topstat.unbinned.reading import read_mixture

    return read_mixture(content, dropped)

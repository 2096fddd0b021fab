"""A method's trained model and its workspace, from the cache where they were made before."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from topstat._support.errors import InputError
from topstat._support.plugins import plugin_key
from topstat._support.storage.files import read_text, write_text
from topstat.analysis.samples.cache import Cache, Record
from topstat.analysis.samples.preparer import Preparer
from topstat.events.table import Events
from topstat.formats.pyhf.bins_file import Binning
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.loading import load
from topstat.methods.base import Method, Simulation
from topstat.methods.discriminant.model import DiscriminantModel
from topstat.methods.registry import code_of
from topstat.methods.training import generated_span
from topstat.model.base import Likelihood
from topstat.unbinned.mixture import Mixture

_MODEL = "model.json"
_ACCEPTANCE_POINTS = 64


def trained(preparer: Preparer, method: Method, training: Simulation, label: str) -> Likelihood:
    """The method's model."""
    cache, files = preparer.cache, [str(file) for file in method.files]

    def train() -> Likelihood:
        model = method.train(training, workers=preparer.workers, label=label)
        if not isinstance(model, Likelihood):
            raise InputError(
                f"{type(method).__name__}.train must return a topstat model, not a "
                f"{type(model).__name__}; topstat.methods.mixture_of makes one of densities"
            )
        preparer.inputs.check_unchanged(files)
        return model

    inputs = method, code_of(method), preparer.inputs.hashes(files), _without_code(training)
    return _cached(cache, cache.key("model", *inputs), train)


def extended(
    cache: Cache, model: Mixture, inputs: object, extend: Callable[[], Mixture]
) -> Likelihood:
    """A trained model with more that it learns from these inputs."""
    try:
        key = cache.key("extended", cache.enabled and _saved(model), plugin_key(), inputs)
    except InputError:
        return extend()
    return _cached(cache, key, extend)


def _cached(cache: Cache, key: str, make: Callable[[], Likelihood]) -> Likelihood:
    """One that cannot be saved and loaded is made every time."""
    if (record := cache.find(key)) is not None:
        with suppress(InputError):
            return _loaded(record)
    model = make()
    if cache.enabled:
        with suppress(InputError):
            cache.keep(key, _saved(model))
    return model


def exported(cache: Cache, model: Mixture | DiscriminantModel, data: Events | None) -> Workspace:
    """A model's workspace, whose bins take a while to choose."""
    try:
        key = cache.key("workspace", cache.enabled and _saved(model), plugin_key(), data)
    except InputError:
        return model.to_workspace(data)
    if record := cache.find(key):
        return Workspace(record["spec"], Binning.from_dict(record["binning"]))
    workspace = model.to_workspace(data)
    assert workspace.binning
    cache.keep(key, {"spec": workspace.spec, "binning": workspace.binning.to_dict()})
    return workspace


def _without_code(training: Simulation) -> object:
    """An acceptance is a function, for which its values stand."""
    grid = np.linspace(*generated_span(training), _ACCEPTANCE_POINTS)
    parts = [replace(part, acceptance=None) for part in training.subsamples]
    acceptances = [part.acceptance and part.acceptance(grid) for part in training.subsamples]
    return replace(training, subsamples=parts), acceptances


def _saved(model: Likelihood) -> Record:
    owner = model.workspace if type(model) is HistogramModel else model
    if not hasattr(owner, "save"):
        raise InputError(f"a {type(model).__name__} cannot be saved")
    with tempfile.TemporaryDirectory() as folder:
        owner.save(Path(folder, _MODEL))
        files = {path.name: read_text(path) for path in Path(folder).iterdir()}
    return {"files": files, "takes_rejected": model.takes_rejected}


def _loaded(record: Record) -> Likelihood:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in record["files"].items():
            write_text(Path(folder, Path(name).name), text)
        model = load(Path(folder, _MODEL))
    if type(model) is HistogramModel:
        model = replace(model.workspace, path=None).model()
    model.takes_rejected = record["takes_rejected"]
    return model

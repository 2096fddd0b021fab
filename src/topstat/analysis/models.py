"""Opening a model file, of either kind."""

from collections.abc import Iterable, Mapping, Sized

from topstat.errors import InputError, located, unknown_name
from topstat.likelihood.base import Likelihood
from topstat.storage.files import AnyPath, file_and_part, read_json


def load(
    path: AnyPath,
    *,
    measurement: str | None = None,
    patches: Iterable[str] = (),
    poi: str | None = None,
    fix: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    drop_channels: Iterable[str] = (),
) -> Likelihood:
    """The likelihood of a pyhf workspace, or of a model that topstat saved.

    Each patch is a file, or "FILE:NAME" for one patch of a PatchSet.
    """
    content = read_json(path)
    model: Likelihood
    if isinstance(content, dict) and "model" in content:
        with located(path):
            if measurement or list(patches):
                raise InputError("is a saved model; measurements and patches are a workspace's")
            opener = _open_discriminant if content["model"] == "discriminant" else _open_mixture
            model = opener(content, set(drop_channels))
    else:
        from topstat.likelihood.binned.workspace import Workspace

        workspace = Workspace.load(path)
        for patch in patches:
            workspace = workspace.patched(*file_and_part(patch))
        model = workspace.without_channels(drop_channels).model(measurement)
    with located(path):
        parameters = model.parameters.with_bounds(bounds or {}).with_fixed(fix or {})
        return model.with_parameters(parameters.with_poi(poi) if poi else parameters)


def dataset_for(model: Likelihood, data: AnyPath | None, *, asimov: bool = False) -> Sized:
    """A file's events, the Asimov data at the starting values, or the model's observations."""
    if asimov:
        if data is not None:
            raise InputError("give either --data or --asimov, not both")
        return model.asimov(model.parameters.start)
    if data is None:
        return model.observed()
    from topstat.events.reading import read

    events = read(data)
    with located(data):
        return model.observed(events)


def _open_discriminant(content: dict[str, object], dropped: set[str]) -> Likelihood:
    from topstat.methods.discriminant.model import DiscriminantModel

    model = DiscriminantModel.from_dict(content)
    return model.with_workspace(model.workspace.without_channels(dropped))


def _open_mixture(content: dict[str, object], dropped: set[str]) -> Likelihood:
    from topstat.methods.saved import read_mixture

    mixture = read_mixture(content)
    names = [subsample.name for subsample in mixture.subsamples]
    if unknown := sorted(dropped - set(names)):
        raise unknown_name("channel", unknown[0], names)
    if dropped == set(names):
        raise InputError("dropping every channel leaves nothing to fit")
    kept = [subsample for subsample in mixture.subsamples if subsample.name not in dropped]
    return mixture.of(kept, mixture.priors) if dropped else mixture

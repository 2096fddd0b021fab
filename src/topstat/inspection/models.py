"""Workspaces, PatchSets and saved models."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat._support.storage.files import read_json
from topstat.blinding import ASIMOV_NOTE, has_asimov_observations
from topstat.formats import stored
from topstat.formats.kinds import is_hs3, language_of
from topstat.formats.others import read_other
from topstat.formats.pyhf.checks import Spec, check_schema
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.inspection.findings import FEW_ENTRIES, Inspection, Traps, figure, listed
from topstat.model.parameters import Parameters
from topstat.plotting.tables import MISSING, Table

_MAJOR_SHARE = 0.2
_MANY_DATA = 10
_FEW_IN_A_BIN = 4
_SIMULATION_ERRORS = ("staterror", "shapesys")


def inspect_model(path: Path, mass: float | None) -> Inspection:
    """A model of any format, or any other JSON file that topstat reads."""
    is_json = language_of(path) == "json"
    content: Any = read_json(path) if is_json else None
    with located(path):
        if not is_json or is_hs3(content):
            return _binned_model(path, HistogramModel(read_other(path, content, mass=mass)))
        if isinstance(content, dict) and "model" in content:
            content.pop("preparation", None)
            return _saved_model(path, content)
        if isinstance(content, dict) and "classifier" in content:
            from topstat.learn.classifier import Classifier

            return Inspection(Classifier.from_dict(content).tables())
        if isinstance(content, dict) and "patches" in content:
            check_schema(content, "patchset.json")
            labels, patches = content["metadata"]["labels"], content["patches"]
            rows = [[p["metadata"]["name"], *map(str, p["metadata"]["values"])] for p in patches]
            return Inspection([Table(f"Patches in {path}", ["name", *labels], rows)])
    return _workspace(Workspace.load(path))


def _saved_model(path: Path, content: dict[str, object]) -> Inspection:
    from topstat.methods.discriminant.model import DiscriminantModel
    from topstat.unbinned.reading import read_mixture

    if content["model"] == stored.KIND:
        return _binned_model(path, HistogramModel.from_dict(content))
    if content["model"] == "discriminant":
        return _workspace(replace(DiscriminantModel.from_dict(content).unshifted, path=path))
    mixture = read_mixture(content)
    rows = [
        [
            part.name or MISSING,
            figure(part.events),
            type(part.signal).__name__,
            ", ".join(f"{name} {low:g} to {high:g}" for name, (low, high) in part.ranges.items()),
            ", ".join(part.backgrounds) or MISSING,
        ]
        for part in mixture.subsamples
    ]
    headings = ["subsample", "events", "density", "observables", "backgrounds"]
    return Inspection([Table(f"The mixture in {path}", headings, rows), _free(mixture.parameters)])


def _binned_model(path: Path, model: HistogramModel) -> Inspection:
    source, yields = model.specification, model.yields(model.parameters.start)
    rows = [
        [
            channel.name,
            each.name,
            figure(yields[channel.name][each.name].sum()),
            listed(each.factors) or MISSING,
            ", ".join(each.morphing.parameters) if each.morphing else MISSING,
        ]
        for channel in source.channels
        for each in channel.templates
    ]
    tables = [
        Table(
            f"The model in {path}", ["channel", "sample", "events", "factors", "morphed in"], rows
        )
    ]
    if source.formulas:
        tables.append(
            Table("Formulas", ["name", "formula"], [[*e] for e in source.formulas.items()])
        )
    return Inspection(
        [*tables, _free(model.parameters)], [ASIMOV_NOTE] * has_asimov_observations(model)
    )


def _workspace(workspace: Workspace) -> Inspection:
    spec, traps = workspace.spec, Traps(str(workspace.path))
    observed = {entry["name"]: np.array(entry["data"]) for entry in spec["observations"]}
    tables = [_channel(channel, observed[channel["name"]], traps) for channel in spec["channels"]]
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for modifier, _ in _modifiers(spec):
        names[modifier["type"]][modifier["name"]] = None
    rows = [[kind, str(len(each)), listed(each)] for kind, each in sorted(names.items())]
    tables.append(Table("Modifiers", ["type", "names", "first names"], rows))
    used = {name for each in names.values() for name in each}
    for measurement in spec["measurements"]:
        name, config = measurement["name"], measurement["config"]
        parameters = workspace.model(name).parameters
        tables.append(_free(parameters, f"Measurement {name}"))
        if config["poi"] and parameters.poi is None:
            traps.note("no sample uses the POI, so apply a patch or choose --poi", config["poi"])
        for setting in config["parameters"]:
            if setting["name"] not in used:
                traps.note("settings for parameters that no sample uses", setting["name"])
    _check_variations(spec, traps)
    _check_simulation_errors(spec, traps)
    warnings = traps.warnings()
    warnings += [ASIMOV_NOTE] * has_asimov_observations(workspace.model())
    try:
        workspace.model().observed()
    except InputError as error:
        warnings.append(str(error))
    return Inspection(tables, warnings)


def _channel(channel: Spec, data: Floats, traps: Traps) -> Table:
    name, rows = channel["name"], []
    total = np.sum([sample["data"] for sample in channel["samples"]], axis=0)
    total_variances = np.zeros(len(data))
    for sample in channel["samples"]:
        place, values = f"{sample['name']} in {name}", np.array(sample["data"], dtype=float)
        errors = [m["data"] for m in sample["modifiers"] if m["type"] in _SIMULATION_ERRORS]
        variances = np.sum(np.square([np.zeros(len(values)), *errors]), axis=0)
        total_variances += variances
        effective = values.sum() ** 2 / variances.sum() if variances.any() else None
        rows.append([sample["name"], figure(values.sum()), figure(effective)])
        if effective is not None and effective < FEW_ENTRIES:
            traps.note("too few effective entries for a template", f"{place} ({effective:.2g})")
        if np.any(values < 0):
            traps.note("negative yields", place)
        holes = (values == 0) & (data >= _MANY_DATA) & (values.sum() > _MAJOR_SHARE * total.sum())
        for index in np.flatnonzero(holes):
            problem = "a major sample is 0 ± 0 where there are data"
            traps.note(problem, f"{place}, bin {index} ({data[index]:g} events)")
    for index in np.flatnonzero(total**2 < _FEW_IN_A_BIN * total_variances):
        traps.note("bins whose simulation error is over 50%", f"{name} bin {index}")
    for index in np.flatnonzero(total == 0):
        traps.note("bins that expect nothing", f"{name} bin {index}")
    if np.any(data % 1):
        traps.note("the data are not whole numbers, so they are probably simulated", name)
    rows += [["total", figure(total.sum()), ""], ["data", figure(data.sum()), ""]]
    title = f"Channel {name}, {len(data)} bin{'s' * (len(data) > 1)}"
    return Table(title, ["sample", "yield", "effective entries"], rows)


def _modifiers(spec: Spec) -> Iterator[tuple[Spec, Spec]]:
    samples = (sample for channel in spec["channels"] for sample in channel["samples"])
    return ((modifier, sample) for sample in samples for modifier in sample["modifiers"])


def _check_variations(spec: Spec, traps: Traps) -> None:
    for modifier, sample in _modifiers(spec):
        name, data = modifier["name"], modifier["data"]
        if modifier["type"] == "normsys":
            up, down = np.array([[data["hi"] - 1], [data["lo"] - 1]])
        elif modifier["type"] == "histosys":
            up, down = np.subtract([data["hi_data"], data["lo_data"]], sample["data"])
            if min(*data["hi_data"], *data["lo_data"]) < 0:
                traps.note("variations with negative yields", name)
        else:
            continue
        if up @ down > 0 or up.any() != down.any():
            traps.note("one-sided systematics, which can give a fit several minima", name)


def _check_simulation_errors(spec: Spec, traps: Traps) -> None:
    """pyhf fixes a bin's parameter unless the samples that carry it add up to a positive yield."""
    channels: dict[str, list[str]] = defaultdict(list)
    for channel in spec["channels"]:
        carried: dict[tuple[str, str], list[tuple[Floats, Floats]]] = defaultdict(list)
        for modifier, sample in _modifiers({"channels": [channel]}):
            if modifier["type"] in _SIMULATION_ERRORS:
                carried[modifier["type"], modifier["name"]] += [(sample["data"], modifier["data"])]
        for (kind, name), samples in carried.items():
            yields, errors = np.swapaxes(samples, 0, 1)
            for index in np.flatnonzero((yields.sum(axis=0) <= 0) & errors.any(axis=0)):
                traps.note(
                    f"a negative or zero yield switches a {kind} off, so merge these bins",
                    f"{name} in {channel['name']}, bin {index}",
                )
            channels[name].append(channel["name"])
    for name, users in channels.items():
        if len(users) > 1:
            traps.note(
                "one staterror name in several channels makes separate parameters, not shared ones",
                f"{name} ({listed(users)})",
            )


def _free(parameters: Parameters, title: str = "Parameters") -> Table:
    """Those that no constraint holds, and the POI."""
    shown = ~parameters.constrained | np.isin(parameters.names, parameters.pois)
    rows = [
        [
            parameters.names[i],
            *(f"{each[i]:g}" for each in (parameters.start, parameters.lower, parameters.upper)),
            "fixed" if parameters.fixed[i] else "POI" * (parameters.names[i] in parameters.pois),
        ]
        for i in np.flatnonzero(shown)
    ]
    note = f"Parameters: {len(parameters)} in all, {parameters.constrained.sum()} constrained."
    return Table(title, ["parameter", "start", "lowest", "highest", ""], rows, note)

"""Refusing workspaces that break pyhf's schema, or that pyhf would misread."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from topstat._support.errors import InputError, check_unique, located
from topstat._support.storage.files import LARGEST_NUMBER
from topstat.model.binned.uses import common_kind

Spec: TypeAlias = Mapping[str, Any]

_LONGEST_MESSAGE = 160
_LUMI_SETTINGS = ("auxdata", "sigmas", "inits", "bounds")
_CONSTRAINT_SETTINGS = {
    "auxdata": ("histosys", "lumi", "normsys", "shapesys", "staterror"),
    "sigmas": ("lumi", "staterror"),
    "factors": ("shapesys",),
}
_MODIFIER_DATA = {
    "histosys": '{"hi_data": [...], "lo_data": [...]}',
    "lumi": 'null, and the name "lumi"',
    "normfactor": "null",
    "normsys": '{"hi": number, "lo": number}',
    "shapefactor": "null",
    "shapesys": "a list of numbers",
    "staterror": "a list of numbers",
}


def check_workspace(spec: Any) -> None:
    """Raise an InputError that names the first fault in a workspace."""
    if not isinstance(spec, dict) or "channels" not in spec:
        raise InputError('is not a pyhf workspace: it has no "channels"')
    try:
        check_schema(_outline(spec), "workspace.json")
    except InputError:
        # Only the whole workspace can say where the fault is.
        check_schema(spec, "workspace.json")
    _check_unique("channel", spec["channels"])
    _check_unique("observation", spec["observations"])
    _check_unique("measurement", spec["measurements"])
    observations = {entry["name"]: entry["data"] for entry in spec["observations"]}
    for channel in spec["channels"]:
        with located(f"channel {channel['name']!r}"):
            _check_channel(channel, observations.get(channel["name"]))
    _check_shared_names(spec["channels"])


def check_schema(content: Any, schema: str) -> None:
    """Validate against one of pyhf's schemas."""
    import pyhf  # Slow to import, and other formats do without it.

    try:
        pyhf.schema.validate(content, schema, allow_tensors=False)
    except pyhf.exceptions.InvalidSpecification as invalid:
        error = invalid.parent
        problem = error.message
        if len(problem) > _LONGEST_MESSAGE:
            problem = "..." + problem[-_LONGEST_MESSAGE:]
        if list(error.path)[-2:-1] == ["modifiers"] and isinstance(error.instance, dict):
            kind = str(error.instance.get("type"))
            problem = f"the type must be one of {', '.join(_MODIFIER_DATA)}"
            if kind in _MODIFIER_DATA:
                problem = f"a {kind} has a name, a type and, as data, {_MODIFIER_DATA[kind]}"
        place = _place(content, error.path)
        raise InputError(f"{place}breaks pyhf's schema: {problem}") from invalid


def check_settings(channels: Iterable[Spec], settings: list[Spec]) -> None:
    """Refuse a measurement's parameter settings if they are incomplete or contradict."""
    _check_unique("setting", settings)
    samples = (sample for channel in channels for sample in channel["samples"])
    kinds = {entry["name"]: entry["type"] for sample in samples for entry in sample["modifiers"]}
    for setting in settings:
        with located(f"the settings of {setting['name']!r}"):
            for key in ("inits", "auxdata", "sigmas", "factors"):
                _check_finite(key, setting.get(key, ()))
            kind = kinds.get(setting["name"])
            for key, takers in _CONSTRAINT_SETTINGS.items():
                if kind and key in setting and kind not in takers:
                    raise InputError(f"a {kind} has no {key}; remove them")
            if any(len(pair) != 2 or not pair[0] <= pair[1] for pair in setting.get("bounds", ())):
                raise InputError("bounds must be pairs [low, high]")
    if kinds.get("lumi") == "lumi":
        lumi: Spec = next((setting for setting in settings if setting["name"] == "lumi"), {})
        if missing := [key for key in _LUMI_SETTINGS if len(lumi.get(key, ())) != 1]:
            raise InputError(
                f"lumi needs one entry for each of {', '.join(missing)} in the measurement's "
                'parameters, such as {"name": "lumi", "auxdata": [1], "sigmas": [0.02], '
                '"inits": [1], "bounds": [[0.5, 1.5]]}'
            )


def _outline(node: Any) -> Any:
    """JSON with numbers and names blanked and repeats dropped: as valid, and quick to check."""
    if isinstance(node, dict):
        outline = {key: _outline(value) for key, value in node.items()}
        if isinstance(node.get("name"), str) and node["name"] != "lumi":
            outline["name"] = ""
        return outline
    if isinstance(node, list):
        if set(map(type, node)) <= {int, float}:
            return [0] if node else []
        return list({repr(outline): outline for outline in map(_outline, node)}.values())
    return 0 if type(node) in (int, float) else node


def _place(content: Any, path: Iterable[str | int]) -> str:
    """A path into JSON, with list entries given by name where they have one."""
    place = ""
    for step in path:
        content = content[step]
        name = content.get("name", step) if isinstance(content, dict) else step
        place += f"[{name!r}]" if isinstance(step, int) else f".{step}"
    return f"{place.lstrip('.')}: " if place else ""


def _check_unique(kind: str, entries: Iterable[Spec]) -> None:
    check_unique(kind, (entry["name"] for entry in entries))


def _check_finite(what: str, values: Iterable[float]) -> None:
    if not all(-LARGEST_NUMBER <= value <= LARGEST_NUMBER for value in values):
        raise InputError(
            f"{what} must be finite numbers within ±{LARGEST_NUMBER:g}, not NaN or infinity"
        )


def _check_bins(what: str, values: list[float], bins: int) -> None:
    if len(values) != bins:
        raise InputError(f"{what} have length {len(values)}, but the channel has {bins} bins")
    _check_finite(what, values)


def _check_channel(channel: Spec, observed: list[float] | None) -> None:
    bins = len(channel["samples"][0]["data"])
    _check_unique("sample", channel["samples"])
    for sample in channel["samples"]:
        with located(f"sample {sample['name']!r}"):
            _check_sample(sample, bins)
    if observed is None:
        raise InputError('has no entry under "observations"; add one with its name')
    _check_bins("the observations", observed, bins)
    if min(observed) < 0:
        raise InputError(f"bin {observed.index(min(observed))} has a negative observed count")


def _check_sample(sample: Spec, bins: int) -> None:
    _check_bins("the yields", sample["data"], bins)
    for kind in _MODIFIER_DATA:
        _check_unique(kind, (entry for entry in sample["modifiers"] if entry["type"] == kind))
    for modifier in sample["modifiers"]:
        kind, data = modifier["type"], modifier["data"]
        what = f"{kind} {modifier['name']!r}"
        if kind == "staterror" and "/" in modifier["name"]:
            raise InputError(f"pyhf cannot read {what}, with a / in its name; rename it")
        if kind == "histosys":
            for side in ("hi_data", "lo_data"):
                _check_bins(f"the {side} of {what}", data[side], bins)
        elif kind in ("shapesys", "staterror"):
            _check_bins(f"the uncertainties of {what}", data, bins)
        elif kind == "normsys":
            _check_finite(f"the factors of {what}", data.values())
            if min(data.values()) <= 0:
                raise InputError(
                    f"{what} has the factors {data['lo']:g} and {data['hi']:g}; both must be "
                    "above zero, as their logarithms are interpolated"
                )


def _check_shared_names(channels: Iterable[Spec]) -> None:
    kinds: dict[str, str] = {}
    # The samples that carry each staterror, by channel.
    carriers: dict[str, dict[str, set[str]]] = {}
    for channel in channels:
        for sample in channel["samples"]:
            for name, kind in ((each["name"], each["type"]) for each in sample["modifiers"]):
                kinds[name] = common_kind(name, kinds.get(name, kind), kind)
                if kind == "staterror":
                    carriers.setdefault(name, {}).setdefault(channel["name"], set()).add(
                        sample["name"]
                    )
    for name, by_channel in carriers.items():
        if len(set(map(frozenset, by_channel.values()))) > 1:
            raise InputError(
                f"the staterror {name!r} is on different samples in the channels "
                f"{', '.join(by_channel)}; give each channel's its own name"
            )

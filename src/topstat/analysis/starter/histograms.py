"""A first analysis of ready-made histograms."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from topstat._support.errors import InputError
from topstat.analysis.starter.channels import FIELD, is_channel, key_in, with_field
from topstat.analysis.starter.draft import Draft, choice
from topstat.analysis.starter.names import is_generator_level, sides_of, varied_among
from topstat.analysis.starter.samples import Group, Samples
from topstat.histograms.files import open_histograms
from topstat.inspection.histograms import is_data


def describe_histograms(files: Mapping[str, tuple[Path, str, str]], draft: Draft) -> None:
    """Files are samples or, if there is only one, its histograms are.

    `files` has each one's path, that path as it is written, and the part of it to look in.
    """
    contents = {name: _contents(path, part) for name, (path, _, part) in files.items()}
    if not any(filled for names in contents.values() for filled in names.values()):
        raise InputError("the files hold no tree, and no histogram with entries")
    draft.comment("samples", "Histograms hold expected events; scale = ... multiplies a sample.")
    draft.comment("methods.template", "Merges bins that hold too little simulation.")
    draft.set("methods.template", "fewest_events", 25)
    draft.set("systematic_defaults", "treatment", "profiled")
    draft.set("systematics", "luminosity", {"up": 1.02, "down": 0.98}, suggested=True)
    shown = {name: each for name, (_, each, _) in files.items()}
    if len(files) > 1:
        samples = _from_files(shown, contents, draft)
    else:
        (name,) = files
        samples = _from_one_file(shown[name], contents[name], draft)
    if not samples.series:
        draft.set("parameter", "name", "mu")
        draft.set("parameter", "strength", True)
        draft.comment("", "Quotes the strength in pb too: give the signal's, as it is simulated.")
        draft.set("", "inference", {"cross_section": 1.0}, suggested=True)


def _contents(path: Path, part: str) -> dict[str, bool]:
    """Whether each histogram has entries."""
    with open_histograms(path) as file:
        within = [n for n in file.names if f"{n}/".startswith(f"{part.strip('/')}/".lstrip("/"))]
        return {name: bool(file.stored(name).values().any()) for name in within}


def _from_files(
    shown: Mapping[str, str], contents: Mapping[str, Mapping[str, bool]], draft: Draft
) -> Samples:
    samples = Samples.of_files(shown, list(filter(is_data, shown)))
    groups = [*samples.groups.values(), *([samples.data] if samples.data else [])]
    used = [contents[name] for group in groups for name in group.members]
    varied = set().union(*map(varied_among, used))
    names = [n for n in used[0] if n not in varied and all(n in each for each in used)]
    if not (names := [name for name in names if any(each[name] for each in used)]):
        raise InputError("the files share no histogram's name; start from one, and add the others")
    names = [name for name in names if not is_generator_level(name)] or names
    parts = samples.subsamples()
    keys = [] if parts else _channels_among(names)
    histogram = _one_of(_patterns(names, keys), "the histogram to fit")
    for key, entry in (parts or {key: {} for key in keys or ["all"]}).items():
        draft.set("subsamples", key, entry | {"histogram": histogram})
    samples.describe(draft, lambda _: {})
    stored = [
        (sample, key_in(member, parts), _suffixes(names, contents[member]))
        for sample, group in samples.groups.items()
        for member in group.members
    ]
    _describe_systematics(stored, samples.systematics(lambda _, g: {"files": g.files}), draft)
    return samples


def _from_one_file(shown: str, contents: Mapping[str, bool], draft: Draft) -> Samples:
    varied = varied_among(contents)
    names = [name for name, filled in contents.items() if filled and name not in varied]
    if not names:
        raise InputError(f"{shown} holds only variations; add the nominal histograms")
    folders = list(dict.fromkeys(str(PurePosixPath(name).parent) for name in names))
    keys = _channels_among(folders)
    patterns = _patterns(folders, keys)
    used = [patterns[0].replace(FIELD, key) for key in keys] or patterns[:1]
    paths = [path for path in map(PurePosixPath, names) if str(path.parent) in used]
    samples = Samples.of_histograms(list(dict.fromkeys(path.name for path in paths)), shown)

    def histogram(group: Group) -> dict[str, Any]:
        options = [str(PurePosixPath(folder, group.members[0])) for folder in patterns]
        return {"histogram": _one_of(options, "its histogram")}

    def reading(sample: str) -> dict[str, Any]:
        (name,) = samples.groups[sample].members
        own = [key for key in keys if any(p.name == name and p.parts[0] == key for p in paths)]
        return histogram(samples.groups[sample]) | ({"subsamples": own} if own != keys else {})

    for key in keys:
        draft.set("subsamples", key, {})
    samples.describe(draft, reading)
    if samples.data:
        draft.set("data", "histogram", histogram(samples.data)["histogram"])
    stored = [
        (sample, path.parts[0] if keys else None, _suffixes([str(path)], contents))
        for sample, group in samples.groups.items()
        for path in paths
        if path.name in group.members
    ]
    _describe_systematics(stored, samples.systematics(lambda _, g: histogram(g)), draft)
    return samples


def _channels_among(paths: Collection[str]) -> list[str]:
    """The channels that are the top folders of these paths, if there are several."""
    tops = dict.fromkeys(path.partition("/")[0] for path in paths)
    keys = list(filter(is_channel, tops))
    return keys if len(keys) > 1 else []


def _patterns(paths: Collection[str], keys: Collection[str]) -> list[str]:
    """The paths; or, if there are channels, those that lie in them, with the field for each."""
    if not keys:
        return list(paths)
    tops = ((path, path.partition("/")[0]) for path in paths)
    return list(dict.fromkeys(with_field(path, top, 0) for path, top in tops if top in keys))


def _one_of(options: list[str], question: str) -> str:
    return options[0] if len(options) == 1 else choice(f"{question}: {', '.join(options)}")


def _suffixes(nominals: Collection[str], names: Collection[str]) -> list[str]:
    """What other histograms' names add to the nominal ones."""
    starts = ([each for each in nominals if name.startswith(f"{each}_")] for name in names)
    pairs = zip(names, starts, strict=True)
    return [name.removeprefix(max(start, key=len)) for name, start in pairs if start]


def _describe_systematics(
    stored: Sequence[tuple[str, str | None, list[str]]],
    others: Mapping[str, dict[str, Any]],
    draft: Draft,
) -> None:
    """`stored` has the suffixes of each sample's histograms, in each of its channels."""
    found: dict[str, dict[str, Any]] = {}
    places = defaultdict(list)
    for sample, channel, suffixes in stored:
        for stem, sides in sides_of(suffixes).items():
            entry = {side: {"histogram": "{nominal}" + suffix} for side, suffix in sides.items()}
            found.setdefault(stem.strip("_"), entry)
            places[stem.strip("_")].append((sample, channel))
    for name, entry in found.items():
        samples, channels = (list(dict.fromkeys(each)) for each in zip(*places[name], strict=True))
        everywhere = all(channel in channels for sample, channel, _ in stored if sample in samples)
        limits = {"samples": samples} | ({} if everywhere else {"subsamples": channels})
        draft.set("systematics", name, entry | limits)
    for name, entry in others.items():
        draft.set("systematics", name + "_files" * (name in found), entry)

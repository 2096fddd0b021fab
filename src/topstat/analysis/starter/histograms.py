"""A first analysis of ready-made histograms."""

from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from topstat.analysis.starter.draft import (
    Draft,
    likeliest_signal,
    middle,
    same_process,
    series_in,
    sides_of,
)
from topstat.errors import InputError
from topstat.inspection.histograms import is_data
from topstat.templates.files import open_histograms


def describe_histograms(files: Mapping[str, tuple[Path, str, str]], draft: Draft) -> None:
    """Each file is a sample or, if there is only one, each of its histograms is.

    `files` has each one's path, that path as it is written, and the part of it to look in.
    """
    contents = {}
    for stem, (path, _, part) in files.items():
        with open_histograms(path) as file:
            within = [
                n for n in file.names if f"{n}/".startswith(f"{part.strip('/')}/".lstrip("/"))
            ]
            contents[stem] = [name for name in within if file.stored(name).values().any()]
            if not contents[stem]:
                raise InputError("holds no tree, and no histogram with entries")
    first = next(iter(contents.values()))
    varied = {
        n for names in contents.values() for s in sides_of(names).values() for n in s.values()
    }
    nominal = [n for n in first if n not in varied and all(n in each for each in contents.values())]
    if not nominal:
        raise InputError("the files share no histogram's name; start from one, and add the others")
    inputs: dict[str, dict[str, Any]] = {}
    if len(files) > 1:
        draft.comment("subsamples", "Each histogram is a channel. No two may hold the same events.")
        for name in nominal:
            key = name.replace("/", "_")
            draft.set("subsamples", key, {"histogram": name}, suggested=name != nominal[0])
        inputs = {stem: {"files": shown} for stem, (_, shown, _) in files.items()}
        stored = {stem: (nominal[0], names) for stem, names in contents.items()}
    else:
        ((_, shown, _),) = files.values()
        folder = PurePosixPath(nominal[0]).parent
        paths = [path for path in map(PurePosixPath, nominal) if path.parent == folder]
        if others := sorted({str(PurePosixPath(n).parent) for n in nominal} - {str(folder)}):
            draft.comment("samples", f"Only one folder is used. Left out: {', '.join(others)}.")
        inputs = {path.name: {"files": shown, "histogram": str(path)} for path in paths}
        stored = {path.name: (str(path), first) for path in paths}
    samples = _describe_samples(inputs, draft, one_file=len(files) == 1)
    draft.comment("methods.template", "Merges bins that hold too little simulation.")
    draft.set("methods.template", "fewest_events", 25)
    _describe_systematics({name: stored[stem] for name, stem in samples.items()}, draft)


def _describe_samples(
    inputs: dict[str, dict[str, Any]], draft: Draft, *, one_file: bool
) -> dict[str, str]:
    """Gives each sample's entry of `inputs`: the signal's at the reference."""
    data = list(filter(is_data, inputs))
    stems = [stem for stem in inputs if stem not in data]
    if one_file and len(data) > 1:
        raise InputError(f"{', '.join(data)} all seem to be data; add them into one histogram")
    if not stems:
        raise InputError("only data were given; add the simulation")
    name, series = ("", {}) if one_file else series_in(stems)
    first_words = {stem.partition("_")[0] + "_" for stem in inputs}
    shared = first_words.pop() if len(first_words) == 1 else ""
    names = {s.removeprefix(shared): s for s in stems if s not in series.values()}
    if series:
        draft.set("parameter", "name", "mass")
        draft.set("parameter", "reference", middle(series))
        files = {value: inputs[stem]["files"] for value, stem in series.items()}
        draft.set("samples", name, {"role": "signal", "files": files})
    else:
        draft.set("parameter", "name", "mu")
        draft.set("parameter", "strength", True)
    draft.comment("samples", "Histograms hold expected events; scale = ... multiplies a sample.")
    signal = name if series else likeliest_signal(names)
    for each, stem in list(names.items()):
        role = "signal" if not series and each == signal else "background"
        twin = role == "background" and same_process(each, signal)
        draft.set("samples", each, {"role": role, **inputs[stem]}, suggested=twin)
        if twin:
            del names[each]
    for key, value in inputs[data[0]].items() if data else ():
        draft.set("data", key, [inputs[stem][key] for stem in data] if data[1:] else value)
    return names | ({name: series[middle(series)]} if series else {})


def _describe_systematics(samples: Mapping[str, tuple[str, Collection[str]]], draft: Draft) -> None:
    """From each sample's nominal name, and all the names in its file."""
    found: dict[str, dict[str, Any]] = {}
    for sample, (nominal, names) in samples.items():
        suffixes = (name.removeprefix(nominal) for name in names if name.startswith(f"{nominal}_"))
        for stem, sides in sides_of(suffixes).items():
            entry = {side: {"histogram": "{nominal}" + suffix} for side, suffix in sides.items()}
            found.setdefault(stem.strip("_"), entry | {"samples": []})["samples"].append(sample)
    draft.set("systematic_defaults", "treatment", "profiled")
    draft.set("systematics", "luminosity", {"up": 1.02, "down": 0.98}, suggested=True)
    for name, entry in found.items():
        draft.set("systematics", name, entry)

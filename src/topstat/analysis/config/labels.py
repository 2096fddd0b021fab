"""An analysis's labels and colours, gathered into the style of its figures."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, get_args

from topstat.analysis.config.schema import Analysis
from topstat.formats.pyhf.names import staterror_name, total_name
from topstat.methods.binned_simulation import BACKGROUND
from topstat.plotting.style import Dataset, Kind, Style, current
from topstat.plotting.text import plain, typeset
from topstat.unbinned.subsample import SIGNAL


def style_of(analysis: Analysis) -> Style:
    """The file's style, with the labels and colours of its tables, under any that is in force."""
    members: dict[str, list[str]] = {}
    for name in [*analysis.signals, *analysis.backgrounds]:
        members.setdefault(analysis.samples[name].merge or name, []).append(name)
    stack = list(members)
    # Methods that fit fractions know only these two processes.
    whole = {SIGNAL: analysis.signals, BACKGROUND: analysis.backgrounds}
    members = {n: own for n, own in whole.items() if len(own) == 1} | members
    labels = {f"{kind}.{name}": text for (kind, name), text in _named(analysis).items() if text}
    if not ("subsamples" in analysis.model_fields_set or analysis.validation):
        # The one subsample that the file does not name needs no title.
        labels |= {f"subsamples.{name}": "" for name in analysis.subsamples}
    colours: dict[str, str] = {}
    for process, names in ({name: [name] for name in analysis.samples} | members).items():
        for key, table in (("label", labels), ("colour", colours)):
            # Merged samples that disagree leave the choice to [style].
            if len(own := {getattr(analysis.samples[n], key) for n in names} - {None}) == 1:
                table[f"samples.{process}"] = own.pop()
    stack = [SIGNAL, BACKGROUND] if analysis.key_typing_yields() else stack
    tables = Style.model_construct(labels=labels, colours=colours, stack=stack)
    found = current().over(analysis.style.over(tables))
    poi = {f"parameters.{name}": str(analysis.labels[name]) for name in analysis.quoted}
    return found.model_copy(update={"labels": found.labels | poi, "dataset": _dataset(analysis)})


def with_pieces(style: Style, kind: str, pieces: Mapping[str, Sequence[str]]) -> Style:
    """With labels for the names that are made from others, such as jes_mu from jes."""
    labels: dict[str, str] = {}
    for whole, names in pieces.items():
        if label := style.label(whole, kind):
            for name in (name for name in names if not style.label(name, kind)):
                rest = name.removeprefix(whole).strip("_: ")
                known = style.label(rest, "subsamples") or style.label(rest, "observables")
                own = typeset(known) if known else plain(rest)
                labels[f"{kind}.{name}"] = f"{typeset(label)} ({own})"
    return style.model_copy(update={"labels": labels | style.labels})


def with_own_parameters(
    style: Style, channels: Iterable[str], samples: Collection[str] = ()
) -> Style:
    """With labels for the parameters that topstat names after channels that have a label."""
    labels: dict[str, str] = {}
    for channel in channels:
        own = {
            staterror_name(channel): "MC statistics",
            total_name(channel): "total",
            f"{channel}_{BACKGROUND}": "background",
            f"{channel}_{BACKGROUND}_fraction": "background fraction",
        }
        for sample in samples:
            whose = style.label(sample, "samples")
            words = typeset(whose) if whose else plain(sample)
            own[staterror_name(channel, sample)] = f"MC statistics of {words}"
        if label := style.label(channel, "subsamples"):
            labels |= {f"parameters.{n}": f"{words} ({typeset(label)})" for n, words in own.items()}
    return style.over(Style.model_construct(labels=labels))


def table_labels(analysis: Analysis, style: Style) -> dict[str, str]:
    """Every label by name alone, as tables need them.

    A name that two things share keeps no label, unless it is the parameter's or an observable's.
    """
    things = [*_named(analysis), *(("samples", name) for name in analysis.samples)]
    for key in style.labels:
        kind, _, name = key.partition(".")
        things.append((kind, name) if kind in get_args(Kind) else ("", key))
    found: dict[str, set[str | None]] = {}
    for kind, name in things:
        found.setdefault(name, set()).add(style.label(name, kind))
    agreed = {name: own.pop() for name, own in found.items() if len(own) == 1}
    return {name: label for name, label in agreed.items() if label} | analysis.labels


def _named(analysis: Analysis) -> dict[tuple[str, str], str | None]:
    """The label, if any, of each thing but the samples, by its kind and name."""
    regions: dict[str, Any] = {**analysis.subsamples, **analysis.validation}
    found = {("subsamples", name): spec.label for name, spec in regions.items()}
    found |= {("parameters", name): spec.label for name, spec in analysis.systematics.items()}
    found |= {("observables", name): spec.label for name, spec in analysis.plots.items()}
    for name, spec in analysis.observables.items():
        found["observables", name] = spec.label or found.get(("observables", name))
    if own := analysis.unfolding:
        found |= {("observables", n): each.label for n, each in own.truth.items() if each.label}
        found |= {("samples", name): each.label for name, each in own.predictions.items()}
    return found


def _dataset(analysis: Analysis) -> Dataset:
    if analysis.data is None:
        return "Asimov data"
    # Files may hold simulation that stands in for data, which only their user knows.
    own = current().dataset or analysis.style.dataset or "data"
    return own if analysis.real_data else "pseudo-data"

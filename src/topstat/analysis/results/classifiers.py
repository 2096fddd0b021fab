"""What a run writes and shows of its classifiers."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from topstat.analysis.build.pipeline import Pipeline
from topstat.analysis.samples.classified import Classified
from topstat.analysis.samples.rejected import accepted
from topstat.analysis.samples.train_and_test import Samples
from topstat.events.expressions import passes
from topstat.events.negative_weights import cancel_negative_weights
from topstat.events.table import Events
from topstat.learn.agreement import compare_with_data
from topstat.learn.classifier import Classifier
from topstat.plotting.sections import Section
from topstat.report.classifiers import agreement_items, shapes_plot, training_section

CLASSIFIERS = "classifiers"

Processes = dict[str, Events]


def classifier_sections(found: Classified, pipeline: Pipeline, folder: Path) -> list[Section]:
    """Save each classifier in the folder, and give its checks and its inputs' distributions."""
    sections = []
    for number, (name, classifier) in enumerate(found.classifiers.items()):
        classifier.save(folder / CLASSIFIERS / f"{name}.json")
        key = f"classifier{number}"
        training = training_section(classifier, key)
        cut = found.cuts[name].tables() if name in found.cuts else []
        sections.append(Section(training.title, training.text, [*training.items, *cut]))
        sections.append(_distributions(found, pipeline, classifier, key))
    return sections


def _distributions(
    found: Classified, pipeline: Pipeline, classifier: Classifier, key: str
) -> Section:
    analysis, columns = found.preparer.analysis, [*classifier.columns, *classifier.variables]
    if pipeline.samples:
        processes, data = _after_all_cuts(
            pipeline.samples, pipeline.data, analysis.parameter.reference
        )
        text = "The events pass every cut."
    else:
        (processes, data), text = _before_output_cuts(found), "No cut on an output is applied."
    signal, *backgrounds = processes.values()
    items = [shapes_plot(signal, Events.concatenate(backgrounds), columns, key)]
    title, control = f"Inputs and outputs of {classifier.name}", None
    if data is None or analysis.data is None:
        return Section(title, text, items)
    if pipeline.blind and not (control := analysis.classifiers[classifier.name].control):
        return Section(title, f"{text} The data are blind: give a control region.", items)
    if control:
        text += f" The data are blind, and are shown only where {control}."
        data = data.take(passes(control, data))
        processes = {name: each.take(passes(control, each)) for name, each in processes.items()}
    label = "data" if analysis.data.files else "pseudo-data"
    if not analysis.data.files:
        text += " The pseudo-data are drawn from the simulation, so they cannot test it."
        text += " They are not the fit's." * (not pipeline.samples)
    agreement = compare_with_data(data, processes, columns, label=label)
    return Section(title, text, [*items, *agreement_items(agreement, key)])


def _after_all_cuts(
    samples: Samples, data: Events | None, reference: float
) -> tuple[Processes, Events | None]:
    """Toys of events may take their yields from the file, and not from the weights."""
    parts: dict[str, list[Events]] = {}
    for part in sorted(
        samples.pool(reference, whole_events=True).components, key=lambda c: bool(c.process)
    ):
        if part.expected and not part.rejected:
            weights = part.events.weights * part.expected / part.events.weights.sum()
            parts.setdefault(part.sample, []).append(part.events.with_columns({"weight": weights}))
    data = None if data is None else accepted(data, len(samples.expectations))
    return {name: Events.concatenate(each) for name, each in parts.items()}, data


def _before_output_cuts(found: Classified) -> tuple[Processes, Events | None]:
    analysis = found.preparer.analysis
    merged: dict[str, list[Events]] = {}
    for name, events in found.backgrounds.items():
        merged.setdefault(analysis.samples[name].merge or name, []).append(events)
    signal = analysis.samples[analysis.signal].merge or analysis.signal
    processes = {signal: found.signal} | {n: Events.concatenate(e) for n, e in merged.items()}
    if analysis.pseudo_truth is None:
        return processes, found.real_data() if analysis.data else None
    truth = analysis.pseudo_truth.get(analysis.parameter.name, 1.0)
    if analysis.parameter.strength:
        truth = truth if analysis.scales_signal else 1.0
        true_signal = found.signal.with_columns({"weight": truth * found.signal.weights})
    else:
        true_signal = found.samples[analysis.signal].at(analysis.parameter.name, truth)
    return processes, _drawn(processes | {signal: true_signal}, analysis.ensemble.seed)


def _drawn(processes: Mapping[str, Events], seed: int) -> Events:
    """Poisson numbers of each event. Negative weights cancel against their neighbours first."""
    events = Events.concatenate(list(processes.values()))
    numbers = [n for n in events.columns if events[n].ndim == 1 and events[n].dtype.kind == "f"]
    places = np.column_stack([events[name] for name in numbers if name != "weight"])
    counts = np.random.default_rng(seed).poisson(cancel_negative_weights(events.weights, places))
    drawn = events.take(np.repeat(np.arange(len(events)), counts))
    return drawn.with_columns({"weight": np.ones(len(drawn))})

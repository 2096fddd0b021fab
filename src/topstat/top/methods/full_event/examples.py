"""An analysis's training events, as examples for networks that serve all its subsamples."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat._support.parallel import map_blocks
from topstat.events.table import Events
from topstat.methods.base import Simulation
from topstat.top.methods.full_event.candidates import Candidates
from topstat.top.methods.full_event.network import RatioNetwork
from topstat.top.methods.full_event.ratio import Reader, Scaling, chunks
from topstat.top.methods.full_event.training import CandidateExamples

# In an epoch, a subsample's background is shown at most this often for each signal event.
_MOST_BACKGROUND = 0.4
_SCALING_ROWS = 50_000
_FEWEST_EVENTS = 100


@dataclass(frozen=True, eq=False)
class ProcessEvents:
    """The signal or the background of one subsample, and its rows among the examples."""

    subsample: int
    signal: bool
    events: Events
    rows: slice


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The examples, whose last inputs say which subsample each belongs to."""

    examples: CandidateExamples
    processes: list[ProcessEvents]
    generated: Floats
    scaling: Scaling

    @classmethod
    def of(cls, training: Simulation, reader: Reader, workers: int | None) -> Self:
        """Read every event's candidates."""
        processes, generated = _processes(training), generated_values(training)
        pieces = [(each.subsample, chunk) for each in processes for chunk in chunks(each.events)]
        read = map_blocks(lambda piece: reader(piece[1]), pieces, workers=workers)
        step = sum(len(each.inputs) for each in read) // _SCALING_ROWS + 1
        scaling = Scaling.of(np.concatenate([each.inputs[::step] for each in read]))
        flags = np.eye(len(training.subsamples), dtype=np.float32)
        for place, (subsample, _) in enumerate(pieces):
            scaled = scaling(read[place])
            flagged = np.hstack([scaled.inputs, np.tile(flags[subsample], (len(scaled.inputs), 1))])
            read[place] = Candidates(flagged, scaled.anchors, scaled.counts)

        classes = [_classes(each, training.parameter, generated) for each in processes]
        examples = CandidateExamples(
            candidates=Candidates.concatenate(read),
            values=reader.scaled(generated),
            classes=np.concatenate(classes),
            subsamples=np.concatenate([np.full(len(p.events), p.subsample) for p in processes]),
            shown=np.concatenate(
                [_shown(p, c, training) for p, c in zip(processes, classes, strict=True)]
            ),
        )
        return cls(examples, processes, generated, scaling)

    def specialised(self, network: RatioNetwork, subsample: int) -> RatioNetwork:
        """The network for one subsample, whose flag has become part of the first bias."""
        first, inputs = network.layers[0], len(self.scaling.centres)
        first = np.column_stack([first[:, :inputs], first[:, inputs + subsample] + first[:, -1]])
        return RatioNetwork([first, *network.layers[1:]], network.sharpest)


def generated_values(training: Simulation) -> Floats:
    """The parameter's values in the signal."""
    columns = [part.signal.numbers(training.parameter) for part in training.subsamples]
    return np.unique(np.concatenate(columns))


def usable_events(events: Events, where: str, *, signed: bool = False) -> Events:
    """Those with a weight, if there are enough. None may be negative, unless they are `signed`."""
    if not signed and np.any(events.weights < 0):
        raise InputError(
            f"{where} has negative weights; use another method, or samples with positive weights"
        )
    events = events.take(events.weights != 0)
    if len(events) < _FEWEST_EVENTS:
        raise InputError(
            f"{where} has {len(events)} training events, and the method needs "
            f"{_FEWEST_EVENTS}; simulate more, or merge subsamples"
        )
    return events


def _processes(training: Simulation) -> list[ProcessEvents]:
    processes, first = [], 0
    for index, part in enumerate(training.subsamples):
        for name, events in (("signal", part.signal), ("background", part.background)):
            if events is None:
                continue
            events = usable_events(events, f"the {name} of {part.name!r}", signed=True)
            rows = slice(first, first + len(events))
            processes.append(ProcessEvents(index, name == "signal", events, rows))
            first = rows.stop
    return processes


def _classes(process: ProcessEvents, parameter: str, generated: Floats) -> Ints:
    if process.signal:
        return np.searchsorted(generated, process.events.numbers(parameter))
    return np.full(len(process.events), len(generated))


def _shown(process: ProcessEvents, classes: Ints, training: Simulation) -> Floats:
    """In proportion to the weights within each class, signs included, and about once an event."""
    weights, sizes = process.events.weights, np.bincount(classes).astype(np.float64)
    if not process.signal:
        most = _MOST_BACKGROUND * len(training.subsamples[process.subsample].signal)
        sizes = np.minimum(sizes, most)
    if np.any(np.bincount(classes, weights)[classes] <= 0):
        name = training.subsamples[process.subsample].name
        raise InputError(
            f"the weights of a sample in {name!r} add up to zero or less; simulate more"
        )
    return weights * sizes[classes] / np.bincount(classes, np.abs(weights))[classes]

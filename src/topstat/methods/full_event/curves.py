"""The matrix element's curve, as further inputs of an event's candidates."""

import numpy as np

from topstat.events.table import Events
from topstat.likelihood.unbinned.density import Axis
from topstat.matrix_element.grid import Grid
from topstat.matrix_element.measured import Measured
from topstat.matrix_element.signal import MatrixElement
from topstat.matrix_element.tables import table_of
from topstat.methods.full_event.candidates import Candidates
from topstat.methods.matrix_element.blend import Evidence
from topstat.methods.ratios import peak_summaries


def with_curves(
    candidates: Candidates, events: Events, model: MatrixElement, axis: Axis
) -> Candidates:
    """Adds the curve at every other node, its level and peak, and its height at each anchor.

    The last anchor moves to the peak.
    """
    logs, nothing = table_of(model, Grid(axis))(Measured.of(events)), np.zeros(len(events))
    # The cross-section falls nearly as m⁻⁵, which would pull every peak down.
    logs += 5 * np.log(axis.nodes / axis.reference)
    (shape, _), traits = Evidence.of(axis, logs, nothing, nothing)
    peak, prominence = peak_summaries(shape, axis).values()
    event = np.repeat(np.arange(len(events)), candidates.counts)
    anchors = np.column_stack([candidates.anchors[:, :-1], peak[event]])
    nearest = np.clip(np.rint((anchors - axis.low) / axis.spacing), 0, axis.size - 1).astype(int)
    whole = np.column_stack([shape[:, ::2], traits[:, 0], peak, prominence])
    inputs = np.hstack([candidates.inputs, whole[event], shape[event[:, None], nearest]])
    return Candidates(inputs.astype(np.float32), anchors, candidates.counts)

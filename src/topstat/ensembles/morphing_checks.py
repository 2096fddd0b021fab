"""What a morphed model's own test adds to the verdict. Its own toys cannot test a morphing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from topstat._support.errors import InputError
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.verdict import VerdictCheck
from topstat.formats.pyhf.names import INTERPOLATED
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel

UNTESTED = "morphing"

_RECORD = "morphing_test"
_NO_TEST = (
    "The morphing is untested, and toys from the model itself cannot test it. Leaving a sample "
    "out can, with four generated values for a quadratic or three for a line; so can toys from "
    "simulated events."
)
_NO_SPARE = (
    "The polynomial goes through all the hypotheses, so none is left to test it. Add some between "
    "them, or state its degree if that is exact."
)


def with_morphing_checks(workspace: Workspace, checks: Sequence[VerdictCheck]) -> Workspace:
    """A morphed workspace that remembers its test, beside its bins. Any other stays as it is."""
    if not workspace.binning:
        return workspace
    provenance = _recorded(workspace.binning.provenance, checks)
    return replace(workspace, binning=replace(workspace.binning, provenance=provenance))


def model_with_morphing_checks(
    model: HistogramModel, checks: Sequence[VerdictCheck]
) -> HistogramModel:
    """The same for a model, which keeps the test when it is saved or written as a workspace."""
    source = model.as_set()
    return HistogramModel(replace(source, notes=_recorded(source.notes, checks)))


def morphing_checks(model: Likelihood, *, own_toys: bool) -> list[VerdictCheck]:
    """Those that a model remembers. With none, its `own_toys` are inconclusive."""
    if not isinstance(model, BinnedModel):
        return []
    untested = own_toys and model.parameters.poi in model.specification.notes.get(INTERPOLATED, ())
    check = VerdictCheck(
        "hypotheses", Estimate(), math.nan, math.nan, "inconclusive", reason=_NO_SPARE
    )
    return [*_of_morphs(model, own_toys=own_toys), *[check] * untested]


def _of_morphs(model: BinnedModel, *, own_toys: bool) -> list[VerdictCheck]:
    if not _is_morphed(model.specification.notes):
        return []
    try:
        checks = TypeAdapter(list[VerdictCheck]).validate_python(
            model.specification.notes.get(_RECORD, [])
        )
    except ValidationError as error:
        raise InputError(
            f"the {_RECORD} in the model's notes or its .bins.json is damaged"
        ) from error
    read = (name for poi in model.parameters.pois for name in model.parameters.inputs_of(poi))
    if checks or not own_toys or model.configuration.confined.keys().isdisjoint(read):
        return checks
    return [VerdictCheck(UNTESTED, Estimate(), math.nan, math.nan, "inconclusive", reason=_NO_TEST)]


def _recorded(notes: Mapping[str, Any], checks: Sequence[VerdictCheck]) -> Mapping[str, Any]:
    record = TypeAdapter(list[VerdictCheck]).dump_python(
        list(checks), mode="json", exclude_none=True
    )
    return {**notes, _RECORD: record} if _is_morphed(notes) else notes


def _is_morphed(notes: Mapping[str, Any]) -> bool:
    return "morphing_degree" in notes

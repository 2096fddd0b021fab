"""What a morphed workspace's own test adds to the verdict. Its own toys cannot test a morphing."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from topstat._support.errors import InputError
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.verdict import Check
from topstat.formats.pyhf.workspace import Workspace
from topstat.model.base import Likelihood
from topstat.model.binned.model import BinnedModel

UNTESTED = "morphing"

# `build_workspace` leaves this entry of the provenance empty, for the test to fill.
_RECORD = "morphing_test"
_NO_TEST = (
    "The morphing is untested, and toys from the model itself cannot test it. Leaving a sample "
    "out can, with four generated values for a quadratic or three for a line; so can toys from "
    "simulated events."
)


def with_morphing_checks(workspace: Workspace, checks: Sequence[Check]) -> Workspace:
    """A morphed workspace that remembers its test, beside its bins. Any other stays as it is."""
    if not (workspace.binning and _is_morphed(workspace)):
        return workspace
    record = TypeAdapter(list[Check]).dump_python(list(checks), mode="json", exclude_none=True)
    provenance = {**workspace.binning.provenance, _RECORD: record}
    return replace(workspace, binning=replace(workspace.binning, provenance=provenance))


def morphing_checks(model: Likelihood, *, own_toys: bool) -> list[Check]:
    """Those that a model remembers. With none, its `own_toys` are inconclusive."""
    if not (isinstance(model, BinnedModel) and _is_morphed(model.workspace)):
        return []
    binning = model.workspace.binning
    assert binning
    try:
        checks = TypeAdapter(list[Check]).validate_python(binning.provenance[_RECORD])
    except ValidationError as error:
        raise InputError(f"the {_RECORD} in the workspace's .bins.json is damaged") from error
    if checks or not own_toys or not binning.poi or binning.poi.name != model.parameters.poi:
        return checks
    return [Check(UNTESTED, Estimate(), math.nan, math.nan, "inconclusive", reason=_NO_TEST)]


def _is_morphed(workspace: Workspace) -> bool:
    return bool(workspace.binning and _RECORD in workspace.binning.provenance)

"""Applying a JSON patch, or one patch of a pyhf PatchSet, to a workspace."""

from typing import Any

import jsonpatch
import jsonpointer
import pyhf

from topstat.errors import InputError, unknown_name
from topstat.likelihood.binned.checks import Spec, check_schema

_LONGEST_MESSAGE = 120


def apply_patch(spec: Spec, content: Any, name: str | None) -> Any:
    """A copy of `spec` changed by `content`: a list of operations, or a PatchSet."""
    if isinstance(content, dict):
        operations = _pick(spec, content, name)
    elif name is not None:
        raise InputError(f"is one patch, not a PatchSet, so leave out the name {name!r}")
    else:
        check_schema(content, "jsonpatch.json")
        operations = content
    try:
        return jsonpatch.apply_patch(spec, operations)
    except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError) as error:
        raise InputError(
            f"does not apply to this workspace: {str(error)[:_LONGEST_MESSAGE]}"
        ) from error


def _pick(spec: Spec, patchset: Spec, name: str | None) -> Any:
    if "patches" not in patchset:
        raise InputError("is neither a JSON patch (a list of operations) nor a pyhf PatchSet")
    check_schema(patchset, "patchset.json")
    # Patches address samples by position, so on another workspace they would land silently wrong.
    for algorithm, digest in patchset["metadata"]["digests"].items():
        if pyhf.utils.digest(spec, algorithm) != digest.lower():
            raise InputError(
                f"was made for another workspace (the {algorithm} digests differ); "
                "apply it to the unchanged background-only file"
            )
    names = [patch["metadata"]["name"] for patch in patchset["patches"]]
    if name is None and len(names) > 1:
        raise InputError(f"holds {len(names)} patches; name one, as in FILE:{names[0]}")
    if name is not None and name not in names:
        raise unknown_name("patch", name, names)
    if names.count(name) > 1:
        raise InputError(f"holds several patches named {name!r}; rename one")
    return patchset["patches"][names.index(name) if name else 0]["patch"]

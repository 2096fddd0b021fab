"""Applying a JSON patch, or one patch of a pyhf PatchSet, to a workspace."""

import copy
import json
from typing import Any

import jsonpatch
import jsonpointer

from topstat._support.errors import InputError, unknown_name
from topstat._support.storage.files import check_nesting
from topstat.formats.pyhf.checks import Spec, check_schema

MOST_COPIED = 8 << 20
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
        return _applied(spec, operations)
    except (
        jsonpatch.JsonPatchException,
        jsonpointer.JsonPointerException,
        TypeError,
        LookupError,
        RecursionError,
    ) as error:
        raise InputError(
            f"does not apply to this workspace: {str(error)[:_LONGEST_MESSAGE]}"
        ) from error


def _applied(spec: Spec, operations: list[Spec]) -> Any:
    # Each copy can double the workspace, so a few dozen could fill any memory.
    patched, copied = copy.deepcopy(spec), 0
    for operation in operations:
        if operation.get("op") == "copy" and isinstance(operation.get("from"), str):
            copied += len(
                json.dumps(jsonpointer.resolve_pointer(patched, operation["from"]), default=str)
            )
        if copied > MOST_COPIED:
            raise InputError(f"copies more than {MOST_COPIED >> 20} MiB, which is the limit")
        patched = jsonpatch.apply_patch(patched, [operation], in_place=True)
    check_nesting(patched)
    return patched


def _pick(spec: Spec, patchset: Spec, name: str | None) -> Any:
    import pyhf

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

"""What the inputs' notes become in a combination. No analysis's blinding phrase is carried over."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic_core import to_json

from topstat._support.errors import InputError
from topstat.combination.part import Part
from topstat.ensembles.morphing_checks import model_with_morphing_checks, morphing_checks
from topstat.formats.pyhf.names import FREE, FREE_UNIT, INTERPOLATED
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.loading import COMBINED
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.specification import Declaration
from topstat.model.binned.truth_bins import NOTE as UNFOLDING


def notes_of(parts: Sequence[Part], parameters: Mapping[str, Declaration]) -> dict[str, Any]:
    """Those that still hold, for the joined `parameters`."""
    given = {part.label: part.source.notes for part in parts}

    def entries(key: str) -> list[Any]:
        return [notes[key] for notes in given.values() if key in notes]

    def joined(key: str) -> dict[str, Any]:
        return {n: x for own in entries(key) if isinstance(own, dict) for n, x in own.items()}

    def listed(key: str) -> set[str]:
        return {str(name) for own in entries(key) if isinstance(own, list) for name in own}

    for own in (each for each in entries("hypothesis") if isinstance(each, dict)):
        for name in (n for n, value in own.items() if joined("hypothesis")[n] != value):
            raise InputError(f"the workspaces are for different values of {name}; choose one")
    stretched = {name: own for name, own in parameters.items() if own.placeholder}
    drivers = {n for part in parts for t in part.source.templates() for n in (*t.shapes, *t.rates)}
    found = {
        "hypothesis": joined("hypothesis"),
        FREE: sorted(n for n in listed(FREE) & stretched.keys() if stretched[n].unit == FREE_UNIT),
        INTERPOLATED: sorted(listed(INTERPOLATED)),
        UNFOLDING: next(iter(entries(UNFOLDING)), None),
        "valid_range": {
            name: np.ravel(np.asarray(own.bounds)).tolist()
            for name, own in parameters.items()
            if own.confined and name in drivers and own.bounds is not None
        },
        # The offset of a published input is known, so the combination must have its own.
        "preparation": {COMBINED: list(given)} if any(entries("preparation")) else None,
    }
    found = {key: each for key, each in found.items() if each}
    if entries("constraints"):
        found["constraints"] = joined("constraints")
    if degrees := entries("morphing_degree"):
        found["morphing_degree"] = max(filter(None, degrees), default=None)
    return found


def with_morphing_tests(model: HistogramModel, inputs: Mapping[str, BinnedModel]) -> HistogramModel:
    """One input's test does not vouch for another's morph, so an untested one is recorded too."""
    if not any(morphing_checks(each, own_toys=False) for each in inputs.values()):
        return model
    checks = [
        replace(check, name=f"{check.name} in {label}")
        for label, each in inputs.items()
        for check in morphing_checks(each, own_toys=True)
        # The notes already say which hypotheses are interpolated.
        if check.name != "hypotheses"
    ]
    source = model_with_morphing_checks(model, checks).specification
    # An untested morph has no numbers, and JSON has no NaN.
    notes = json.loads(to_json(source.notes, inf_nan_mode="null"))
    return HistogramModel(replace(source, notes=notes))

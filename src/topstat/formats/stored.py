"""topstat's own file of a binned model: its specification, as plain JSON."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, check_unique, located
from topstat._support.storage.files import LARGEST_NUMBER, check_format
from topstat._support.storage.settings import Settings
from topstat.model.binned.binning import StoredBinning
from topstat.model.binned.interpolation import HistosysCode, NormsysCode
from topstat.model.binned.joint_counts import StoredJointCounts, stored_entry
from topstat.model.binned.morphing import Basis, Morphing
from topstat.model.binned.specification import (
    Channel,
    Declaration,
    PerBin,
    PerBinKind,
    Shaping,
    Specification,
    Template,
)

KIND = "binned"

_FORMAT = 2
_Number = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
_Count = Annotated[_Number, Field(ge=0)]
_Factor = Annotated[_Number, Field(gt=0)]


def to_dict(source: Specification) -> dict[str, Any]:
    """The file's contents."""
    return {
        "format": _FORMAT,
        "model": KIND,
        "pois": list(source.pois),
        "parameters": {name: _declaration(own) for name, own in source.parameters.items()},
        "formulas": dict(source.formulas),
        "channels": [_channel(channel) for channel in source.channels],
        "histosys": source.histosys,
        "normsys": source.normsys,
        "asimov": source.asimov,
        "notes": dict(source.notes),
        **stored_entry(source.overlapping),
        **_if_any(groups={name: list(members) for name, members in source.groups.items()}),
    }


def from_dict(content: Mapping[str, Any]) -> Specification:
    """The inverse of `to_dict`."""
    check_format(content, newest=_FORMAT)
    stored, channels = _StoredModel.from_dict(content), []
    check_unique("channel", (channel.name for channel in stored.channels))
    for channel in stored.channels:
        with located(f"channel {channel.name!r}"):
            channels.append(channel.build())
    parameters = {name: Declaration(**dict(own)) for name, own in stored.parameters.items()}
    codes = stored.histosys, stored.normsys
    return Specification(
        channels,
        parameters,
        stored.formulas,
        tuple(stored.pois),
        *codes,
        stored.asimov,
        stored.notes,
        tuple(each.build() for each in stored.same_events),
        stored.groups,
    )


def _declaration(own: Declaration) -> dict[str, Any]:
    usual = asdict(Declaration())
    given = {key: each for key, each in asdict(own).items() if not np.array_equal(each, usual[key])}
    for key in given.keys() & {"start", "bounds", "measured", "error", "tau"}:
        numbers = np.clip(np.array(given[key], np.float64), -LARGEST_NUMBER, LARGEST_NUMBER)
        given[key] = numbers.reshape((-1, 2) if key == "bounds" else -1).tolist()
    return given


def _channel(channel: Channel) -> dict[str, Any]:
    return {
        "name": channel.name,
        "observed": channel.observed.tolist(),
        "squared_weights": _listed(channel.squared_weights),
        "binning": channel.binning and channel.binning.to_dict(),
        "amounts": dict(channel.amounts),
        "samples": [_template(template) for template in channel.templates],
    }


def _template(template: Template) -> dict[str, Any]:
    moving = {name: _morphing(each) for name, each in template.shape_morphings.items()}
    shaping = template.shaping != "linear" and template.shaping
    return {
        "name": template.name,
        "process": template.process,
        "nominal": template.nominal.tolist(),
        "factors": list(template.factors),
        "rates": {name: list(pair) for name, pair in template.rates.items()},
        "shapes": {name: shift.tolist() for name, shift in template.shapes.items()},
        "per_bin": {
            name: [kind, _listed(errors)] for name, (kind, errors) in template.per_bin.items()
        },
        **_morphing(template.morphing),
        **_if_any(shape_morphings=moving, shaping=shaping, widths=dict(template.widths)),
    }


def _if_any(**entries: Any) -> dict[str, Any]:
    return {key: entry for key, entry in entries.items() if entry}


def _morphing(morphing: Morphing | None) -> dict[str, Any]:
    return {
        "bases": [asdict(basis) for basis in morphing.bases] if morphing else [],
        "coefficients": morphing.coefficients.ravel().tolist() if morphing else [],
    }


def _listed(values: Floats | None) -> list[float] | None:
    return None if values is None else values.tolist()


def _array(what: str, values: list[float] | None, size: int) -> Floats:
    if values is None or len(values) != size:
        raise InputError(f"{what} must be {size} numbers")
    return np.array(values, np.float64)


class _StoredParameter(Settings):
    start: list[_Number] | None = None
    bounds: list[tuple[_Number, _Number]] | None = None
    fixed: bool | None = None
    measured: list[_Number] | None = None
    error: list[_Factor] | None = None
    group: str | None = None
    tau: list[_Factor] | None = None
    origin: _Number = 0.0
    unit: _Factor = 1.0
    placeholder: bool = False
    confined: bool = False
    error_below: _Factor | None = None
    flat: bool = False
    soft: bool = False
    penalty: bool = False
    bins: dict[Annotated[int, Field(strict=False)], str] | None = None


class _StoredBasis(Settings):
    parameter: str
    reference: _Number
    knots: Annotated[tuple[_Number, ...], Field(max_length=1100)]
    degree: int


class _StoredMorphing(Settings):
    bases: Annotated[list[_StoredBasis], Field(max_length=30)] = []
    coefficients: list[_Number] = []

    def morphing(self, columns: int) -> Morphing:
        bases = tuple(Basis(**dict(basis)) for basis in self.bases)
        shape = (*(basis.size for basis in bases), columns)
        coefficients = _array("the coefficients", self.coefficients, math.prod(shape))
        return Morphing(bases, coefficients.reshape(shape))


class _StoredSample(_StoredMorphing):
    name: str
    process: str | None = None
    nominal: list[_Number]
    factors: list[str] = []
    rates: dict[str, tuple[_Factor, _Factor]] = {}
    shapes: dict[str, tuple[list[_Number], list[_Number]]] = {}
    per_bin: dict[str, tuple[PerBinKind, list[_Number] | None]] = {}
    shape_morphings: dict[str, _StoredMorphing] = {}
    shaping: Shaping = "linear"
    widths: dict[str, _Factor] = {}

    def build(self, bins: int) -> Template:
        shapes = {
            name: np.array([_array(f"each part of {name!r}", part, bins) for part in parts])
            for name, parts in self.shapes.items()
        }
        per_bin = {
            name: PerBin(kind, None if kind == "shapefactor" else _array(name, errors, bins))
            for name, (kind, errors) in self.per_bin.items()
        }
        morphing = self.morphing(bins) if self.bases or self.coefficients else None
        moving = {name: each.morphing(2 * bins) for name, each in self.shape_morphings.items()}
        for name, each in moving.items():
            if name not in shapes or not morphing or _spans(each) != _spans(morphing):
                raise InputError(
                    f"the morphing of {name!r} needs its shape, and the sample's range"
                )
        nominal = _array("the nominal", self.nominal, bins)
        parts = self.factors, self.rates, shapes, per_bin, morphing, self.process, moving
        return Template(self.name, nominal, *parts, self.shaping, self.widths)


def _spans(morphing: Morphing) -> list[tuple[str, tuple[float, float]]]:
    return [(basis.parameter, basis.span) for basis in morphing.bases]


class _StoredChannel(Settings):
    name: str
    observed: Annotated[list[_Count], Field(min_length=1)]
    squared_weights: list[_Count] | None = None
    binning: StoredBinning | None = None
    amounts: dict[str, str | None] = {}
    samples: Annotated[list[_StoredSample], Field(min_length=1)]

    def build(self) -> Channel:
        bins, templates = len(self.observed), []
        check_unique("sample", (sample.name for sample in self.samples))
        for sample in self.samples:
            with located(f"sample {sample.name!r}"):
                templates.append(sample.build(bins))
        binning, squares = self.binning.build() if self.binning else None, self.squared_weights
        if binning and binning.bins != bins:
            raise InputError(f"its binning has {binning.bins} bins, and its data have {bins}")
        weights = None if squares is None else _array("the squared weights", squares, bins)
        return Channel(
            self.name, templates, np.array(self.observed), weights, binning, self.amounts
        )


class _StoredModel(Settings):
    format: int
    model: Literal["binned"]
    pois: list[str]
    parameters: dict[str, _StoredParameter] = {}
    formulas: dict[str, str] = {}
    channels: Annotated[list[_StoredChannel], Field(min_length=1)]
    histosys: HistosysCode = "code4p"
    normsys: NormsysCode = "code4"
    asimov: str | None = None
    notes: dict[str, Any] = {}
    same_events: list[StoredJointCounts] = []
    groups: dict[str, list[str]] = {}

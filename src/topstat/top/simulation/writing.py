"""Small Parquet files that any reader gets right.

Values stay in physical units. Rounding leaves few distinct values, or most bits of a float32 at
zero, and Parquet's own encodings and zstd do the rest.
"""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from topstat._support.arrays import Floats
from topstat._support.storage.files import FORMAT, AnyPath, atomic_file
from topstat.events.table import Events
from topstat.top.simulation.collisions import flat

METADATA_KEY = "topstat"


def _cell_centres(values: Floats, *, step: Any) -> Floats:
    """Cuts on a multiple of `step` then select what they did before rounding."""
    return (np.floor(values / step) + 0.5) * step


def _relative(values: Floats, *, bits: int) -> Floats:
    """Cell centres, with 2^bits cells between one power of two and the next. Zero stays zero."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(_cell_centres(mantissa, step=0.5 ** (bits + 1)), exponent) * (values != 0)


def _nearest(values: Floats, *, step: float) -> Floats:
    return np.round(values / step) * step


def _significant(values: Floats, *, bits: int) -> Floats:
    mantissa, exponent = np.frexp(values)
    return np.ldexp(_nearest(mantissa, step=0.5**bits), exponent)


# Each step is well below the resolution. A grid of 256 cells makes a dictionary index one byte.
_ROUNDING: dict[str, Callable[[Floats], Floats]] = {
    "weight": partial(_significant, bits=6),
    "cos_theta_lepton": partial(_cell_centres, step=0.01),
    "cos_theta_hadron": partial(_cell_centres, step=0.01),
    "lepton_pt": partial(_relative, bits=7),
    "lepton_eta": partial(_cell_centres, step=0.01),
    "lepton_phi": partial(_cell_centres, step=np.pi / 256),
    "met": partial(_relative, bits=6),
    "met_phi": partial(_cell_centres, step=np.pi / 128),
    "jet_pt": partial(_relative, bits=6),
    "jet_eta": partial(_cell_centres, step=0.02),
    "jet_phi": partial(_cell_centres, step=np.pi / 128),
    "jet_mass": partial(_nearest, step=0.5),
    "jet_parton_energy": partial(_relative, bits=6),
    "jet_muon_pt": partial(_significant, bits=5),
    "jet_width": partial(_cell_centres, step=0.005),
    **dict.fromkeys(
        ("decay_length", "decay_significance", "pseudo_ctau", "jetprob_score"),
        partial(_relative, bits=4),
    ),
    "vertex_chi2": partial(_significant, bits=3),
    **dict.fromkeys(("vertex_mass", "pass1_mass", "pass2_mass"), partial(_nearest, step=0.05)),
    **{f"{of}_pt_fraction": partial(_nearest, step=0.02) for of in ("vertex", "pass1", "pass2")},
}
_ROUNDING |= {f"lepton2_{name}": _ROUNDING[f"lepton_{name}"] for name in ("pt", "eta", "phi")}
# These come out smaller as streams of bytes, and the other columns as dictionaries.
_SPLIT = ("lepton_pt", "lepton2_pt", "met", "jet_pt", "jet_parton_energy")


def write_sample(path: AnyPath, events: Events, provenance: Mapping[str, Any]) -> None:
    """Round the events and write them, with their provenance in the schema's metadata."""
    table = pa.table({name: _column(name, events[name]) for name in events.columns})
    record = json.dumps({"format": FORMAT, **provenance})
    leaves = {
        field.name: f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name
        for field in table.schema
    }
    encodings = {leaves[name]: "BYTE_STREAM_SPLIT" for name in _SPLIT if name in leaves}
    encodings["event_id"] = "DELTA_BINARY_PACKED"
    with atomic_file(path) as draft:
        pq.write_table(
            table.replace_schema_metadata({METADATA_KEY: record}),
            draft,
            compression="zstd",
            compression_level=19,
            column_encoding=encodings,
            use_dictionary=[leaf for leaf in leaves.values() if leaf not in encodings],
        )


def _column(name: str, values: Any) -> pa.Array:
    if isinstance(values, ak.Array):
        offsets = pa.array(np.cumsum([0, *ak.to_list(ak.num(values))]), pa.int32())
        return pa.ListArray.from_arrays(offsets, _column(name, flat(values)))
    if name == "event_id":
        return pa.array(values, pa.int64())
    if values.dtype.kind == "i":
        return pa.array(values, pa.int8())
    rounded = _ROUNDING[name](values) if name in _ROUNDING else values
    return pa.array(rounded.astype(np.float32))

"""Applying a layout to a file's branches."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from topstat.errors import InputError, located
from topstat.events.expressions import describe, evaluate_flat
from topstat.events.jagged import Jagged, spread
from topstat.events.layouts import Layout, Leptons, Particles, Rule, choose
from topstat.events.operations import condition, delta_phi
from topstat.events.selection import pick_jets
from topstat.events.table import LAYOUT, Events

_GEV_PER_UNIT = {"GeV": 1.0, "MeV": 1e-3}


@dataclass(frozen=True)
class _Branches:
    table: Events
    gev_per_unit: float

    def value(self, rule: Rule | None, counts: np.ndarray | None = None) -> np.ndarray:
        """A rule's value for each event, or, given their counts, for each particle."""
        expression = choose(rule or (), self.table.columns)
        value = evaluate_flat(expression, self.table)
        with located(describe(expression)):
            if counts is not None:
                value = spread(value, counts)
            if isinstance(value, Jagged):
                raise InputError("it must have one value per event, not a list")
            if value.dtype.kind not in "biuf":
                raise InputError("it must be a number")
        return value

    def gev(self, rule: Rule | None, counts: np.ndarray | None = None) -> np.ndarray:
        return self.value(rule, counts) * self.gev_per_unit

    def mask(self, rule: Rule, counts: np.ndarray) -> np.ndarray:
        value = self.value(rule, counts)
        with located(describe(choose(rule, self.table.columns))):
            return condition(value)

    def counts(self, particles: Particles) -> np.ndarray:
        expression = choose(particles.pt or particles.px or (), self.table.columns)
        value = evaluate_flat(expression, self.table)
        return value.counts if isinstance(value, Jagged) else np.ones(len(value), dtype=np.int64)

    def momenta(self, particles: Particles, counts: np.ndarray) -> dict[str, np.ndarray]:
        if particles.pt:
            eta, phi = (self.value(rule, counts) for rule in (particles.eta, particles.phi))
            return {"pt": self.gev(particles.pt, counts), "eta": eta, "phi": phi}
        x, y, z = (self.gev(rule, counts) for rule in (particles.px, particles.py, particles.pz))
        pt = np.hypot(x, y)
        return {"pt": pt, "eta": np.arcsinh(z / pt), "phi": np.arctan2(y, x)}


def convert(branches: Events, layout: Layout, *, keep: Collection[str]) -> Events:
    """The canonical columns, and the branches in `keep`. Every event keeps its row."""
    source = _Branches(branches, _GEV_PER_UNIT[layout.unit])
    # What is not finite is refused afterwards, by name.
    with np.errstate(all="ignore"):
        columns = {name: branches[name] for name in keep}
        if layout.event_id:
            columns["event_id"] = source.value(layout.event_id)
        columns["weight"] = source.value(layout.weight).astype(np.float64)
        columns |= {name: source.value(rule) for name, rule in layout.extra.items()}
        columns |= _missing_energy(source, layout)
        lepton = _leading_lepton(source, layout.leptons)
        if "lepton_count" in keep:
            del lepton["lepton_count"]
        jets, selected = _jets(source, layout, lepton)
    jets[LAYOUT] = np.full(len(branches), layout.mark, dtype=np.int32)
    return pick_jets(Events(columns | lepton | jets), None if selected.all() else selected)


def _missing_energy(source: _Branches, layout: Layout) -> dict[str, Any]:
    met = layout.met
    if met.pt:
        return {"met": source.gev(met.pt), "met_phi": source.value(met.phi)}
    x, y = source.gev(met.px), source.gev(met.py)
    return {"met": np.hypot(x, y), "met_phi": np.arctan2(y, x)}


def _leading_lepton(source: _Branches, collections: list[Leptons]) -> dict[str, Any]:
    """The selected lepton of highest pT, or zeros, and the number selected."""
    parts = []
    for leptons in collections:
        counts = source.counts(leptons)
        part = source.momenta(leptons, counts)
        part["charge"] = source.value(leptons.charge, counts).astype(np.int8)
        part["flavour"] = source.value(leptons.flavour, counts).astype(np.int8)
        part["row"] = np.repeat(np.arange(len(counts)), counts)
        selected = source.mask(leptons.select, counts)
        parts.append({name: values[selected] for name, values in part.items()})
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    rows = joined.pop("row")
    leading = np.arange(len(rows))
    if (np.diff(rows) <= 0).any():
        order = np.lexsort((-joined["pt"], rows))
        leading = order[np.diff(rows[order], prepend=-1) > 0]
    columns = {"lepton_count": np.bincount(rows, minlength=len(source.table))}
    for name, values in joined.items():
        columns[f"lepton_{name}"] = np.zeros(len(source.table), dtype=values.dtype)
        columns[f"lepton_{name}"][rows[leading]] = values[leading]
    return columns


def _jets(
    source: _Branches, layout: Layout, lepton: dict[str, Any]
) -> tuple[dict[str, Any], np.ndarray]:
    """The jet columns, and which jets are selected."""
    rules = layout.jets
    counts = source.counts(rules)
    jets = source.momenta(rules, counts)
    if rules.mass:
        jets["mass"] = source.gev(rules.mass, counts)
    else:
        energy = source.gev(rules.energy, counts).astype(np.float64)
        momentum = jets["pt"] * np.cosh(jets["eta"].astype(np.float64))
        jets["mass"] = np.sqrt(np.maximum(energy**2 - momentum**2, 0))
    jets["btag"] = source.mask(rules.btag, counts)
    jets |= {name: source.value(rule, counts) for name, rule in rules.extra.items()}
    selected = source.mask(rules.select, counts)
    if rules.lepton_distance:
        pt, eta, phi = (spread(lepton[f"lepton_{name}"], counts) for name in ("pt", "eta", "phi"))
        distance = np.hypot(jets["eta"] - eta, delta_phi(jets["phi"], phi))
        selected = selected & ~((pt > 0) & (distance < rules.lepton_distance))
    columns = {f"jet_{name}": Jagged(values, counts).to_awkward() for name, values in jets.items()}
    return columns, selected

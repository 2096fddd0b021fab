"""Applying a layout to a file's branches."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from topstat._support.errors import InputError, located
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
        leptons = _selected_leptons(source, layout.leptons)
        lepton = _leading_lepton(leptons, len(branches))
        if "lepton_count" in keep:
            del lepton["lepton_count"]
        jets, selected = _jets(source, layout, leptons)
    jets[LAYOUT] = np.full(len(branches), layout.mark, dtype=np.int32)
    return pick_jets(Events(columns | lepton | jets), None if selected.all() else selected)


def _missing_energy(source: _Branches, layout: Layout) -> dict[str, Any]:
    met = layout.met
    if met.pt:
        return {"met": source.gev(met.pt), "met_phi": source.value(met.phi)}
    x, y = source.gev(met.px), source.gev(met.py)
    return {"met": np.hypot(x, y), "met_phi": np.arctan2(y, x)}


def _selected_leptons(source: _Branches, collections: list[Leptons]) -> dict[str, np.ndarray]:
    """Every selected lepton with its event's `row`, by row and then in falling order of pT."""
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
    if (np.diff(joined["row"]) > 0).all():
        return joined
    order = np.lexsort((-joined["pt"], joined["row"]))
    return {name: values[order] for name, values in joined.items()}


def _leading_lepton(leptons: dict[str, np.ndarray], events: int) -> dict[str, Any]:
    """The selected lepton of highest pT, or zeros, and the number selected."""
    rows = leptons["row"]
    leading = np.diff(rows, prepend=-1) > 0
    columns = {"lepton_count": np.bincount(rows, minlength=events)}
    for name, values in leptons.items():
        if name != "row":
            columns[f"lepton_{name}"] = np.zeros(events, dtype=values.dtype)
            columns[f"lepton_{name}"][rows[leading]] = values[leading]
    return columns


def _near_a_lepton(
    jets: dict[str, np.ndarray], counts: np.ndarray, leptons: dict[str, np.ndarray], radius: float
) -> np.ndarray:
    """Which jets are within `radius` in ΔR of any of their event's leptons."""
    # A flat file holds zeros where an event has no lepton.
    real = np.flatnonzero(leptons["pt"] > 0)
    rows = leptons["row"][real]
    # For each lepton, a list with an entry for each jet of its event.
    pairs = Jagged(np.repeat(real, counts[rows]), counts[rows])
    lepton, jet = pairs.values, (np.cumsum(counts) - counts)[rows][pairs.rows] + pairs.positions
    distance = np.hypot(
        jets["eta"][jet] - leptons["eta"][lepton],
        delta_phi(jets["phi"][jet], leptons["phi"][lepton]),
    )
    return np.bincount(jet[distance < radius], minlength=len(jets["eta"])) > 0


def _jets(
    source: _Branches, layout: Layout, leptons: dict[str, np.ndarray]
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
        selected = selected & ~_near_a_lepton(jets, counts, leptons, rules.lepton_distance)
    columns = {f"jet_{name}": Jagged(values, counts).to_awkward() for name, values in jets.items()}
    return columns, selected

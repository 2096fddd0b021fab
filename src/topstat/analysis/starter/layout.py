"""Guessing a layout from the names of a tree's branches."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from topstat.analysis.starter.draft import Draft, choice
from topstat.events.formats import EventFile
from topstat.events.layouts import load_layout
from topstat.inspection.tables import Column, is_identifier, seems_in_mev

NAME = "mine"

# A branch is a collection's name, a quantity and perhaps a mark of the nominal: jet_pt_NOSYS.
_BRANCH = re.compile(
    r"(?P<collection>.+?)_?(?P<quantity>pt|eta|phi|px|py|pz|mass|energy|charge|met|et|e|m|q)"
    r"(_(nosys|nom|nominal))?",
    re.IGNORECASE,
)
_SYNONYMS = {"e": "energy", "m": "mass", "q": "charge", "et": "pt", "met": "pt"}
_NOT_RECONSTRUCTED = re.compile(r"^(gen|mc)|truth|true|parton|trig|fat|large|^ljet|ak8|kt10", re.I)
_JETS = re.compile(r"jet|anti_?kt|^ak4", re.IGNORECASE)
_MISSING_ENERGY = re.compile(r"(^|_)met|met$|miss", re.IGNORECASE)
_FLAVOURS = {11: r"(^|_)el|electron", 13: r"(^|_)mu|muon", 0: r"lep"}
_TAG = re.compile(r"b_?tag|tagged|isb|csv|deep|mv2|dl1|gn2", re.IGNORECASE)
_NOT_A_TAG = re.compile(r"sf|weight|eff", re.IGNORECASE)
_LHC_DETECTOR = "nanoaod"

Collections = dict[str, dict[str, str]]


def guess_layout(file: EventFile) -> dict[str, Any] | None:
    """A layout's tables, if the file seems to hold leptons, lists of jets and missing energy."""
    branches = [name for name in file.branches if name.isidentifier()]
    collections = _collections(branches)
    met = next(_named(_MISSING_ENERGY, collections, ("pt", "phi"), ("px", "py")), None)
    particles = ("pt", "eta", "phi"), ("px", "py", "pz")
    jets = next(_named(_JETS, collections, *particles), None)
    leptons: list[dict[str, Any]] = []
    for flavour, pattern in _FLAVOURS.items():
        found = next(_named(re.compile(pattern, re.IGNORECASE), collections, *particles), None)
        # A list of all leptons would repeat the electrons and muons.
        if found and (flavour or not leptons):
            charge = collections[found[0]].get("charge")
            leptons.append(found[1] | ({"charge": charge} if charge else {}) | {"flavour": flavour})
    if not (met and jets and leptons):
        return None
    name, rules = jets
    momenta = Column.read(file, next(iter(rules.values())))
    if momenta is None or momenta.counts is None or not len(momenta.values):
        return None
    size = next((key for key in ("mass", "energy") if key in collections[name]), None)
    rules |= {size: collections[name][size]} if size else {"mass": "0"}
    rules["btag"] = _tag_rule(file, [each for each in branches if each.startswith(name)])
    layout: dict[str, Any] = {
        "unit": "MeV" if seems_in_mev(np.nanmedian(np.abs(momenta.values))) else "GeV"
    }
    if identifier := next(filter(is_identifier, branches), None):
        layout["event_id"] = identifier
    # Any other name is given sample by sample, where a misspelling cannot pass for data.
    layout |= {"weight": ["weight", "1"]} if "weight" in branches else {}
    return layout | {"leptons": leptons, "jets": rules, "met": met[1]}


def describe_layout(layout: dict[str, Any], draft: Draft) -> None:
    """Write it, with the resolutions of an LHC detector."""
    table = f"layouts.{NAME}"
    draft.comment(table, "How the branches become lepton_pt, jet_pt, jet_btag, met, ..., in GeV.")
    for key, value in layout.items():
        if key == "jets":
            draft.comment(table, "Add select = ... for the jets' quality.")
        draft.set(table, key, value)
    draft.comment(f"{table}.fit", "Round figures for an LHC detector: put in your own.")
    for key, value in load_layout(_LHC_DETECTOR).fit.items():
        draft.set(f"{table}.fit", key, value)


def _collections(branches: Iterable[str]) -> Collections:
    """Each collection's branches by quantity, the plainest name first."""
    found: Collections = defaultdict(dict)
    # A transverse energy serves only where there is no pT.
    for branch in sorted(branches, key=lambda name: name.lower().endswith("et")):
        if (match := _BRANCH.fullmatch(branch)) and not _NOT_RECONSTRUCTED.search(branch):
            quantity = match["quantity"].lower()
            found[match["collection"]].setdefault(_SYNONYMS.get(quantity, quantity), branch)
    for branch in branches:
        if branch in found and _MISSING_ENERGY.search(branch):
            found[branch].setdefault("pt", branch)
    return {name: found[name] for name in sorted(found, key=len)}


def _named(
    pattern: re.Pattern[str], collections: Collections, *choices: tuple[str, ...]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The collections of such a name that have one of these sets of quantities, with that set."""
    for name, branches in collections.items():
        for quantities in choices:
            if pattern.search(name) and set(quantities) <= branches.keys():
                yield name, {quantity: branches[quantity] for quantity in quantities}


def _tag_rule(file: EventFile, branches: Iterable[str]) -> str:
    """A lone flag is the tag. Only the user knows which of several to take, or a score's cut."""
    flags, scores = [], []
    for branch in branches:
        column = _TAG.search(branch) and not _NOT_A_TAG.search(branch) and Column.read(file, branch)
        if column and len(column.values):
            if np.isin(column.values, (0, 1)).all():
                flags.append(branch if column.values.dtype == bool else f"{branch} > 0")
            else:
                scores.append(f"{branch} > CUT")
    if len(flags) == 1 or not (flags or scores):
        return next(iter(flags), "false")
    return choice(f"your b-tagging working point: {', '.join(flags + scores)}")

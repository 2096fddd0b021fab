"""The names and labels by which histograms' axes and bins are matched."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError

# What ROOT and hist call an axis that was given no name.
_UNNAMED = re.compile(r"|[xyz]axis|Axis \d+")
_DECORATION = re.compile(r"\[.*\]|[(/] ?[kMGT]eV.*|\\(mathrm|text|rm)|[\W_]")


@dataclass(frozen=True)
class Axis:
    """The `names` that an axis was stored under or given, and its bins' `labels` if it has any."""

    names: frozenset[str] = frozenset()
    labels: tuple[str, ...] | None = None

    def joined(self, other: "Axis") -> "Axis":
        """All that is known of an axis that two histograms share."""
        return Axis(self.names | other.names, self.labels or other.labels)


def read_axes(stored: Sequence[Any]) -> tuple[list[Axis], list[Floats], list[Ints]]:
    """UHI axes, their edges, and the order in which each one's bins lie between those."""
    axes, edges, orders = zip(*map(_read_axis, stored), strict=True)
    uses = Counter(name for axis in axes for name in axis.names)
    telling = {name for name, count in uses.items() if count == 1 and not _UNNAMED.fullmatch(name)}
    return [replace(each, names=each.names & telling) for each in axes], [*edges], [*orders]


def _read_axis(axis: Any) -> tuple[Axis, Floats, Ints]:
    """A title counts as a name, since that is where uproot stores the name of a hist's axis."""
    order = np.arange(len(axis))
    if hasattr(axis, "member"):
        names = frozenset(str(axis.member(key)) for key in ("fName", "fTitle"))
        return Axis(names, _root_labels(axis)), np.array(axis.edges(), dtype=np.float64), order
    names = frozenset(str(getattr(axis, key, None) or "") for key in ("name", "label"))
    if not axis.traits.discrete:
        return Axis(names), np.array([axis[0][0], *(high for _, high in axis)], np.float64), order
    values, edges = list(axis), np.arange(len(axis) + 1.0)
    whole = all(isinstance(value, int) for value in values)
    if values and whole and max(values) - min(values) == len(values) - 1:
        return Axis(names), min(values) + edges, np.argsort(values)
    return Axis(names, tuple(map(str, values))), edges, order


def axis_order(own: Sequence[Axis], wanted: Sequence[Axis]) -> list[int]:
    """For each wanted axis, the own one that shares a name with it, or else the next one left."""
    pairs = [(j, i) for j, w in enumerate(wanted) for i, o in enumerate(own) if w.names & o.names]
    if len(set((named := dict(pairs)).values())) < len(pairs):
        ours, theirs = (", ".join("/".join(sorted(a.names)) for a in x) for x in (own, wanted))
        raise InputError(f"the axes {ours} contradict {theirs}; name them alike")
    # Titles have units and markup: "p_{T} [GeV]" is pt.
    alike = [
        (j, i)
        for (j, w), (i, o) in product(enumerate(wanted), enumerate(own))
        if j not in named and i not in named.values() and _symbols(w) & _symbols(o)
    ]
    if len(set(dict(alike).values())) == len(alike):
        named |= alike
    others = (index for index in range(len(own)) if index not in named.values())
    return [named[j] if j in named else next(others) for j in range(len(wanted))]


def _symbols(axis: Axis) -> set[str]:
    return {_DECORATION.sub("", name).casefold() for name in axis.names} - {""}


def label_order(own: Axis, wanted: Axis) -> Ints | None:
    """For each wanted bin, the own one with its label; or None if they need no matching."""
    if not (own.labels and wanted.labels) or own.labels == wanted.labels:
        return None
    ours, theirs = Counter(own.labels), Counter(wanted.labels)
    if odd := sorted((ours - theirs) + (theirs - ours)):
        raise InputError(
            f"the bins' labels differ: {', '.join(own.labels)} against {', '.join(wanted.labels)}; "
            f"give both the same categories, {odd[0]!r} too, even where it is empty"
        )
    order = np.empty(len(own.labels), dtype=np.int64)
    order[np.argsort(wanted.labels, kind="stable")] = np.argsort(own.labels, kind="stable")
    return order


def _root_labels(axis: Any) -> tuple[str, ...] | None:
    """ROOT lists labels in the order in which they were set, each with its bin's number."""
    given, labels = list(axis.member("fLabels", none_if_missing=True) or ()), [""] * len(axis)
    for index, label in enumerate(given):
        number = label.member("@fUniqueID", none_if_missing=True) or index + 1
        if number <= len(labels):
            labels[number - 1] = str(label)
    return tuple(labels) if any(labels) else None

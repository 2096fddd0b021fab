"""A sample's event weight, and its normalisation."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from topstat.analysis.samples.recorded_sums import GENERATOR_WEIGHTS, place_among
from topstat.analysis.starter.draft import choice
from topstat.analysis.starter.layout import NAME
from topstat.analysis.starter.names import varied_among
from topstat.analysis.starter.tables import Table
from topstat.analysis.starter.variations import WEIGHT_LIKE, Pair
from topstat.events.formats import file_and_tree
from topstat.inspection.tables import is_weight

# Corrections that every analysis of such files applies.
_CORRECTION = re.compile(
    r"L1PreFiringWeight_Nom|puWeight|weight_(pileup|beamspot|leptonSF|jvt|jvt_effSF)(_NOSYS)?"
)
# Corrections that a file may hold for several working points.
_WORKING_POINT = re.compile(
    r"weight_(bTagSF_(?!.*_(up|down)$)\w+|(b|f)tag\w+_NOSYS|leptonSF_\w+_NOSYS)"
)


@dataclass(frozen=True)
class Weighting:
    """`main` is the weight's chief branch. `doubtful` factors may or may not belong in it."""

    main: str | None
    keys: dict[str, Any]
    doubtful: Collection[str] = ()

    @classmethod
    def of(cls, table: Table, pairs: Collection[Pair]) -> Self:
        """From a sample's branches, and those of them that vary."""
        branches = table.branches
        totals = [name for name in filter(is_weight, branches) if name not in GENERATOR_WEIGHTS]
        generator = next((name for name in GENERATOR_WEIGHTS if name in branches), None)
        if "weight" in totals and table.layout in (None, "topstat", NAME):
            return cls("weight", {})
        if table.layout == "atlas-open-data":
            return cls(None if table.is_data else generator, {})
        if generator and not totals:
            return cls._product(generator, branches, pairs)
        if len(totals) == 1 and not generator and len(totals[0]) > len("wt"):
            return cls(totals[0], {"weight": totals[0]})
        if not (totals := totals or _possible_weights(table)):
            return cls(None, {})
        options = ", ".join(filter(None, [*totals, generator]))
        return cls(totals[0], {"weight": choice(f"the event's weight, or 1: {options}")})

    @classmethod
    def _product(cls, generator: str, branches: Sequence[str], pairs: Collection[Pair]) -> Self:
        """The generator's weight times the corrections."""
        varied = {name for pair in pairs for name in pair.sides.values()}
        known = [generator, *filter(_CORRECTION.fullmatch, branches)]
        points = [name for name in filter(_WORKING_POINT.fullmatch, branches) if name not in varied]
        for lepton in (True, False):
            alike = [name for name in points if ("lepton" in name) == lepton]
            known += alike if len(alike) == 1 else []
        bases = [pair.base for pair in pairs if pair.weighs and pair.base]
        product = " * ".join(known)
        if doubtful := [name for name in dict.fromkeys([*points, *bases]) if name not in known]:
            product = choice(
                f"{product}, times whichever of these apply, with their systematics, which are "
                f"comments below: {', '.join(doubtful)}"
            )
        return cls(generator, {"weight": product}, doubtful)

    @property
    def needs_cross_section(self) -> bool:
        """Whether the weights are a generator's, and so do not add up to expected events."""
        return self.main in GENERATOR_WEIGHTS

    def normalisation(self, tables: Sequence[Table]) -> dict[str, Any]:
        """The cross-section and the sum of weights of a sample that lies in these files."""
        if not self.needs_cross_section:
            return {}
        sizes = {table.constant("XSection") for table in tables}
        size = sizes.pop() if len(sizes) == 1 else None
        keys: dict[str, Any] = {"cross_section": size or choice("its cross-section in pb")}
        if place := place_of_sum(tables[0]):
            return keys | {"sum_of_weights": place}
        question = (
            f"{self.main}, if the files hold every generated event; if they were skimmed, give "
            "sum_of_weights in place of this key"
        )
        return keys | {"generator_weight": choice(question)}


def _possible_weights(table: Table) -> list[str]:
    """Numbers, one for each event, whose names only suggest a weight."""
    varied = varied_among(table.branches)
    names = [name for name in table.branches if WEIGHT_LIKE.search(name) and name not in varied]
    table.load(names)
    return [name for name in names if (column := table.column(name)) and column.counts is None]


def place_of_sum(table: Table) -> str | None:
    """The "TREE/BRANCH" in which a file keeps the sum of weights of all its generated events."""
    tree = file_and_tree(table.source)[1] or "events"
    return place_among(tree, table.titles, lambda name: table.trees.get(name, ()))

"""The steps from several specifications to one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from topstat.combination.correlating import correlated
from topstat.combination.declarations import check_constraints, merged
from topstat.combination.interpolations import with_one_code
from topstat.combination.notes import notes_of
from topstat.combination.part import Part, holders_of
from topstat.combination.pois import with_named_strength, with_pois
from topstat.combination.rules import ModelRules, Rules
from topstat.combination.sharing import Sharing, kept_apart, with_own_formulas
from topstat.combination.spectra import with_one_spectrum
from topstat.combination.units import (
    in_common_units,
    with_physical_names,
    with_rules,
    without_root_prefixes,
)
from topstat.formats.asimov import with_asimov_data
from topstat.model.binned.specification import Specification


@dataclass(frozen=True, eq=False)
class Joining:
    """Inputs in which one name is one parameter, and what was decided on the way.

    `components` are the independent parameters of each partly correlated systematic.
    """

    parts: list[Part]
    sharing: Sharing
    components: dict[str, list[str]]
    remarks: list[str]

    @classmethod
    def of(cls, parts: Sequence[Part], rules: Rules, pois: Sequence[str]) -> "Joining":
        parts = [
            with_rules(with_physical_names(each), rules.models.get(each.label, ModelRules()))
            for each in parts
        ]
        parts, on_pois = with_named_strength(without_root_prefixes(parts), pois)
        parts, sharing = kept_apart(with_pois(parts, pois), rules)
        parts, on_spectra = with_one_spectrum(parts)
        parts = with_own_formulas(parts)
        for name, among in holders_of(parts).items():
            if len(among) > 1 and name not in sharing.correlations:
                check_constraints(name, among, forced=name in sharing.forced)
        parts, components = correlated(parts, sharing.correlations)
        parts, on_codes = with_one_code(in_common_units(parts))
        return cls(parts, sharing, components, [*on_pois, *on_spectra, *on_codes])

    @cached_property
    def shared(self) -> dict[str, list[Part]]:
        """By name, the inputs of each parameter that several have."""
        return {name: among for name, among in holders_of(self.parts).items() if len(among) > 1}

    def specification(
        self, pois: Sequence[str], *, asimov: bool
    ) -> tuple[Specification, list[str]]:
        """The `pois` come before the inputs' own. Any further remarks come second."""
        source, remarks = joined(self.parts), []
        source = replace(source, pois=tuple(dict.fromkeys([*pois, *source.pois])))
        moved = [
            name
            for name, among in self.shared.items()
            for part in among
            if name in part.scalars and name not in source.formulas
            if part.scalars[name].start != source.declared(name).start
        ]
        if asimov or (source.asimov and moved):
            source = with_asimov_data(source)
            remarks += [
                f"The inputs' Asimov data are for different values of {name}, so all are made "
                f"again at {source.declared(name).start:g}."
                for name in moved[: not asimov]
            ]
        remarks += [
            f"{name} is fixed in {part.label}, and floats in the combination."
            for name, among in self.shared.items()
            for part in among
            if name in part.scalars and part.scalars[name].fixed and not source.declared(name).fixed
        ]
        return source, remarks


def joined(parts: Sequence[Part]) -> Specification:
    """Inputs whose names, units and codes agree, as one."""
    parts = with_own_formulas(parts)
    holders, sources = holders_of(parts), [part.source for part in parts]
    parameters = {
        name: own
        for part in parts
        for name, own in part.source.parameters.items()
        # A setting that one input never used must not change another's parameter.
        if name in part.setup.kinds or name in part.source.formulas
    }
    parameters |= {name: merged(name, among) for name, among in holders.items() if len(among) > 1}
    groups = defaultdict[str, dict[str, None]](dict)
    for source in sources:
        for title, members in source.groups.items():
            groups[title] |= dict.fromkeys(members)
    expected = dict.fromkeys(each.asimov for each in sources)
    return replace(
        sources[0],
        channels=[channel for each in sources for channel in each.channels],
        parameters=parameters,
        formulas={name: text for each in sources for name, text in each.formulas.items()},
        pois=tuple(dict.fromkeys(name for each in sources for name in each.pois)),
        asimov=sources[0].asimov if len(expected) == 1 else "Asimov data",
        notes=notes_of(parts, parameters),
        same_events=tuple(record for each in sources for record in each.overlapping),
        groups={title: list(members) for title, members in groups.items()},
    )

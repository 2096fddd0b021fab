"""Variations that do not reach what is fitted, and would pass for small ones."""

import re
from collections.abc import Iterable, Mapping

from topstat._support.errors import InputError
from topstat.analysis.config.classifiers import PASSES
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.systematics import SCALED, SystematicSpec, Variation
from topstat.analysis.samples.preparer import Preparer
from topstat.events.checks import KINEMATICS
from topstat.events.expressions import columns_in
from topstat.events.kinematics import VARIABLES
from topstat.methods.base import Method
from topstat.methods.template import Template

# Columns that were measured, and not computed from others.
_MEASURED = re.compile(r"lepton2?_(pt|eta|phi|mass|charge|flavour|count)|met|met_phi")
_MOMENTUM = re.compile(r"(.*_)?(pt|et|e|energy|met|p[xyz])(_.*|\d*)|jet_mass", re.IGNORECASE)
_OF_JETS = re.compile(
    r"(?!hlt|l1|trig|gen|truth|.*(phi|eta)$)"
    r"((.*_)?(m?ht|st|met|n_?\w*jets|m_?b?jj+)(_.*|\d*)|.*jet.*(pt|_e|energy|_m|mass)\d*)",
    re.IGNORECASE,
)


def check_reach(preparer: Preparer, systematic: str, methods: Mapping[str, Method]) -> None:
    """Refuse a change of columns that the fitted observables should follow, but cannot."""
    analysis, spec = preparer.analysis, preparer.analysis.systematics[systematic]
    for sample in analysis.varied_samples(systematic):
        sides = [side for side in spec.variations if side.jet_scale or side.replace]
        if not sides or analysis.has_histograms(analysis.samples[sample]):
            continue
        inputs = _inputs(preparer, sample)
        for side in sides:
            for method in methods.values():
                fitted = _fitted(analysis, method)
                _check_observables(spec, side, {name: _roots([name], inputs) for name in fitted})
            read = _roots(_read(analysis, sample, methods), inputs)
            if side.jet_scale:
                _check_stored(spec, side, read - _weights(analysis, sample), inputs)
            _check_read(sample, side, read)


def _check_observables(
    spec: SystematicSpec, side: Variation, roots: Mapping[str, set[str]]
) -> None:
    changed = _changed(side)
    still = [name for name, own in roots.items() if not own & changed]
    # A list of replaced columns that moves some observable has been thought about.
    moves_momenta = len(still) == len(roots) and any(map(_MOMENTUM.fullmatch, side.replace))
    if spec.part == "rate" or not (side.jet_scale or moves_momenta):
        return
    for name in (name for name in still if name not in spec.unaffected):
        per_jet = {each for each in roots[name] - {name} if each.startswith("jet_")}
        if stored := sorted(n for n in roots[name] - per_jet if not _MEASURED.fullmatch(n)):
            cause = "jet_scale" if side.jet_scale else f"replacing {', '.join(side.replace)}"
            raise InputError(
                f"{cause} does not move the fitted {name}, since {stored[0]} is stored in the "
                f'files; add replace = {{ {stored[0]} = "{stored[0]}_up" }} with its varied '
                "branch, give a varied tree or files, or compute it under [define]. If it truly "
                f'does not depend on them, say so with unaffected = ["{name}"]'
            )


def _check_stored(
    spec: SystematicSpec, side: Variation, read: set[str], inputs: Mapping[str, set[str]]
) -> None:
    """A cut on a stored HT, or a stored term of an observable, would not follow the jets."""
    stored = read - _changed(side) - _roots(spec.unaffected, inputs)
    for name in sorted(filter(_OF_JETS.fullmatch, stored)):
        raise InputError(
            f"jet_scale does not move {name}, which is stored in the files and read by a cut or "
            f'an observable; compute it from jet_pt under [define], add replace = {{ {name} = "'
            f'{name}_up" }} with its varied branch, or say unaffected = ["{name}"]'
        )


def _check_read(sample: str, side: Variation, read: set[str]) -> None:
    """A side that moves nothing spoils a systematic even if its other side is sound."""
    if side.files or side.tree or side.weight or side.cut or side.scale:
        return
    if not read & (changed := _changed(side)):
        raise InputError(
            f"no observable, cut or weight of {sample} reads {', '.join(sorted(changed))}, so it "
            "changes nothing; vary the columns that they do read"
        )


def _read(analysis: Analysis, sample: str, methods: Mapping[str, Method]) -> set[str]:
    """The columns that decide whether, where and how much a sample's event counts."""
    spec = analysis.samples[sample]
    formulas = [spec.cut, analysis.selection.jets, *analysis.cuts()]
    formulas += [*spec.tag_rates.values(), *(part.cut for part in analysis.subsamples.values())]
    read = _weights(analysis, sample).union(*(columns_in(each) for each in formulas if each))
    read = read.union(*(_fitted(analysis, method) for method in methods.values()))
    # A reconstruction drops the events that it cannot solve.
    return read | analysis.reconstructed


def _weights(analysis: Analysis, sample: str) -> set[str]:
    return columns_in(analysis.samples[sample].weight or "weight")


def _changed(side: Variation) -> set[str]:
    return side.replaced | (SCALED if side.jet_scale else set())


def _fitted(analysis: Analysis, method: Method) -> list[str]:
    names = method.observables or list(analysis.observables)
    if isinstance(method, Template):
        own = [name for each in method.subsamples.values() for name in each.named]
        names = [*(method.named or names), *own]
    return [*names, *sorted(method.needs.columns)]


def _inputs(preparer: Preparer, sample: str) -> dict[str, set[str]]:
    """For each column that the analysis computes, the files' columns that it is made of."""
    analysis, objects = preparer.analysis, {*KINEMATICS, "jet_btag", "lepton2_pt"}
    spec = analysis.samples[sample]
    # A layout's own columns are made as the file is read, before any variation.
    layout = preparer.layout(spec)
    made = {name: objects for name in VARIABLES if layout and name not in layout.extra}
    made |= dict.fromkeys(analysis.reconstructed, objects)
    made |= {name: columns_in(formula) for name, formula in spec.tag_rates.items()}
    # Classifiers read definitions, and later definitions read their outputs.
    late = analysis.derived_from_outputs
    for name, formula in analysis.define.items():
        made |= {} if name in late else {name: _roots(columns_in(formula), made)}
    for name, each in analysis.classifiers.items():
        outputs = [*each.columns(name, analysis.samples), f"{name}_{PASSES}"]
        made |= dict.fromkeys(outputs, _roots(each.variables, made))
    for name, formula in analysis.define.items():
        made |= {name: _roots(columns_in(formula), made)} if name in late else {}
    return made


def _roots(names: Iterable[str], inputs: Mapping[str, set[str]]) -> set[str]:
    return set().union(*(inputs.get(name, {name}) for name in names))

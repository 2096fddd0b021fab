"""Systematics that are partly correlated between inputs.

With the correlations C = LLᵀ, input i has the pull Σₖ Lᵢₖ zₖ, where the z are independent unit
Gaussians. L is lower triangular, so the first input's pull is z₁ itself, and each later z is the
part of an input's pull that the earlier inputs do not share.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.combination.averaging.results_file import check_possible, matrix_of
from topstat.combination.declarations import constraint_in_words
from topstat.combination.part import Part, unused
from topstat.combination.renaming import renamed, with_drivers, with_inputs
from topstat.formats.rewriting.linear import Line
from topstat.model.binned.specification import Declaration
from topstat.model.binned.uses import SYSTEMATIC

# Of a pull's variance.
_NOTHING = 1e-9


def correlated(
    parts: Sequence[Part], correlations: Mapping[str, Any]
) -> tuple[list[Part], dict[str, list[str]]]:
    """The inputs in terms of independent parameters, and those of each systematic."""
    labels, sources = [part.label for part in parts], {p.label: p for p in parts}
    taken, found = {name for part in parts for name in part.names}, {}
    for name, typed in correlations.items():
        places = [i for i, part in enumerate(parts) if name in part.setup.kinds]
        with located(f"correlations.{name}"):
            matrix = matrix_of(typed, labels)[np.ix_(places, places)]
            check_possible(matrix, np.ones(len(places)))
            for i in places:
                _check_gaussian(parts[i], name)
        loadings = _triangular_root(matrix)
        used = np.flatnonzero(loadings.any(axis=0))
        new = [unused(f"{name}_{labels[places[k]]}", taken) for k in used]
        found[name] = new = new if len(new) > 1 else [name]
        taken.update(new)
        for i, row in zip(places, loadings[:, used], strict=True):
            terms = {each: size for each, size in zip(new, row.tolist(), strict=True) if size}
            sources[labels[i]] = _in_terms_of(sources[labels[i]], parts[i], name, terms)
    return list(sources.values()), found


def _check_gaussian(part: Part, name: str) -> None:
    own, where = part.scalars.get(name), f"in {part.label} it is"
    if own is None or not own.above or own.above != own.below:
        kind = constraint_in_words(own) if own else "a factor for each bin"
        raise InputError(
            f"it needs a Gaussian constraint, and {where} {kind}; share or separate it"
        )
    if own.fixed or name in part.source.pois:
        raise InputError(f"{where} {'fixed' if own.fixed else 'of interest'}; share or separate it")
    if name in part.setup.confined or part.source.declared(name).is_rescaled:
        raise InputError(f"{where} morphed, and holds only within a range; share or separate it")


def _triangular_root(matrix: Floats) -> Floats:
    """Cholesky's, with a column of zeros where an input has no part of its own."""
    root = np.zeros_like(matrix)
    for k in range(len(matrix)):
        rest = matrix[k:, k] - root[k:, :k] @ root[k, :k]
        if rest[0] > _NOTHING:
            root[k:, k] = rest / np.sqrt(rest[0])
    # A rounded matrix may be slightly impossible, and each pull must keep its width.
    return root / np.linalg.norm(root, axis=1, keepdims=True)


def _in_terms_of(part: Part, first: Part, name: str, terms: Mapping[str, float]) -> Part:
    """`first` is the input before any systematic was changed, whose parameters are worked out."""
    source, own = part.source, first.scalars[name]
    group = source.declared(name).group or name
    groups = {
        title: [each for member in members for each in (terms if member == name else [member])]
        for title, members in source.groups.items()
    }
    parameters = {n: given for n, given in source.parameters.items() if n != name}
    parameters |= dict.fromkeys(terms, Declaration(0.0, measured=0.0, error=1.0, group=group))
    if own.is_unit_gaussian and first.setup.kinds[name] in SYSTEMATIC and [*terms.values()] == [1]:
        source = renamed(source, {name: next(iter(terms))})
    else:
        seen = {name: first.new_name(name)}
        line = Line(own.centre, {each: own.above * size for each, size in terms.items()})
        source = with_inputs(with_drivers(source, seen), seen)
        source = replace(source, formulas={**source.formulas, seen[name]: line.formula})
    return part.changed(replace(source, parameters=parameters, groups=groups))

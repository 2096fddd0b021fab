"""The parameters and formulas that a datacard defines, with Combine's names, starts and ranges."""

from dataclasses import replace

from topstat._support.errors import InputError, located, unknown_name
from topstat.formats.datacard.card import SHAPES, STRENGTH, Card, Nuisance, Prior, Variable
from topstat.formats.datacard.histograms import mass_as_text
from topstat.formats.roofit.expressions import from_root
from topstat.model.binned.specification import Declaration
from topstat.model.formulas.parsing import Formulas

# How many σ Combine lets a parameter go, unless the card gives its range.
RATE_REACH, SHAPE_REACH = 7.0, 4.0
_MASS = "MH"
_FREE_REACH = 10.0


def declarations(card: Card) -> dict[str, Declaration]:
    """Those of all its parameters, some of which nothing may use."""
    found = {}
    for name, nuisance in card.nuisances.items():
        with located(f"line {nuisance.line}"):
            if name in (*card.variables, *card.priors, STRENGTH):
                raise InputError(f"{name} is also a rateParam, a param or the POI; rename one")
            found[name] = _of_nuisance(nuisance)
    for name, variable in card.variables.items():
        if variable.formula is None:
            # As a rateParam, r is still the signal strength, which cannot be negative.
            is_strength = name == STRENGTH and not variable.bounds
            found[name] = Declaration(variable.start) if is_strength else _of_variable(variable)
    for name, prior in card.priors.items():
        own = card.variables.get(name, Variable(prior.line))
        with located(f"line {prior.line}"):
            if own.formula is not None:
                raise InputError(f"{name} is a formula; constrain its arguments instead")
            found[name] = _of_prior(prior)
    return {n: replace(own, fixed=True) if n in card.frozen else own for n, own in found.items()}


def formulas(card: Card, mass: float | None) -> dict[str, str]:
    """Those of its rateParams, and of its trG lines."""
    known, found = {*card.names, STRENGTH}, dict[str, str]()

    def checked(name: str) -> str:
        if name == _MASS and name not in known:
            found[name] = mass_as_text(mass, name)
        elif name not in known:
            raise unknown_name("parameter", name, card.names)
        return name

    for name, variable in card.variables.items():
        if variable.formula is not None:
            with located(f"line {variable.line}"):
                if name in card.frozen:
                    raise InputError(f"{name} is a formula; freeze its arguments instead")
                found[name] = from_root(variable.formula, checked, variable.arguments)
                Formulas({name: found[name]})
    for name, nuisance in card.nuisances.items():
        for size in _sizes(nuisance) if nuisance.kind == "trG" else ():
            found[linear_name(name, size)] = f"1 + ({size!r}) * {name!r}"
    return found


def linear_name(name: str, size: float) -> str:
    """That of the formula by which a trG scales a process."""
    return f"1 + {size!r} {name}"


def _sizes(nuisance: Nuisance) -> list[float]:
    return sorted({size for size, _ in nuisance.effects.values() if isinstance(size, float)})


def _of_nuisance(nuisance: Nuisance) -> Declaration:
    kind, sizes = nuisance.kind, _sizes(nuisance)
    if kind == "gmN":
        start = nuisance.count + 1
        return Declaration(start, (0, _FREE_REACH * start), measured=start - 1, tau=1.0, soft=True)
    if kind == "gmM" and sizes:
        if len(sizes) > 1 or sizes[0] > 1:
            raise InputError("a gmM's entries must all be the same fraction, up to 1; use an lnN")
        # A gamma distribution of mean 1 is, as a likelihood, a Poisson count.
        return Declaration(1.0, measured=sizes[0] ** -2 - 1, tau=sizes[0] ** -2)
    if kind == "trG":
        low = max([-RATE_REACH, *(-1 / size for size in sizes if size > 0)])
        high = min([RATE_REACH, *(-1 / size for size in sizes if size < 0)])
        return Declaration(0.0, (low, high), error=1.0)
    if "U" in kind:
        return Declaration(0.0, (-1.0, 1.0), flat=True)
    reach = SHAPE_REACH if kind in SHAPES else RATE_REACH
    return Declaration(0.0, (-reach, reach), error=1.0)


def _of_variable(variable: Variable) -> Declaration:
    reach = _FREE_REACH * max(abs(variable.start), 1.0)
    return Declaration(variable.start, variable.bounds or (-reach, reach), soft=not variable.bounds)


def _of_prior(prior: Prior) -> Declaration:
    usual = prior.mean - SHAPE_REACH * prior.below, prior.mean + SHAPE_REACH * prior.above
    return Declaration(
        prior.mean,
        prior.bounds or usual,
        measured=prior.mean,
        error=prior.above,
        error_below=None if prior.below == prior.above else prior.below,
    )

"""The staterror, shapesys and shapefactor modifiers of an HS3 file."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.formats.hs3 import nodes
from topstat.formats.hs3.variables import Variables
from topstat.formats.roofit.bin_factors import CONSTRAINTS, BinFactor, Constraint, pooled_widths

KINDS = ("shapefactor", "shapesys", "staterror")

_CONSTANT = "Const"
_BIN_NUMBER = re.compile(r"(\[\d+\]|_bin(_\d+){1,3}|_\d+)$")
# ROOT lets a constrained factor rise by this many σ.
_REACH = 5


class Carrier(NamedTuple):
    """A modifier, with its channel's name and bins, and its sample."""

    channel: str
    shape: tuple[int, ...]
    name: str
    sample: nodes.Sample
    modifier: nodes.Modifier


def per_bin(what: str, values: Sequence[Any] | None, bins: int) -> Any:
    """An array with an entry for each bin."""
    if values is None or len(values) != bins:
        raise InputError(f"{what} must be a list of {bins}, one for each bin")
    return np.array(values)


class BinModifiers:
    """Collects the `factors`, by their parameters. `writers` are the file's packages."""

    def __init__(self, variables: Variables, writers: Collection[str]) -> None:
        self.factors: dict[tuple[str, ...], BinFactor] = {}
        self.constraints: set[str] = set()
        self._variables, self._writers = variables, writers

    def add_staterror(self, carriers: list[Carrier], settings: nodes.StaterrorSettings) -> None:
        """One channel's staterror, from the errors of all the samples that have it."""
        first, errors = carriers[0], dict[tuple[str, str], Any]()
        bins, modifiers = math.prod(first.shape), [each.modifier for each in carriers]
        for each in carriers:
            own = each.modifier.data.uncertainties if each.modifier.data else None
            what = f'the "errors" of {each.name!r}, which has a staterror,'
            errors[each.channel, each.name] = per_bin(what, own or each.sample.data.errors, bins)
        stated = {each.stated_constraint for each in modifiers}
        stated |= {settings.constraint_type, settings.constraint}
        types = {CONSTRAINTS.get(each, each) for each in stated if each}
        lists = {tuple(each.parameters) for each in modifiers if each.parameters}
        if len(types) > 1 or len(lists) > 1 or len(errors) < len(carriers):
            raise InputError(
                "its staterror modifiers differ; each sample may have one, and all must have the "
                "same parameters and constraint"
            )
        if not (types or first.modifier.constraints) and any(each.data for each in modifiers):
            raise InputError('its staterror needs a "constraint": "Gauss" or "Poisson"')
        widths = pooled_widths(
            (np.array(c.sample.data.contents) for c in carriers), errors.values()
        )
        names = self._names(first, next(iter(lists), None), f"stat_{first.channel}")
        kind, moved = next(iter(types), "Poisson"), self._in_order(first, widths)
        # ROOT 6.40 writes the errors in the order of the parameters, and not of the contents.
        if not np.allclose(moved, widths, 1e-6, 0) and not self._explains_ranges(widths, names):
            if not self._explains_ranges(moved, names):
                raise InputError(
                    "with several axes, it is not clear which bin each staterror belongs to; "
                    "give the channel one axis"
                )
            widths, errors = moved, dict.fromkeys(errors)
        self._add(first, names, kind, widths, settings.threshold).carriers |= errors

    def add_shape(self, carrier: Carrier) -> None:
        """A shapesys or a shapefactor."""
        modifier, bins = carrier.modifier, math.prod(carrier.shape)
        names = self._names(carrier, modifier.parameters, modifier.name or modifier.parameter)
        values, kind = modifier.data.vals if modifier.data else None, modifier.stated_constraint
        widths: Floats = np.zeros(bins)
        if not modifier.constraints and (values or (kind and modifier.type == "shapesys")):
            widths = np.maximum(self._in_order(carrier, per_bin('"vals"', values, bins)), 0)
            if widths.any():
                widths = self._relative(widths, np.array(carrier.sample.data.contents), names)
        elif kind and not modifier.constraints:
            raise InputError('a constraint needs its relative errors, as "vals" under "data"')
        if widths.any() and not kind:
            raise InputError('it needs a "constraint": "Gauss" or "Poisson"')
        carriers = self._add(carrier, names, kind, widths, 0.0).carriers
        if (key := (carrier.channel, carrier.name)) in carriers:
            raise InputError("the sample has these parameters twice; keep one modifier")
        carriers[key] = None

    def name_all(self, rename: Mapping[str, str], taken: Collection[str]) -> dict[str, str]:
        """Name each factor by its parameters' stem, and give their names as topstat has them."""
        found, named = dict[str, str](), dict[str, list[BinFactor]]()
        for names, factor in sorted(self.factors.items(), key=lambda each: each[1].channels):
            stem = _BIN_NUMBER.sub("", rename.get(names[0], names[0])[-1000:]) or "gamma"
            while stem in taken or not _can_join(factor, named.get(stem, [])):
                stem += "_"
            first = sum(len(each.widths) for each in named.setdefault(stem, []))
            factor.name, named[stem] = stem, [*named[stem], factor]
            for i, name in enumerate(names):
                if (
                    name in found
                    or name in self._variables.functions
                    or rename.get(name, name) in taken
                ):
                    raise InputError(
                        f"{name!r} is one bin's factor, and has another use too; topstat needs a "
                        "separate parameter for each bin"
                    )
                found[name] = f"{stem}[{first + i}]"
        return found

    def _names(self, carrier: Carrier, listed: Sequence[str] | None, stem: str | None) -> list[str]:
        bins = math.prod(carrier.shape)
        if not (listed or stem):
            raise InputError('it needs a "name", or "parameters"')
        names = per_bin(
            '"parameters"', listed or [f"gamma_{stem}_bin_{i}" for i in range(bins)], bins
        )
        return list(map(str, self._in_order(carrier, names)))

    def _in_order(self, carrier: Carrier, values: Any) -> Any:
        """In a modifier's lists ROOT runs through the first axis fastest, unlike in "contents"."""
        if sum(size > 1 for size in carrier.shape) < 2:
            return values
        if "root" not in self._writers:
            raise InputError(
                "only ROOT's order of per-bin lists is known; give the channel one axis"
            )
        return values.reshape(carrier.shape, order="F").ravel()

    def _relative(self, values: Floats, nominal: Floats, names: list[str]) -> Floats:
        """ROOT's "vals" are relative errors, and pyhs3's are absolute. Ranges may tell which."""
        with np.errstate(over="ignore"):
            divided = np.divide(values, nominal, out=np.zeros(len(values)), where=nominal > 0)
        if nodes.OWN in self._writers or np.array_equal(divided, values):
            return values
        for widths in (values, divided):
            if self._explains_ranges(widths, names):
                return widths
        if ("root" in self._writers) != ("pyhs3" in self._writers):
            return values if "root" in self._writers else divided
        raise InputError(
            'its "vals" are relative errors for ROOT, and absolute ones for pyhs3; say which '
            'wrote the file, as in "metadata": {"packages": [{"name": "ROOT"}]}'
        )

    def _explains_ranges(self, widths: Floats, names: list[str]) -> bool:
        """Whether the parameters' ranges are those that ROOT gives to such relative errors."""
        upper = np.array([self._variables.bounds.get(name, (0, np.nan))[1] for name in names])
        stated = widths > 0
        return bool(
            stated.any() and np.allclose((upper[stated] - 1) / _REACH, widths[stated], 1e-3)
        )

    def _add(
        self, carrier: Carrier, names: list[str], kind: str | None, widths: Floats, threshold: float
    ) -> BinFactor:
        variables, measured = self._variables, None
        if kind not in (*CONSTRAINTS, _CONSTANT, None):
            raise InputError(f'the constraint must be "Gauss" or "Poisson", not {kind!r:.80}')
        constraint = CONSTRAINTS.get(kind or "")
        if carrier.modifier.constraints:
            constraint, widths, measured = self._listed(carrier, names)
        elif constraint is None:
            widths = np.zeros(len(names))
        # As in ROOT, what the file says of a parameter counts for more than the modifier does.
        usually = ((widths == 0) | (widths < threshold)) & bool(kind or constraint)
        own = map(variables.values.get, names)
        held = np.array([v.const if v else u for v, u in zip(own, usually, strict=True)])
        if not (widths.any() or held.all()):
            constraint = None
        elif (~held & (widths == 0) & (np.array(carrier.sample.data.contents) != 0)).any():
            raise InputError("some of its bins are free and others constrained; split it in two")
        start = np.array([variables.value(name, 1.0) for name in names])
        factor = BinFactor("", constraint, widths, held | (widths == 0) & bool(constraint), start)
        if any(name in variables.bounds for name in names):
            factor.bounds = np.array([variables.bounds.get(n, (0, 10)) for n in names], np.float64)
        if measured is None and constraint:
            nominals = zip(names, factor.usual_data.tolist(), strict=True)
            measured = np.array([variables.value(nodes.NOMINAL_PREFIX + n, x) for n, x in nominals])
        factor.measured = measured
        first = self.factors.setdefault(tuple(names), factor)
        if first.constraint != constraint or not np.allclose(first.widths, widths, 1e-9, 0):
            raise InputError(f"{names[0]!r} has two different constraints; make them the same")
        return first

    def _listed(
        self, carrier: Carrier, names: list[str]
    ) -> tuple[Constraint | None, Floats, Floats]:
        """From a distribution for each bin."""
        listed = per_bin('"constraints"', carrier.modifier.constraints, len(names))
        widths, measured, types = np.zeros(len(names)), np.ones(len(names)), set[Constraint]()
        for i, distribution in enumerate(self._in_order(carrier, listed).tolist()):
            if distribution is not None:
                term = self._variables.term(distribution, [names[i]])[1]
                widths[i], measured[i] = term.tau**-0.5 if term.tau else term.error, term.measured
                types.add("Poisson" if term.tau else "Gauss")
                self.constraints.add(distribution)
        if len(types) > 1:
            raise InputError("its bins have both Gaussian and Poisson constraints; split it in two")
        return next(iter(types), None), widths, measured


def _can_join(factor: BinFactor, earlier: list[BinFactor]) -> bool:
    """Whether they are one staterror, with its own parameters in each channel."""
    return all(
        factor.constraint
        and factor.constraint == each.constraint
        and len(factor.channels) == len(each.channels) == 1
        and factor.channels != each.channels
        for each in earlier
    )

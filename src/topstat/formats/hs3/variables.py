"""What an HS3 file says of its parameters: values, ranges, constraints and functions."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from topstat._support.errors import InputError, located
from topstat.formats.hs3 import nodes
from topstat.formats.roofit.bin_factors import check_width
from topstat.formats.roofit.expressions import from_root

_FUNCTIONS = {"generic_function": "", "product": " * ", "sum": " + "}


class Term(NamedTuple):
    """A constraint: a Gaussian around `measured`, or a Poisson count with the mean `tau` × x."""

    measured: float
    error: float | None = None
    tau: float | None = None


class Variables:
    """One analysis's view of the file. `values` and `bounds` are by the file's names."""

    def __init__(self, content: Mapping[str, Any], analysis: nodes.Analysis) -> None:
        self.distributions = nodes.Section(content, "distributions", "distribution")
        self.functions = nodes.Section(content, "functions", "function")
        self.values, self.bounds = dict[str, nodes.Value](), dict[str, tuple[float, float]]()
        points = nodes.Section(content, "parameter_points", "parameter point")
        for name in _in_force(points, nodes.DEFAULT_VALUES, [analysis.init]):
            with located(f"parameter point {name!r}"):
                for own in nodes.Point.from_dict(points[name]).parameters:
                    earlier = self.values.get(own.name, own)
                    const = own.const if "const" in own.model_fields_set else earlier.const
                    self.values[own.name] = own.model_copy(update={"const": const})
                    if (own.min, own.max) != (None, None):
                        self.bounds[own.name] = own.bounds
        domains = nodes.Section(content, "domains", "domain")
        named = [analysis.domain, *(analysis.domains or ())]
        for name in _in_force(domains, nodes.DEFAULT_DOMAIN, named):
            with located(f"domain {name!r}"):
                axes = nodes.Domain.from_dict(domains.of_type(name, "product_domain")).axes
                self.bounds |= {axis.name: axis.bounds for axis in axes}

    def value(self, name: str, default: float) -> float:
        """A parameter's value, if the file gives one."""
        return self.values[name].value if name in self.values else default

    def constant(self, given: str | float) -> float | None:
        """A number, or a constant parameter's value."""
        if not isinstance(given, str):
            return given
        own = self.values.get(given)
        return own.value if own and own.const else None

    def term(self, distribution: str, among: Collection[str]) -> tuple[str, Term]:
        """The parameter that a distribution constrains, which is one of `among`, and how."""
        node = self.distributions.of_type(distribution, "gaussian_dist", "poisson_dist")
        with located(f"distribution {distribution!r}"):
            if node["type"] == "gaussian_dist":
                gaussian = nodes.Gaussian.from_dict(node)
                name, (centre,) = self._split([gaussian.x, gaussian.mean], among)
                term = Term(centre, error=self._required(gaussian.sigma))
            else:
                poisson = nodes.Poisson.from_dict(node)
                factors: list[str | float] = [poisson.mean]
                if poisson.mean in self.functions:
                    product = self.functions.of_type(poisson.mean, "product")
                    factors = nodes.Function.from_dict(product).factors
                (name, constants), count = self._split(factors, among), self._required(poisson.x)
                term = Term(count // 1 if poisson.integer else count, tau=math.prod(constants))
            check_width(term.tau**-0.5 if term.tau and term.tau > 0 else term.error or 0.0)
        return name, term

    def formulas(
        self, wanted: Collection[str], rename: Mapping[str, str]
    ) -> tuple[dict[str, str], list[str]]:
        """These functions and those that they read, and the parameters that they rest on."""
        texts, waiting, inputs = dict[str, str](), list(wanted), list[str]()

        def renamed(name: str) -> str:
            (waiting if name in self.functions else inputs).append(name)
            return rename.get(name, name)

        while waiting:
            if (name := waiting.pop()) in texts:
                continue
            node = self.functions.of_type(name, *_FUNCTIONS)
            with located(f"function {name!r}"):
                function = nodes.Function.from_dict(node)
                if sign := _FUNCTIONS[node["type"]]:
                    parts = function.factors if node["type"] == "product" else function.summands
                    texts[name] = sign.join(
                        repr(renamed(part) if isinstance(part, str) else part) for part in parts
                    )
                else:
                    texts[name] = from_root(function.expression, renamed)
        return {rename.get(name, name): text for name, text in texts.items()}, inputs

    def _split(self, parts: list[str | float], among: Collection[str]) -> tuple[str, list[float]]:
        """The one parameter, and the values of the rest."""
        names = [part for part in parts if isinstance(part, str) and part in among]
        if len(names) != 1:
            raise InputError("a constraint must be on exactly one parameter of its modifier")
        return names[0], [self._required(part) for part in parts if part != names[0]]

    def _required(self, given: str | float) -> float:
        if (value := self.constant(given)) is None:
            raise InputError(
                f'{given!r} must be a constant; give it a value and "const" in "parameter_points"'
            )
        return value


def _in_force(section: nodes.Section, default: str, named: list[str | None]) -> list[str]:
    """The default, then those that the analysis names. A file's only one needs no naming."""
    chosen = [name for name in (default if default in section else None, *named) if name]
    if not chosen and len(section) > 1:
        raise InputError(
            f"it is not clear which of {', '.join(list(section)[:5])} is meant; name it in the "
            f"analysis, or call it {default!r}"
        )
    return chosen or list(section)

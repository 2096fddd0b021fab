"""The analysis file's further parameters, hypotheses from weights, and unfolding."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from topstat._support.errors import InputError, located
from topstat._support.storage.settings import IfUsed, Settings
from topstat.analysis.config.fields import LabelField, Names, as_list
from topstat.analysis.config.systematics import GeneratedSpec, SystematicSpec, Variation
from topstat.events.expressions import Expression
from topstat.events.variations import FARTHEST_SIDE
from topstat.histograms.terms.migrations import TruthAxes
from topstat.histograms.terms.response import Outside
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.truth_bins import TruthBins, check_truth_binning
from topstat.plotting.text import checked_label

# The default test's truth is this much above and below the simulation's, at the bins' two ends.
TILT = 0.2
_AS_A_SYSTEMATIC = ("samples", "rate", "renormalise", "unaffected")

_Values = Annotated[list[float], BeforeValidator(lambda x: x if isinstance(x, list) else [x])]


class VariationAt(Variation):
    """The simulation at another `value` of a parameter."""

    value: float

    @model_validator(mode="after")
    def _more_than_a_value(self) -> Self:
        if self.model_fields_set == {"value"}:
            raise InputError("say what changes at that value, such as files, weight or jet_scale")
        return self

    @property
    def variation(self) -> Variation:
        """Without the value."""
        return Variation.model_construct(
            **{n: getattr(self, n) for n in self.model_fields_set - {"value"}}
        )


class FurtherParameterSpec(Settings):
    """A parameter that is fitted from its `reference`, or one that a `formula` derives.

    `points` are its true values in the tests, each with the others at their references.
    One that is given by its variations, `up` and `down`, is tested at those. Its `samples`, `rate`,
    `renormalise` and `unaffected` are as a systematic's.
    """

    reference: float | None = None
    formula: str | None = None
    bounds: tuple[float, float] | None = None
    points: Annotated[list[float], Field(min_length=1)] | None = None
    unit: str = ""
    label: LabelField = None
    up: IfUsed[VariationAt | None] = None
    down: IfUsed[VariationAt | None] = None
    samples: IfUsed[Names | None] = None
    rate: Annotated[bool | None, Field(exclude_if=lambda given: given is None)] = None
    renormalise: IfUsed[bool] = False
    unaffected: IfUsed[Annotated[list[str], BeforeValidator(as_list)]] = []

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.reference is None) == (self.formula is None):
            raise InputError("give either its reference, or the formula that derives it")
        if self.formula is not None and (self.bounds or self.points):
            raise InputError("a formula follows its parameters; give those the bounds and points")
        if self.bounds and not self.bounds[0] <= (self.reference or 0.0) <= self.bounds[1]:
            raise InputError("its bounds must be [low, high], around its reference")
        if self.label:
            with located("unit"):
                checked_label(self.unit)
        return self

    @model_validator(mode="after")
    def _two_sides(self) -> Self:
        if not (self.up or self.down):
            for key in (key for key in _AS_A_SYSTEMATIC if key in self.model_fields_set):
                raise InputError(f"{key} is for a parameter that has an up and a down")
            return self
        if not (self.up and self.down) or self.reference is None:
            raise InputError("give both up and down, and the reference that lies between them")
        low, high = self.bounds or (-np.inf, np.inf)
        if not low <= self.down.value < self.reference < self.up.value <= high:
            raise InputError(
                "its values must rise from down to the reference to up, within any bounds"
            )
        if self.points:
            raise InputError("it is tested at the values of up and down; remove points")
        self.systematic  # noqa: B018 (it refuses options that contradict each other)
        return self

    @property
    def _sides(self) -> tuple[VariationAt, VariationAt]:
        assert self.up
        assert self.down
        return self.up, self.down

    @property
    def values(self) -> tuple[float, float, float]:
        """At the reference, up and down."""
        assert self.reference is not None
        up, down = self._sides
        return self.reference, up.value, down.value

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds of one that has variations."""
        reference, up, down = self.values
        reach = FARTHEST_SIDE * (up - down) / 2
        return self.bounds or (reference - reach, reference + reach)

    @property
    def systematic(self) -> SystematicSpec:
        """Its variations, as a systematic that has no prior."""
        up, down = self._sides
        options = {key: getattr(self, key) for key in _AS_A_SYSTEMATIC}
        sides = {"up": up.variation, "down": down.variation}
        return SystematicSpec.from_dict(options | sides | {"treatment": "free"})


class HypothesesSpec(Settings):
    """The `parameters`' values for each of a sample's `weights`, or its ready-made `histograms`."""

    parameters: Names
    weights: dict[Expression, _Values] = {}
    histograms: dict[str, _Values] = {}
    degree: PositiveInt | None = None
    linear: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.weights) == bool(self.histograms):
            raise InputError("give either weights or histograms")
        for name, values in (self.weights | self.histograms).items():
            if len(values) != len(self.parameters):
                raise InputError(f"{name}: give a value for each of {', '.join(self.parameters)}")
        return self


class TruthSpec(Settings):
    """A variable of the spectrum. With `overflow`, its last bin also holds all that lies beyond."""

    edges: Annotated[list[float], Field(min_length=2)]
    value: Expression | None = None
    overflow: bool = False
    label: LabelField = None


class PredictionSpec(Settings):
    """A spectrum's `values` in each bin, as the absolute one has them. One with `errors` is a
    measurement, which is only drawn."""

    values: list[float]
    errors: list[PositiveFloat] | None = None
    normalised: bool = False
    label: LabelField = None


class UnfoldingSpec(Settings):
    """The signal's spectrum in the `truth` variables. See `Response` for the options."""

    truth: Annotated[dict[str, TruthSpec], Field(min_length=1)]
    fiducial: Expression | None = None
    generator_weight: Expression | None = None
    generated: GeneratedSpec | None = None
    migrations: str | None = None
    truth_axes: TruthAxes | None = None
    bin_by_bin: bool = False
    outside: Outside = "follows"
    regularisation: PositiveFloat | None = None
    reweighted: dict[str, Expression] | None = None
    predictions: dict[str, PredictionSpec] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_truth_binning(self.binning)
        self.bins.check()
        if self.migrations and self.bin_by_bin:
            raise InputError("give either migrations or bin_by_bin, not both")
        for name, each in self.predictions.items():
            if {len(each.values), len(each.errors or each.values)} != {self.binning.bins}:
                raise InputError(f"predictions.{name}: give {self.binning.bins} numbers, one a bin")
        return self

    @property
    def binning(self) -> ChannelBinning:
        """The truth bins."""
        edges = {name: np.array(each.edges) for name, each in self.truth.items()}
        ends = {name: (False, each.overflow) for name, each in self.truth.items()}
        return ChannelBinning(edges, open_ends=ends)

    @property
    def bins(self) -> TruthBins:
        """For their parameters' names: the generated events are not yet known."""
        return TruthBins(self.binning, np.ones(self.binning.bins), None, self.regularisation)

    @property
    def values(self) -> dict[str, str]:
        """Each variable's expression."""
        return {name: each.value or name for name, each in self.truth.items()}

    @property
    def expressions(self) -> list[str]:
        """Those that say which truth bin an event is in."""
        return [*self.values.values(), *filter(None, [self.fiducial])]

    @property
    def reweightings(self) -> dict[str, str]:
        """The weights of the other truths that are tested: by default, a tilt to each side."""
        if self.reweighted is not None:
            return self.reweighted
        found = {}
        for name, value in self.values.items():
            low, *_, high = self.truth[name].edges
            along = f"where(({value}) > {low!r}, (({value}) - {low!r}) / {high - low!r}, 0)"
            for word, sign in (("harder", "+"), ("softer", "-")):
                found[f"{word} {name}"] = f"1 {sign} {TILT} * (2 * minimum({along}, 1) - 1)"
        return found


def with_first_parameter(content: dict[str, Any]) -> dict[str, Any]:
    """A file's tables with a [parameter], if it has none: the total, or the first fitted one.

    It stands as a strength, which is any parameter that has no generated values.
    """
    further = content.get("parameters")
    further = further if isinstance(further, dict) else {}
    if isinstance(own := content.get("parameter"), dict):
        if "unfolding" in content:
            raise InputError("[unfolding] makes its own parameters; remove [parameter]")
        if isinstance(own.get("name"), str) and own["name"] in further:
            raise InputError(f"{own['name']} is under both [parameter] and [parameters]")
    if own is not None:
        return content
    if "unfolding" in content:
        return content | {"parameter": {"name": TruthBins.TOTAL, "strength": True}}
    for name, table in further.items():
        if isinstance(table, dict) and "up" in table:
            raise InputError(
                f"{name} has an up and a down, so give a [parameter] with generated values too"
            )
        if isinstance(table, dict) and isinstance(table.get("reference"), int | float):
            own = {"name": name, "reference": table["reference"], "strength": True}
            unit = {"unit": table["unit"]} if isinstance(table.get("unit"), str) else {}
            return content | {"parameter": own | unit}
    return content

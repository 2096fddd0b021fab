"""A run's two decisions, which are made apart: each method's model, and the source of the toys."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

from topstat._support.errors import InputError
from topstat.analysis.config.schema import Analysis
from topstat.methods.base import Method
from topstat.methods.template import Template
from topstat.plotting.tables import Table


@dataclass(frozen=True)
class Plan:
    """`learns` says what each method's model is made from, and `draw` what toys are drawn from.

    With `typed_yields`, the file states the expected events, which otherwise the weights give.
    """

    learns: Mapping[str, Literal["events", "histograms"]]
    typed_yields: bool
    draw: Literal["events", "bins"]
    note: str = ""

    @classmethod
    def of(cls, analysis: Analysis, methods: Mapping[str, Method]) -> Self:
        """The plan, unless keys ask for what cannot go together."""
        learns: dict[str, Literal["events", "histograms"]] = {
            name: "histograms" if isinstance(each, Template) else "events"
            for name, each in methods.items()
        }
        rates = [
            f"methods.{name}.rate"
            for name, each in methods.items()
            if isinstance(each, Template) and each.rate
        ]
        typed = analysis.key_typing_yields()
        if typed and (weighed := _key_needing_weights(analysis) or next(iter(rates), None)):
            raise InputError(
                f"{typed} states expected events, and {weighed} needs them from the weights; "
                "remove one of the two"
            )
        for_events = [f"the method {name}" for name, kind in learns.items() if kind == "events"]
        for_events += ["ensemble.draw"] * (analysis.ensemble.draw == "events")
        # Only held-out events can test what a model has made of a parameter's variations.
        for_events += [f"the up of parameters.{name}" for name in analysis.varied_parameters]
        if for_events and (for_bins := key_needing_bins(analysis) or next(iter(rates), None)):
            raise InputError(
                f"{for_events[0]} needs toys drawn from events, and {for_bins} needs them drawn "
                "in bins; remove one of the two"
            )
        if for_events and analysis.inference and analysis.parameters:
            raise InputError(
                f"{for_events[0]} needs toys drawn from events, and [inference] needs them drawn "
                "in bins; remove one of the two"
            )
        note = ""
        if (in_situ := analysis.in_situ) and not learns.keys() & in_situ.methods:
            note = (
                f"{in_situ.systematic} is not fitted in situ, since no method of in_situ.methods "
                f"({', '.join(in_situ.methods)}) is run."
            )
        return cls(learns, bool(typed), "events" if for_events else "bins", note)

    @property
    def calibrates(self) -> bool:
        """Whether results are corrected: toys from a model itself cannot show its bias."""
        return self.draw == "events"

    def fits_totals(self, method: str) -> bool:
        """Whether it is a template with yields from the weights, which learns from the totals."""
        return self.learns[method] == "histograms" and not self.typed_yields

    def table(self, simulated: str) -> Table:
        """Both decisions, in words. `simulated` is the part that the models learn from."""
        yields = "as typed" if self.typed_yields else "from the weights"
        toys = "held-out events" if self.draw == "events" else "the model, bin by bin"
        result = "the fit, calibrated" if self.calibrates else "the fit"
        rows = [
            [name, f"{kind} of {simulated}", yields, toys, result]
            for name, kind in self.learns.items()
        ]
        headings = ["method", "model from", "yields", "toys from", "result"]
        return Table("Plan", headings, rows, self.note, self.note)


def key_needing_bins(analysis: Analysis) -> str | None:
    """A key, if any, that can be honoured only where toys are drawn in bins."""
    keys = {"ensemble.draw": analysis.ensemble.draw == "bins"}
    keys[_key_needing_weights(analysis) or ""] = True
    for name, sample in analysis.samples.items():
        keys[f"the histogram of samples.{name}"] = analysis.has_histograms(sample)
    keys["data.histogram"] = bool(analysis.data and analysis.data.histogram)
    for name in analysis.external():
        keys[f"smooth in the external systematics.{name}"] = analysis.systematics[name].smooth
    return next((key for key, is_set in keys.items() if key and is_set), None)


def _key_needing_weights(analysis: Analysis) -> str | None:
    """A key, if any, that is about each sample's own yield."""
    keys = [key for key in ("unfolding", "formulas") if getattr(analysis, key)]
    keys += [
        f"parameters.{name}, which has {'a formula' if spec.formula else 'no up and down'},"
        for name, spec in analysis.parameters.items()
        if not spec.up
    ]
    keys += ["parameter.strength"] * analysis.parameter.strength
    for name, sample in analysis.samples.items():
        own = ("scale", "expected", "normfactors", "statistics", "merge")
        keys += [f"samples.{name}.{key}" for key in own if key in sample.model_fields_set]
        if sample.role != "signal" and analysis.has_values(sample):
            keys.append(f"the generated values of samples.{name}")
    return next(iter(keys), None)

"""Whether the inputs agree: each with its own value of a parameter, against one common value.

All other parameters stay shared. By Wilks's theorem the fall of −2 ln L is then a χ², with one
degree of freedom less than there are values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import chdtrc

from topstat._support.errors import InputError
from topstat.combination.joining import joined
from topstat.combination.part import Part, unused
from topstat.combination.renaming import renamed
from topstat.combination.summary_plot import Quoted, disagreement, plot_summary, two_digits
from topstat.combination.units import in_common_units, in_plain_units
from topstat.fitting.single import WITHHELD, FitResult
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.inference.covariance import covariance_of
from topstat.inference.fit import fit
from topstat.inference.profile import FitError, Profile
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.quantities import is_binding, without_derived
from topstat.model.evaluator import Evaluator
from topstat.plotting.style import worded
from topstat.plotting.tables import MISSING, ShownAsTables, Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Agreement(ShownAsTables):
    """The test of whether a combination's inputs agree on one parameter of interest.

    Attributes
    ----------
    parameter
        Its name.
    blind
        Whether the common value has been subtracted from every value.
    inputs
        By label, each input's own `value`, `error` and 68% `interval`, with all else shared.
    combined
        The same for the common value.
    chi2, degrees_of_freedom, p_value
        The test, which is asymptotic. They are NaN and 0 if it could not be made.
    warning
        That the inputs disagree, or why the test is missing or is not exact.
    """

    parameter: str
    blind: bool
    inputs: dict[str, Quoted] = field(default_factory=dict)
    combined: Quoted | None = None
    chi2: float = math.nan
    degrees_of_freedom: int = 0
    p_value: float = math.nan
    warning: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, with null for a number that does not exist."""

        def entry(own: Quoted) -> dict[str, Any]:
            return {"value": own.value, "error": own.error, "interval": own.ends}

        test = {} if self.degrees_of_freedom else {"chi2": None, "p_value": None}
        inputs = {label: entry(own) for label, own in self.inputs.items()}
        return (
            vars(self)
            | test
            | {"inputs": inputs, "combined": self.combined and entry(self.combined)}
        )

    def tables(self) -> list[Table]:
        rows, heading = [], self.parameter + " − combined" * self.blind
        if self.combined:
            rounding, named = two_digits(self.combined), {**self.inputs, "combined": self.combined}
            rows = [[label, own.text(rounding)] for label, own in named.items()]
        notes = [self._test + "."] * bool(self.degrees_of_freedom) + [self.warning]
        notes += ["For the values themselves, add --unblind."] * self.blind
        title = f"Agreement on {self.parameter}"
        note = " ".join(filter(None, notes))
        return [Table(title, ["input", heading], rows or [["all", MISSING]], note)]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """Draw each input's value above the common one.

        Parameters
        ----------
        ax
            The axes to draw on; by default, those of a new figure.

        Returns
        -------
        list of matplotlib artists
            What was drawn.
        """
        if not self.combined:
            raise InputError(f"there is no plot of {self.parameter}. {self.warning}")
        label = worded("{} − combined", self.parameter) if self.blind else self.parameter
        title = self._test if self.degrees_of_freedom else ""
        return plot_summary(self.inputs, self.combined, "combined", label, title=title, ax=ax)

    @property
    def _test(self) -> str:
        return f"χ²/ndf = {self.chi2:.2f}/{self.degrees_of_freedom}, p = {self.p_value:.2g}"


def agreement_on(
    name: str, parts: Sequence[Part], model: BinnedModel, common: FitResult, *, blind: bool
) -> Agreement:
    """`common` is the fit of `model`, which is the `parts` joined."""
    source = model.specification
    binding = [n for n in (*source.derived, *source.penalties) if is_binding(source.declared(n))]
    for each in (n for n in binding if name in source.parsed.inputs[n]):
        return Agreement(name, blind, warning=f"There is no test, since {each} constrains it.")
    apart, names = _apart(name, parts, model)
    try:
        own = fit(apart)
        if failed := next((each for each in (common, own) if not each.valid), None):
            raise FitError(failed.reason)
        known = {label: n for label, n in names.items() if own[n].error or own[n].at_bound}
        chi2 = _chi2(apart, own, common, name, names, list(known.values()))
    except FitError as error:
        reason = WITHHELD if blind else error
        return Agreement(name, blind, warning=f"The inputs could not be compared: {reason}.")
    freedom = max(len(known) - 1, 0)
    p_value = float(chdtrc(freedom, chi2)) if freedom else math.nan
    test = Agreement(name, blind, {}, None, chi2, freedom, p_value)
    warnings = [disagreement(p_value)]
    warnings += [f"{label} alone does not measure it." for label in names if label not in known]
    if blind:
        # A value on a known bound, less the common one, would give that away.
        common, own = (
            common.quotable(),
            replace(own, regions={n: own.regions[n] for n in known.values()}).quotable(),
        )
    if common.valid and own.valid:
        origin = common[name].value if blind else 0.0
        inputs = {label: q for label, n in known.items() if (q := _quoted(own, n, origin))}
        test = replace(test, inputs=inputs, combined=_quoted(common, name, origin))
        if any(own[each].at_bound for each in known.values()):
            warnings.append("A value is on a bound, so the p-value is too large.")
    else:
        warnings.append(f"No value is shown: {WITHHELD}.")
    return replace(test, warning=" ".join(filter(None, warnings)))


def _apart(
    name: str, parts: Sequence[Part], model: BinnedModel
) -> tuple[BinnedModel, dict[str, str]]:
    """The model in which each input has its own parameter, and their names by label."""
    taken, names, found = {n for part in parts for n in part.names}, {}, []
    for part in parts:
        part = part.changed(without_derived(replace(part.source, pois=())))
        if name in part.scalars:
            names[part.label] = new = unused(f"{name}_{part.label}", taken)
            source = renamed(part.source, {name: new})
            # A placeholder constraint for each input would pull their values together.
            own = replace(source.declared(new), fixed=False)
            if part.scalars[name].fixed:
                own = model.specification.declared(name)
            source = replace(source, parameters={**source.parameters, new: own})
            part = in_plain_units(part.changed(source), [new])
            taken.add(new)
        found.append(part)
    source = joined(in_common_units(found))
    data = {channel.name: channel for channel in model.specification.channels}
    channels = [
        replace(c, observed=data[c.name].observed, squared_weights=data[c.name].squared_weights)
        for c in source.channels
    ]
    return HistogramModel(replace(source, channels=channels, pois=tuple(names.values()))), names


def _chi2(
    apart: BinnedModel,
    own: FitResult,
    common: FitResult,
    name: str,
    names: dict[str, str],
    known: list[str],
) -> float:
    dataset, parameters = apart.observed(), apart.parameters
    if not (apart.shares_events or apart.weighted_rows(dataset)):
        at = {n: each.value for n, each in common.parameters.items()}
        values = [at[name if n in names.values() else n] for n in parameters.names]
        return max(Evaluator(apart, dataset).value(values) - own.twice_nll, 0.0)
    # The likelihood misjudges such data's errors, so the values are compared by their covariance.
    places = np.array([parameters.index(each) for each in known])
    covariance = covariance_of(Profile(apart, dataset, own.values)).between(places, places)
    steps = np.diff(np.eye(len(places)), axis=0)
    differences = steps @ own.values[places]
    return float(differences @ np.linalg.pinv(steps @ covariance @ steps.T) @ differences)


def _quoted(result: FitResult, name: str, origin: float) -> Quoted | None:
    if not (interval := result.intervals[name]):
        return None
    low, high = (end - origin for end in interval)
    return Quoted(result[name].value - origin, (high - low) / 2, interval=(low, high))

"""A signal in truth bins, each of which has its own strength."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located, unknown_name
from topstat.events.expressions import evaluate, passes
from topstat.events.reading import as_events
from topstat.events.table import TableLike
from topstat.histograms.histogram import Bins, Histogram, as_binning
from topstat.histograms.terms.base import Additions, Terms
from topstat.histograms.terms.filling import ByTruthBin, placements
from topstat.histograms.terms.migrations import (
    TruthAxes,
    diagonal,
    purity_and_stability,
    with_migrations,
)
from topstat.model.binned.specification import Declaration
from topstat.model.binned.truth_bins import NOTE, TruthBins
from topstat.plotting.unfolding import plot_purity, plot_response

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

Outside = Literal["follows", "fixed"]

# A strength may be negative, since a bound at zero would bias its neighbours.
_BOUNDS = (-100.0, 100.0)
_LIKELY = (0.5, 2.0)


@dataclass(frozen=True, eq=False)
class Response(Terms):
    """How a signal's events in each truth bin are reconstructed: a sample to be unfolded.

    In `build_model` each truth bin gets a strength, `mu_1`, `mu_2` and so on, which is 1 for the
    simulation. `unfold` turns their fit into spectra. Make one with `fill` or `of`. Another with
    the same truth bins can be a side of an `Uncertainty`: only its efficiencies and migrations
    count, since its own truth is scaled to this one's.

    Attributes
    ----------
    histograms
        By channel, all the selected signal, with a part for each truth bin.
    generated
        The expected events in each truth bin, before any reconstruction or selection.
    luminosity
        The data's, in pb⁻¹. With it spectra are in pb, and otherwise in events.
    outside
        The signal from outside the truth bins or the fiducial region. In each reconstructed bin it
        "follows" the rest of the signal, or else stays "fixed" as it was simulated.
    regularisation
        How far the strengths may bend: each μ₁ − 2μ₂ + μ₃ gets a constraint of 0 ± this. It lowers
        the errors, and may bias the result. By default there is none.

    Examples
    --------
    >>> import numpy as np, topstat
    >>> rng = np.random.default_rng(0)
    >>> true = rng.exponential(100, 50_000)
    >>> events = {"pt_true": true, "pt": true * rng.normal(1, 0.1, len(true))}
    >>> edges = [0, 50, 100, 200, 400]
    >>> response = topstat.Response.fill(events, {"pt_true": edges}, {"all": {"pt": edges}})
    >>> print(response.purity.round(1))
    [1.  0.9 0.9 0.9]
    >>> topstat.build_model({"top": response}).parameters.pois[:2]
    ('mu_1', 'mu_2')
    """

    generated: Histogram
    _: KW_ONLY
    luminosity: float | None = None
    outside: Outside = "follows"
    regularisation: float | None = None

    def __post_init__(self) -> None:
        if self.outside not in get_args(Outside):
            raise unknown_name("choice of outside", self.outside, get_args(Outside))
        self.truth.check()

    @classmethod
    def fill(
        cls,
        events: TableLike,
        truth: Bins,
        bins: Mapping[str, Bins],
        *,
        fiducial: str = "true",
        cuts: Mapping[str, str] | None = None,
        scale_factor: str = "1",
        **options: Any,
    ) -> Self:
        """From all the generated events, whether they were reconstructed or not.

        Parameters
        ----------
        events
            A table of events, or a file's name. Their `weight` counts in the truth and in the
            reconstructed bins alike.
        truth
            The edges of one truth column, or of two.
        bins
            By channel, the edges of its observables, such as `{"sr": {"pt": [0, 100, 200]}}`.
        fiducial
            A cut on truth columns: the region that is measured.
        cuts
            By channel, the reconstructed events that it selects; by default, all.
        scale_factor
            A weight that corrects the detector's simulation, and so leaves the truth alone.
        **options
            Any of `luminosity`, `outside` and `regularisation`.

        Returns
        -------
        Response
            The sample.
        """
        table, binning = as_events(events), as_binning(truth)
        values = {name: table[name] for name in binning.edges}
        filling = ByTruthBin.of(binning, values, passes(fiducial, table))
        factors = np.asarray(evaluate(scale_factor, table), np.float64)
        places = placements(table, bins, cuts or {})
        found = {c: filling.fill(place, factors, nominal=True) for c, place in places.items()}
        return cls(found, Histogram(binning, filling.sums(table.weights)), **options)

    @classmethod
    def of(
        cls,
        generated: Any,
        reconstructed: Mapping[str, Any],
        migrations: Mapping[str, Any] | None,
        *,
        truth_axes: TruthAxes | None = None,
        **options: Any,
    ) -> Self:
        """From ready-made histograms, all scaled to the data's luminosity.

        Parameters
        ----------
        generated
            The histogram of all generated events in the truth bins.
        reconstructed
            By channel, that of all the selected signal, from outside the truth bins too.
        migrations
            By channel, that of the selected events in the truth and the reconstructed variables.
            With None, each truth bin is taken to stay in the same reconstructed bin. That
            bin-by-bin correction draws the result towards the simulation if events do migrate.
        truth_axes
            Whether the truth is on the "first" or the "last" axes of `migrations`. It is needed if
            their edges do not tell.
        **options
            Any of `luminosity`, `outside` and `regularisation`.

        Returns
        -------
        Response
            The sample.
        """
        truth, found = Histogram.of(generated), {}
        if migrations is not None and migrations.keys() != reconstructed.keys():
            raise InputError(f"give the migrations of each of {', '.join(reconstructed)}, only")
        for channel, given in reconstructed.items():
            with located(f"channel {channel!r}"):
                own = Histogram.of(given)
                if migrations is None:
                    found[channel] = diagonal(own, truth.binning)
                else:
                    matrix = Histogram.of(migrations[channel])
                    found[channel] = with_migrations(own, matrix, truth.binning, truth_axes)
        return cls(found, truth, **options)

    @property
    def truth(self) -> TruthBins:
        """What a model remembers of it."""
        own = self.generated
        return TruthBins(own.binning, own.values, self.luminosity, self.regularisation)

    @property
    def efficiency(self) -> Floats:
        """The share of each truth bin's events that is selected, in any channel."""
        return sum(h.part_values.sum(axis=1) for h in self.values()) / self.generated.values

    @property
    def purity(self) -> Floats:
        """The share of the events reconstructed in each truth bin's range that belong there.

        It is NaN unless some channel's observables have the truth's edges among their own.
        """
        return purity_and_stability(self.values(), self.generated.binning)[0]

    @property
    def stability(self) -> Floats:
        """The share of each truth bin's selected events that is reconstructed in its range."""
        return purity_and_stability(self.values(), self.generated.binning)[1]

    def plot(self, channel: str | None = None, *, ax: "Axes | None" = None) -> list["Artist"]:
        """Draw where each truth bin's selected events go.

        Parameters
        ----------
        channel
            The one to draw; by default, the first.
        ax
            The axes to draw on; by default, the current ones.

        Returns
        -------
        list of Artist
            What was drawn.
        """
        channel = channel or next(iter(self))
        if channel not in self:
            raise unknown_name("channel", channel, self)
        own = self[channel]
        return plot_response(own.part_values, self.generated.binning, own.binning, channel, ax=ax)

    def plot_purity(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """Draw each truth bin's purity, stability and efficiency."""
        curves = {"purity": self.purity, "stability": self.stability, "efficiency": self.efficiency}
        return plot_purity(curves, self.generated.binning, ax=ax)

    def terms(self, nominal: Histogram, whole: Floats, parts: Floats) -> Floats:
        outside = whole - parts.sum(axis=0)
        if self.outside == "fixed":
            return np.concatenate([parts, outside[None]])
        # A bin that no fiducial event reaches follows all the truth bins.
        inside = np.maximum(nominal.part_values, 0)
        inside = np.where(inside.any(axis=0), inside, self.generated.values[:, None])
        shares = np.expand_dims(inside / inside.sum(axis=0), tuple(range(1, whole.ndim)))
        return parts + shares * outside

    def check_measurable(self) -> None:
        for index in np.flatnonzero(self.efficiency <= 0).tolist():
            raise InputError(
                f"no event of the truth bin {self.truth.describe(index)} is selected; merge it "
                "with a neighbour, or leave it out"
            )

    def additions(self, sample: str, most: float) -> Additions:
        truth = self.truth
        parameters = {name: Declaration(1.0, _BOUNDS) for name in truth.strengths}
        factors = [[name] for name in truth.strengths] + [[]] * (self.outside == "fixed")
        penalty = Declaration(measured=0.0, error=self.regularisation, penalty=True)
        parameters |= dict.fromkeys(truth.curvatures, penalty)
        formulas, pois = truth.derived | truth.curvatures, [*truth.strengths, *truth.derived]
        return Additions(factors, parameters, formulas, pois, {NOTE: truth.to_dict()})

    def tried(self) -> Floats:
        rows = np.outer(_LIKELY, np.ones(self.generated.binning.bins))
        return np.pad(rows, [(0, 0), (0, int(self.outside == "fixed"))], constant_values=1)

    def comparable(self, varied: Terms) -> Mapping[str, Histogram]:
        if not isinstance(varied, Response):
            raise InputError("a variation of a Response is a Response, histograms or a number")
        with located("its truth bins"):
            ratios = self.generated.values / varied.generated.matched(self.generated).values
        factors, found = np.append(ratios, 1.0), {}
        if self.outside == "fixed":
            factors[-1] = self.generated.total / varied.generated.total
        for channel, own in varied.items():
            terms = self.terms(own, own.values, own.part_values)
            values = factors[: len(terms)] @ terms
            change = np.divide(values, own.values, out=np.ones(len(values)), where=own.values != 0)
            spread = None if own.spread is None else own.spread * change
            parts = own.part_values * ratios[:, None]
            found[channel] = replace(own, values=values, spread=spread).with_parts(parts[:, None])
        return found

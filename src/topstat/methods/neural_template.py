"""A neural template of one observable, set beside the classic form."""

from collections.abc import Sequence
from typing import ClassVar

from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.methods.base import Needs, Simulation
from topstat.methods.gauss_gamma.method import GaussGammaMethod
from topstat.methods.observable_ranking import rank_observables
from topstat.methods.one_observable import OneObservable
from topstat.methods.surface.goodness import ChiSquare
from topstat.methods.surface.method import Surface
from topstat.methods.surface.neural import NeuralSurface
from topstat.model.base import Likelihood
from topstat.plotting.sections import Section
from topstat.plotting.tables import MISSING, Table
from topstat.unbinned.mixture import Mixture


class NeuralTemplate(OneObservable, Surface):
    """A neural template of one observable.

    `candidates` are more columns to rank by RMS/slope, and so are those of a preset's
    `optional_candidates` that the events have.
    """

    requires_default: ClassVar[bool] = True

    candidates: list[str] = []
    optional_candidates: list[str] = []

    @property
    def needs(self) -> Needs:
        return Needs(columns=frozenset(self.candidates))

    def density(self, events: Events, training: Simulation, *, signal: bool) -> NeuralSurface:
        settings = self.model_dump(include=Surface.model_fields.keys() - {"observables"})
        surface = Surface(observables=list(self.ranges(training)), **settings)
        return surface.density(events, training, signal=signal)

    def comparisons(
        self, model: Likelihood, training: Simulation, test: Simulation
    ) -> list[Section]:
        assert isinstance(model, Mixture)
        classic = GaussGammaMethod(observables=model.observables)
        columns = []
        for part, seen, held_out in zip(
            model.subsamples, training.subsamples, test.subsamples, strict=True
        ):
            forms = (part.signal, classic.density(seen.signal, training, signal=True))
            try:
                columns.append([d.goodness_of_fit(held_out.signal).by_value for d in forms])  # type: ignore[attr-defined]
            except InputError:
                continue
        signal = Events.concatenate([part.signal for part in training.subsamples])
        usual = [name for name in self.optional_candidates if name in signal]
        candidates = list(dict.fromkeys([*training.ranges, *usual, *self.candidates]))
        ranking = rank_observables(signal, training.parameter, candidates)
        text = "Both forms were fitted to the same events, and are tested on held-out ones."
        return [
            Section("Against Gaussian+Gamma", text, [_chi_square_table(columns, test.parameter)]),
            Section("Choice of observable", "From the training signal.", ranking.tables()),
        ]


def _chi_square_table(
    subsamples: Sequence[Sequence[dict[float, ChiSquare]]], parameter: str
) -> Table:
    """Each subsample has the neural form's tests by generated value, and then the classic's."""
    forms = [[test for each in subsamples for test in each[form].items()] for form in (0, 1)]
    values = sorted({_label(value): value for tests in forms for value, _ in tests}.values())
    rows = [
        [label, *(_summed([t for v, t in tests if _label(v) == label]) for tests in forms)]
        for label in map(_label, values)
    ]
    rows.append(["all", *(_summed([test for _, test in tests]) for tests in forms)])
    headings = [parameter, "neural", "Gaussian+Gamma"]
    return Table("χ²/ndf of each signal template", headings, rows, "Subsamples are added up.")


def _label(value: float) -> str:
    return f"{value:g}"


def _summed(tests: Sequence[ChiSquare]) -> str:
    return f"{sum(t.chi2 for t in tests):.0f}/{sum(t.dof for t in tests)}" if tests else MISSING

"""The method `gauss-gamma`."""

from dataclasses import replace

import numpy as np

from topstat.events.table import Events
from topstat.methods.base import Simulation
from topstat.methods.densities import DensityMethod
from topstat.methods.gauss_gamma.form import NAMES
from topstat.methods.gauss_gamma.template import GaussGamma
from topstat.methods.one_observable import OneObservable
from topstat.methods.sizes import Nodes
from topstat.methods.training import generated_span
from topstat.model.base import Likelihood
from topstat.plotting.sections import Section
from topstat.plotting.tables import Table
from topstat.unbinned.mixture import Mixture


class GaussGammaMethod(OneObservable, DensityMethod):
    """Gaussian+Gamma templates, fitted to the samples within `span`: by default, all."""

    span: tuple[float, float] | None = None
    nodes: Nodes = 23

    def density(self, events: Events, training: Simulation, *, signal: bool) -> GaussGamma:
        ((observable, limits),) = self.ranges(training).items()
        if not signal:
            return GaussGamma.fit(events, observable, limits)
        return GaussGamma.fit(
            events,
            observable,
            limits,
            parameter=training.parameter,
            span=self.span or generated_span(training),
            reference=training.reference,
            nodes=self.nodes,
        )

    def sections(self, model: Likelihood, test: Simulation) -> list[Section]:
        assert isinstance(model, Mixture)
        templates, *others = super().sections(model, test)
        return [replace(templates, items=[*templates.items, _shapes_table(model, test)]), *others]


def _shapes_table(model: Mixture, test: Simulation) -> Table:
    rows = []
    for part in model.subsamples:
        for process, density in {"signal": part.signal, **part.backgrounds}.items():
            assert isinstance(density, GaussGamma)
            centre, above = density.shape_at(test.reference + np.array([0.0, 1.0])).T
            rows.append([f"{part.name}: {process}", *(f"{number:.4g}" for number in centre)])
            if density.axis:
                rows.append(["slope", *(f"{number:+.3g}" for number in above - centre)])
    note = f"The signal's numbers are those at {test.parameter} = {test.reference:g}."
    return Table("Gaussian+Gamma parameters", ["density", *NAMES], rows, note)

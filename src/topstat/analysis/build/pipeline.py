"""From an analysis's files to each method's model and toys, as the plan says."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from topstat._support.errors import located
from topstat.analysis.build import toys
from topstat.analysis.build.built import Built
from topstat.analysis.build.from_events import EventBuilder, values_of_shifts
from topstat.analysis.build.from_histograms import TemplateBuilder
from topstat.analysis.config.plan import Plan
from topstat.analysis.config.problems import Problems
from topstat.analysis.samples.cutflow import cutflow_table, yields_table
from topstat.analysis.samples.data import prepare_data
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.ready_made import check_inputs
from topstat.analysis.samples.train_and_test import Samples
from topstat.ensembles.shifts import Systematic
from topstat.events.table import Events
from topstat.methods.base import Method
from topstat.methods.template import Template
from topstat.plotting.tables import Table
from topstat.unbinned.subsample import ASSIGNED


class Ready(NamedTuple):
    """A method's model, its toys, and the seconds that its training took."""

    built: Built
    toys: toys.Toys
    seconds: float


class Pipeline:
    """Selects every sample and the data, once for all the methods.

    `samples` holds the simulated events, if toys are drawn from them, and `data` any selected
    data. If it is `blind`, real data stay out of all that is saved or shown.
    """

    def __init__(self, preparer: Preparer, methods: Mapping[str, Method], *, blind: bool) -> None:
        self.preparer, self.methods, analysis = preparer, methods, preparer.analysis
        self.plan, self.blind = Plan.of(analysis, methods), blind and bool(analysis.real_data)
        self.samples: Samples | None = None
        self.data: Events | None = None
        self._templates: dict[str, TemplateBuilder] = {}
        self._systematics: list[Systematic] = []
        if self.plan.draw == "events":
            totals = any(map(self.plan.fits_totals, methods))
            self.samples = Samples(preparer, totals_fitted=totals)
            self._cutflows = {name: each.cutflow for name, each in self.samples.prepared.items()}
        else:
            check_inputs(analysis)
            cutflows = self._first_template.cutflows
            self._cutflows = {n: dict(cutflows[n]) for n in analysis.samples if n in cutflows}
        problems = Problems()
        with problems.at("data"):
            self._select_data()
            if not self.samples:
                self._observed = self._first_template.observations(self.data)
        with problems.at():
            self._systematics = (
                self.samples.systematics(analysis.systematics) if self.samples else []
            )
        problems.raise_any()

    def check(self) -> None:
        """Refuse now whatever `ready` would refuse, if that is quick to find."""
        for name in (name for name, kind in self.plan.learns.items() if kind == "histograms"):
            with located(f"methods.{name}"):
                self.ready(name)

    def ready(self, name: str) -> Ready:
        """Build a method's model, and then choose its toys."""
        analysis, (built, seconds) = self.preparer.analysis, self._build(name)
        if not self.samples:
            return Ready(built, toys.in_bins(analysis, name, built, self._template(name)), seconds)
        fitted = analysis.fitted(name)
        shifts = [
            replace(each, parameters=built.parameters_of(each.name))
            if analysis.source_of(each.name) in fitted
            else each
            for each in self._systematics
        ]
        method, reference = self.methods[name], analysis.parameter.reference
        values = values_of_shifts(method, reference, self.samples.generated)
        drawn = toys.from_events(analysis, built, self.samples, shifts, method.needs, values)
        return Ready(built, drawn, seconds)

    def plan_table(self) -> Table:
        """What the models and the toys are made from."""
        whole = "held-out simulation" if self._held_out else "all the simulation"
        return self.plan.table("the training half" if self.samples else whole)

    def selection(self) -> list[Table]:
        """The cutflow and the yields."""
        analysis, names, seen = self.preparer.analysis, self.preparer.analysis.subsamples, None
        if self.samples:
            expected = {name: each.yields for name, each in self.samples.expectations.items()}
            if self.data is not None:
                counts = np.bincount(self.data[ASSIGNED], self.data.weights, len(names))
                seen = dict(zip(names, counts.tolist(), strict=False))
        else:
            expected = {name: self._first_template.processes.yields(name) for name in names}
            seen = self._observed.totals if self._observed else None
        cutflow = [cutflow_table(self._cutflows)] if self._cutflows else []
        if self._held_out:
            note = "Cuts or bins are chosen on other simulated events than these held-out ones."
            cutflow = [replace(table, note=f"{table.note} {note}".strip()) for table in cutflow]
        pseudo = bool(analysis.data and analysis.data.pseudo is not None)
        return [*cutflow, yields_table(expected, None if self.blind else seen, pseudo)]

    def _build(self, name: str) -> tuple[Built, float]:
        if self.plan.learns[name] == "events":
            assert self.samples
            inputs = self.preparer, self.samples, self._systematics, self.data, self.blind
            return EventBuilder(*inputs).build(name, self.methods[name])
        began, template = time.perf_counter(), self._template(name)
        with located("data"):
            observed = template.observations(self.data) if self.samples else self._observed
        histograms = observed.histograms if observed else None
        built = template.build(histograms, of_events=self.data is not None, blind=self.blind)
        return built, time.perf_counter() - began

    def _template(self, name: str) -> TemplateBuilder:
        if name not in self._templates:
            method = self.methods[name]
            assert isinstance(method, Template)
            self._templates[name] = TemplateBuilder(
                self.preparer, self.plan, name, method, self.samples
            )
        return self._templates[name]

    @property
    def _first_template(self) -> TemplateBuilder:
        return self._template(next(iter(self.methods)))

    @property
    def _held_out(self) -> bool:
        return not self.samples and self._first_template.half == "test"

    def _select_data(self) -> None:
        analysis = self.preparer.analysis
        if (files := analysis.real_data) and not analysis.has_histograms(files):
            prepared = prepare_data(self.preparer, files, list(self._cutflows.values()))
            self.data = prepared.events
            self._cutflows |= {} if self.blind else {"data": prepared.cutflow}
        elif self.samples and (truth := analysis.pseudo_truth):
            rng = np.random.default_rng(analysis.ensemble.seed)
            pool = self.samples.pool_at(truth)
            self.data = pool.pseudo_data(list(analysis.observables), rng)

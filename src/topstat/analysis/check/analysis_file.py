"""Every problem of an analysis file, before any long work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from topstat._support.errors import InputError, located
from topstat._support.storage.files import AnyPath, read_toml
from topstat.analysis.build.pipeline import Pipeline
from topstat.analysis.check.first_events import Trial, check_weighted_alike
from topstat.analysis.check.repeated_files import check_not_in_nominal, check_samples_apart
from topstat.analysis.check.same_events import check_same_events
from topstat.analysis.check.variations import check_reach
from topstat.analysis.config.methods import chosen_methods
from topstat.analysis.config.placeholders import check_chosen
from topstat.analysis.config.plan import Plan, key_needing_bins
from topstat.analysis.config.problems import Problem, Problems, ProblemsError
from topstat.analysis.config.recovery import Validated, validated
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.systematics import Variation
from topstat.analysis.config.tables import Input, SampleSpec
from topstat.analysis.config.views import template_of, views_of
from topstat.analysis.samples.cache import Cache
from topstat.analysis.samples.files import Inputs
from topstat.analysis.samples.generated import renormalises
from topstat.analysis.samples.histograms import Key
from topstat.analysis.samples.normalisation import (
    generator_weight,
    given_at,
    normalisation,
    survey,
    varied_spec,
)
from topstat.analysis.samples.other_values import sides_at
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.ranges import check_grid
from topstat.analysis.samples.ready_made import check_inputs
from topstat.analysis.samples.renormalising import renormalisation
from topstat.methods.base import Method, Needs
from topstat.methods.discriminant.method import Discriminant
from topstat.methods.template import Template
from topstat.plotting.tables import printable

# The events that are selected in a few seconds, without and with the kinematic fit.
_QUICK_EVENTS = (3_000_000, 60_000)
# Up to this many events, their one column of generated values is read whole.
_QUICK_COLUMN = 30_000_000


@dataclass(frozen=True, repr=False)
class Check:
    """The result of `check`. `summary` is its outcome in one line.

    Attributes
    ----------
    path
        The analysis file.
    problems
        What is wrong, each with its place and remedy.
    doubts
        What the first events of large files suggest, but cannot prove.
    complete
        Whether the inputs were small enough for every event to be selected.
    """

    path: Path
    problems: tuple[str, ...]
    doubts: tuple[str, ...] = ()
    complete: bool = False

    @property
    def summary(self) -> str:
        """The outcome in one line."""
        if count := len(self.problems):
            return f"{self.path}: {count} problem{'s' * (count > 1)}."
        scope = "in all its events" if self.complete else "in its files' branches and first events"
        return f"{self.path}: no problem found, {scope}."

    def lines(self) -> list[str]:
        """One for each problem and each doubt."""
        found = [*self.problems, *(f"perhaps {doubt}" for doubt in self.doubts)]
        return [printable(f"{self.path}: {each}") for each in found]

    def __repr__(self) -> str:
        return "\n".join([*self.lines(), self.summary])


def check(path: AnyPath, *, methods: Sequence[str] | None = None, cache: bool = True) -> Check:
    """Find an analysis file's problems in seconds, before a long run.

    It checks the keys, the files, their columns and the expressions. Small inputs are selected in
    full; of large ones, only the first events are read.

    Parameters
    ----------
    path
        The analysis file.
    methods
        The names of methods to check it for, in place of the file's.
    cache
        Whether to use the cache of prepared events, and add to it.

    Returns
    -------
    Check
        `problems` lists all that is wrong, and is empty if nothing is. They are not raised as
        errors.

    Examples
    --------
    >>> import numpy as np, pathlib, topstat
    >>> rng, mass = np.random.default_rng(0), np.repeat([160.0, 170, 180, 190], 5000)
    >>> events = topstat.Events({"mass": mass, "x": rng.normal(mass, 20)})
    >>> topstat.events.write_parquet(events, "top.parquet")
    >>> _ = pathlib.Path("analysis.toml").write_text('''
    ... parameter = { name = "mass", reference = 170 }
    ... samples.top = { role = "signal", files = "top.parquet" }
    ... subsamples.all.events = 100
    ... observables.xx.range = [80, 270]
    ... ''')
    >>> (problem,) = topstat.check("analysis.toml", cache=False).problems
    >>> "did you mean 'x'?" in problem
    True
    """
    found = _Examination(Path(path))
    found.examine(methods, {})
    complete = False
    # Classifiers take too long to train, so all that follows from them is left to the run.
    if found.analysis and found.sound and not found.analysis.classifiers:
        complete = found.events <= _QUICK_EVENTS[bool(found.analysis.reconstruction)]
    if complete:
        with found.problems.at():
            Pipeline(found.preparer(Cache(cache)), found.methods, blind=True).check()
    doubts = () if complete else tuple(found.doubts)
    return Check(Path(path), tuple(each.text for each in found.reported()), doubts, complete)


def checked(
    path: Path, methods: Sequence[str] | None, ensemble: Mapping[str, Any]
) -> tuple[Analysis, dict[str, Method]]:
    """An analysis, with changes to its [ensemble], and its methods; or else all its problems.

    What only all the events can show is left to the pipeline, which comes next.
    """
    found = _Examination(path)
    found.examine(methods, ensemble)
    if problems := found.reported():
        with located(path):
            raise ProblemsError(problems)
    assert found.analysis
    return found.analysis, found.methods


@dataclass
class _Examination:
    """`events` counts those that a run would select. `sound` says that it could begin to."""

    path: Path
    problems: Problems = field(default_factory=Problems)
    doubts: list[str] = field(default_factory=list)
    analysis: Analysis | None = None
    methods: dict[str, Method] = field(default_factory=dict)
    events: int = 0
    sound: bool = False
    _validated: Validated | None = None
    _in_schema: int = 0
    _in_bins: bool = False

    def examine(self, methods: Sequence[str] | None, ensemble: Mapping[str, Any]) -> None:
        problems = self.problems
        try:
            content = read_toml(self.path)
        except InputError as error:
            # Every problem is shown after the file's name, which this one already has.
            problems.add(str(error).removeprefix(f"{self.path}: "))
            return
        with problems.at():
            check_chosen(content)
        if problems:
            return
        if ensemble and isinstance(content.setdefault("ensemble", {}), dict):
            content["ensemble"] |= ensemble
        self._validated = validated(content, problems)
        self._in_schema = len(problems)
        if (analysis := self._validated.analysis) is None:
            return
        with problems.at():
            analysis.check_consistency()
        self.analysis = analysis
        if not analysis.has_one_signal:
            for name, spec in analysis.samples.items():
                Trial(self.preparer(Cache(False)), problems).sources(f"samples.{name}", spec)
            return
        self._choose_methods(analysis, methods)
        trial = Trial(self.preparer(Cache(False)), problems, self.doubts)
        for name in analysis.samples:
            with problems.at(f"samples.{name}"):
                self._try_sample(trial, name)
        with problems.at("samples"):
            trial.simulated.check_sums()
            if not problems:
                check_samples_apart(trial.preparer)
        self._try_data(trial)
        self._try_reach(trial.preparer)
        if not problems:
            self._try_views(trial.preparer)
        self.sound = len(problems) == self._in_schema and not self._validated.removed

    def _try_views(self, preparer: Preparer) -> None:
        """The columns and histograms that only figures read."""
        for view in views_of(preparer.analysis, template_of(self.methods)[1]):
            analysis, found = view.analysis, Problems()
            trial = Trial(preparer.of(analysis), found)
            inputs: dict[str, Input | None] = {**analysis.samples, "data": analysis.real_data}
            for name, spec in inputs.items():
                with found.at(view.place):
                    if spec and analysis.has_histograms(spec):
                        trial.histograms(view.place, name, spec, None)
                    elif spec and (head := trial.head(view.place, spec, {}, nominal=True)):
                        trial.prepared(view.place, spec, head)
            # Every sample would repeat it.
            for problem in list(found)[:1]:
                self.problems.add(problem)

    def _try_reach(self, preparer: Preparer) -> None:
        analysis, problems = preparer.analysis, self.problems
        # What was removed from a faulty file may be all that a variation reaches.
        if self._validated and self._validated.removed:
            return
        for name, systematic in analysis.systematics.items():
            # A misspelt column reaches nothing too, and has been reported.
            reported = any(
                each.place.startswith(f"{analysis.place_of(name)}.") for each in problems
            )
            if not reported or any(side.jet_scale for side in systematic.variations):
                with problems.at(analysis.place_of(name)):
                    check_reach(preparer, name, self.methods)

    def reported(self) -> list[Problem]:
        """The problems, without those that only follow from an earlier one."""
        found, tables = list(self.problems), self._validated
        if tables is None:
            return found
        later = found[self._in_schema :]
        return found[: self._in_schema] + [each for each in later if not tables.explains(each)]

    def preparer(self, cache: Cache) -> Preparer:
        assert self.analysis
        inputs = Inputs(self.path.parent, self.analysis.parameter.name)
        needs = Needs.of(self.methods.values())
        return Preparer(self.analysis, inputs, needs=needs, cache=cache)

    def _choose_methods(self, analysis: Analysis, names: Sequence[str] | None) -> None:
        problems, self._in_bins = self.problems, bool(key_needing_bins(analysis))
        with problems.at():
            chosen_methods(analysis)
        with problems.at():
            chosen = chosen_methods(analysis, names)
            self.methods = {name: each.beside(self.path.parent) for name, each in chosen.items()}
            self._in_bins = Plan.of(analysis, self.methods).draw == "bins"
            if not self._in_bins:
                with problems.at("data.pseudo"):
                    sides_at(analysis, analysis.pseudo_truth or {})
        if self._in_bins:
            with problems.at():
                check_inputs(analysis)
        for name, method in self.methods.items():
            with problems.at(f"methods.{name}"):
                _check_method(analysis, name, method, in_bins=self._in_bins)

    def _try_sample(self, trial: Trial, name: str) -> None:
        preparer, analysis, problems = trial.preparer, trial.preparer.analysis, self.problems
        place, spec, sides = f"samples.{name}", analysis.samples[name], _sides(analysis, name)
        for at, side in sides.items():
            with problems.at(at):
                check_not_in_nominal(preparer, name, side)
        if analysis.has_histograms(spec):
            trial.histograms(place, name, spec, None)
            for at, side in sides.items():
                with problems.at(at):
                    trial.histograms(at, name, varied_spec(preparer, name, side), side)
            self._try_generated(preparer, name, 0)
            return
        own = {
            at: side
            for at, side in sides.items()
            if not (side.files or side.tree or side.subsamples)
        }
        before = len(problems)
        head = trial.head(place, spec, own, nominal=True)
        prepared = head and trial.prepared(place, spec, head)
        if head:
            self.events += head.length * (1 + sum(side.needs_selection for side in own.values()))
            self._try_generated(preparer, name, head.length)
        if head and prepared and name == analysis.signal and not self._in_bins:
            trial.subsamples(head, prepared)
        # A fault of the selection itself would show again in every variation.
        sound = prepared and place not in trial.faulty
        if head and sound:
            trial.variations(spec, head, own)
        for at, side in sides.items():
            with problems.at(at):
                if at not in own:
                    varied = varied_spec(preparer, name, side)
                    other = trial.head(at, varied, {at: side}, nominal=False)
                    self.events += other.length if other else 0
                    if head and other and not spec.cross_section:
                        check_weighted_alike(head.weighted | other.weighted)
                    if other and sound:
                        trial.variations(varied, other, {at: side})
        if head and head.length <= _QUICK_COLUMN and len(problems) == before:
            self._try_renormalising(preparer, name)

    def _try_renormalising(self, preparer: Preparer, sample: str) -> None:
        analysis = preparer.analysis
        for name, systematic in analysis.systematics.items():
            with self.problems.at(analysis.place_of(name)):
                for side in (
                    systematic.variations if sample in analysis.varied_samples(name) else ()
                ):
                    if (
                        renormalises(analysis, Key(sample, None, name), side)
                        and not side.only_scales
                    ):
                        renormalisation(preparer, sample, side)

    def _try_generated(self, preparer: Preparer, name: str, events: int) -> None:
        """The generated values and the normalisation, as far as they are quick to find."""
        analysis, spec = preparer.analysis, preparer.analysis.samples[name]
        values: list[Any] = [None]
        if preparer.has_values(spec):
            values = sorted(value for value in spec.files if value is not None)
            if None in spec.files:
                if events > _QUICK_COLUMN or self.problems.has(f"samples.{name}"):
                    return
                values = survey(preparer, spec).values
            with self.problems.at():
                check_grid(analysis, values, self.methods, in_bins=self._in_bins)
        if spec.cross_section and not self.problems.has(f"samples.{name}"):
            _check_normalisation(preparer, name, spec, values)

    def _try_data(self, trial: Trial) -> None:
        analysis = trial.preparer.analysis
        if (spec := analysis.real_data) is None:
            return
        with self.problems.at("data"):
            if analysis.has_histograms(spec):
                trial.histograms("data", "data", spec, None)
            elif head := trial.head("data", spec, {}, nominal=True):
                self.events += head.length
                prepared = trial.prepared("data", spec, head)
                if prepared and "weight" in analysis.define and any(prepared.events.weights != 1):
                    raise InputError(
                        "the weight under [define] would apply to the data too; move it to each "
                        "sample's weight. Data that are truly weighted have their own column"
                    )


def _sides(analysis: Analysis, sample: str) -> dict[str, Variation]:
    """The variations of a sample that read something, by their places in the file."""
    sides: dict[str, Variation] = {}
    for name, systematic in analysis.systematics.items():
        # A systematic whose samples are at fault has been reported.
        with Problems().at():
            if sample in analysis.varied_samples(name):
                named = systematic.named_variations.items()
                sides |= {
                    f"{analysis.place_of(name)}.{k}": v for k, v in named if not v.only_scales
                }
    return sides


def _check_normalisation(
    preparer: Preparer, name: str, spec: SampleSpec, values: list[Any]
) -> None:
    if spec.sum_of_weights is not None:
        normalisation(preparer, name)
        return
    for source in preparer.sources(spec):
        generator_weight(preparer, spec, source)
    for value in values:
        given_at(spec.cross_section or 1.0, value, "cross_section")


def _check_method(analysis: Analysis, name: str, method: Method, *, in_bins: bool) -> None:
    """What a method would refuse only after it has been trained, or its samples read."""
    specs = {each: analysis.systematics[each] for each in analysis.fitted(name)}
    keys = [f"systematics.{n}.symmetrise" for n, spec in specs.items() if spec.needs_bins]
    cause = "it is binned" if isinstance(method, Template | Discriminant) else None
    for parameter, spec in analysis.varied_parameters.items():
        reference, up, down = spec.values
        if isinstance(method, Template):
            if not math.isclose(up - reference, reference - down, rel_tol=1e-6):
                raise InputError(
                    f"it needs the up and down of {parameter} equally far from its reference"
                )
        elif why := cause or next((f"{key} needs bins" for key in keys), None):
            raise InputError(
                f"to fit {parameter}, use template or an unbinned likelihood; but {why}"
            )
    if cause := cause or next((f"{key} needs bins" for key in keys), None):
        if analysis.in_situ and name in analysis.in_situ.methods:
            raise InputError(f"an in-situ fit needs an unbinned likelihood, but {cause}")
        if method.learns_bins and specs:
            raise InputError(
                f"{cause}, and it learns the variable of its bins, so variations cannot be filled "
                f"into them; make {next(iter(specs))} and the other profiled systematics external"
            )
    if not isinstance(method, Template):
        return
    binned_by, channels = method.by_channel(list(analysis.subsamples))
    check_same_events(analysis, channels, in_bins=in_bins)
    if not any(map(analysis.has_histograms, analysis.samples.values())):
        ranges = {each: spec.range for each, spec in analysis.observables.items()}
        names = channels.of(*analysis.subsamples)
        grids = {channel: binned_by.grid(channel, ranges, None) for channel in names}
        binned_by.check_edges([*grids.values()])
        if analysis.parameter.strength and not analysis.scales_signal:
            for channel in binned_by.automatic(grids, ()):
                raise InputError(
                    f"automatic bins suit one strength or a mass; give the edges of {channel!r}"
                )

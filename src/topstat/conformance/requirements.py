"""What is required of a method. Each function says whether it holds, and what was found."""

import json
import math
import pickle
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyhf
from iminuit import Minuit

from topstat._support.errors import InputError
from topstat._support.storage.files import read_json
from topstat.conformance import gaussian_peak
from topstat.ensembles.run import ensemble
from topstat.ensembles.sources import OwnModel
from topstat.ensembles.toys import Plan, Point, prepare_points
from topstat.events.reading import read
from topstat.events.table import Events
from topstat.formats.pyhf.workspace import Workspace
from topstat.inference.fit import fit
from topstat.loading import load
from topstat.methods.base import Method
from topstat.model.base import Likelihood
from topstat.report.method import MethodResult

_MOST_FAILED = 0.005
_SHORTEST_TABLE = 5


class Finding(NamedTuple):
    """Whether a requirement holds, and the figures or the error behind that."""

    holds: bool
    detail: str


@dataclass(frozen=True, eq=False)
class Subject:
    """A method, and its `result` in an analysis that wrote its files to `folder`."""

    method: Method
    result: MethodResult
    folder: Path
    seed: int
    workers: int | None

    @property
    def parameter(self) -> str:
        """The name of what is measured."""
        return self.result.ensemble.summary.poi

    @property
    def summary(self) -> Any:
        """The ensemble's figures, of which these analyses leave none out."""
        return self.result.ensemble.summary

    @property
    def fit(self) -> Any:
        """The fit to the pseudo-data."""
        assert self.result.measurement
        return self.result.measurement.fit

    def data(self) -> Events:
        """The pseudo-data."""
        return read(self.folder.parent / "data.parquet")

    def loaded(self) -> Likelihood:
        """The model, from its file."""
        return load(self.folder / "model.json")

    def values(self) -> list[float]:
        """True values near the reference, not all of them on a node."""
        reference, error = self.result.model.start[self.parameter], self.fit[self.parameter].error
        return [reference + error * step for step in (-2.3, 0, 2)]


Requirement = Callable[[Subject], Finding]


def closure(subject: Subject) -> Finding:
    """On held-out events the fits follow the truth, and their errors are right."""
    summary = subject.summary
    line, failed = summary.calibration, max(point.failed / point.toys for point in summary.points)
    unbiased = abs(line.offset.value) < 4 * line.offset.error
    return Finding(
        summary.closure.holds and unbiased and failed <= _MOST_FAILED,
        f"slope {line.slope}, offset {line.offset}, pull width {summary.closure.pull_width} with "
        f"a point {summary.closure.largest_deviation:.1f}σ from it; {failed:.1%} of fits fail",
    )


def more_data(subject: Subject) -> Finding:
    """With many times the events the errors are still right, and have fallen as 1/√N."""
    errors = subject.result.by_luminosity()
    factor = max(errors)
    (_, small, _), (_, large, pulls) = errors[1], errors[factor]
    scaled = large.scaled(math.sqrt(factor))
    falls = abs(scaled.value - small.value) < 3 * math.hypot(scaled.error, small.error)
    return Finding(
        falls and abs(pulls.value - 1) < 3 * pulls.error,
        f"pull width {pulls}; √{factor:g} × its error is {scaled}, against {small}",
    )


def precision(subject: Subject) -> Finding:
    """It does not beat the Cramér-Rao bound, as it could only by seeing the truth."""
    error, least = subject.summary.expected_error, gaussian_peak.least_error()
    return Finding(
        error.value > least - 3 * error.error, f"its error is {error}, and the bound {least:.3f}"
    )


def known_shift(subject: Subject) -> Finding:
    """Moving the observable moves the result by as much."""
    shift = subject.summary.systematics["offset"]
    holds = abs(shift.value - gaussian_peak.SHIFT) < 3 * shift.error + 0.02
    return Finding(holds, f"{shift.value:.3f} ± {shift.error:.3f} for {gaussian_peak.SHIFT}")


def awkward_samples(subject: Subject) -> Finding:
    """It learns in any unit, from weighted events. It may refuse "negative weights" by name."""
    rng, note = np.random.default_rng(subject.seed + 2), ""

    def train(*, signed: bool) -> Likelihood:
        simulation = gaussian_peak.awkward_simulation(rng, signed=signed)
        return subject.method.train(simulation, workers=subject.workers, label="awkward samples")

    try:
        model = train(signed=True)
    except InputError as error:
        if "negative weights" not in str(error):
            raise
        model, note = train(signed=False), "; it refuses negative weights"
    pool = gaussian_peak.awkward_pool(rng)
    (point,) = ensemble(model, pool, toys=1000, workers=subject.workers).summary.points
    truth = pool.truth[subject.parameter]
    # The training samples' own noise is about that of the pool.
    unbiased = abs(point.median.value - truth) < 4 * math.sqrt(2) * point.median.error
    return Finding(
        unbiased and abs(point.pull_width.value - 1) < 3 * point.pull_width.error,
        f"median {point.median} for {truth:g}, pull width {point.pull_width}{note}",
    )


def saved_model(subject: Subject) -> Finding:
    """Its file loads to the likelihood that was trained."""
    model, loaded = subject.result.model, subject.loaded()
    own, again = model.cost(subject.result.dataset), loaded.cost(subject.data())
    points = [model.parameters.values({subject.parameter: value}) for value in subject.values()]
    change = np.max([abs(again(*values) - own(*values)) for values in points])
    return Finding(loaded.start == model.start and change < 1e-4, f"−2 ln L moves by {change:.1g}")


def damaged_model(subject: Subject) -> Finding:
    """A file in which one of its tables has lost half its length is refused."""
    content = read_json(subject.folder / "model.json")
    is_mixture = content.get("model") == "mixture"
    own = content["subsamples"][0]["signal"]["content"] if is_mixture else content
    if not _halve_first_table(own):
        return Finding(True, "it saves no table")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "damaged.json")
        path.write_text(json.dumps(content))
        try:
            model = load(path)
            fit(model, model.asimov(model.parameters.start))
        except InputError as error:
            return Finding(path.name in str(error), str(error).removeprefix(f"{path}: "))
    return Finding(False, "half a table was fitted; check the tables' lengths in from_dict")


def own_toys(subject: Subject) -> Finding:
    """The saved model makes toys from its own densities, and fits them correctly."""
    truth = subject.values()[-1]
    source = OwnModel({subject.parameter: truth})
    (point,) = ensemble(subject.loaded(), source, toys=500, workers=subject.workers).summary.points
    median, width = point.median, point.pull_width
    return Finding(
        abs(median.value - truth) < 4 * median.error and abs(width.value - 1) < 4 * width.error,
        f"median {median} for {truth:.4g}, pull width {width}",
    )


def iminuit_fit(subject: Subject) -> Finding:
    """MIGRAD and MINOS find topstat's value and interval, within 2% and 3% of the error."""
    model, name, fitted = subject.loaded(), subject.parameter, subject.fit
    minuit = Minuit(model.cost(subject.data()), **model.start).migrad().minos(name)
    found = minuit.values[name] + np.array(
        [0, minuit.merrors[name].lower, minuit.merrors[name].upper]
    )
    misses = np.abs(found - [fitted[name].value, *fitted.interval]) / fitted[name].error
    return Finding(
        minuit.valid and bool(np.all(misses < [0.02, 0.03, 0.03])),
        f"they differ by up to {misses.max():.1g} errors",
    )


def pyhf_fit(subject: Subject) -> Finding:
    """Its workspace holds every event, and stock pyhf finds nearly the same value in it."""
    path, fitted = subject.folder / "workspace.json", subject.fit[subject.parameter]
    workspace, binning = pyhf.Workspace(read_json(path)), Workspace.load(path).binning
    assert binning
    assert binning.poi
    pdf, poi = workspace.model(), binning.poi
    alpha = pyhf.infer.mle.fit(workspace.data(pdf), pdf)[pdf.config.poi_index]
    miss = abs(poi.reference + poi.unit * alpha - fitted.value) / fitted.error
    # Bins that lose a share of the information scatter about the events' fit by √(σ_b² − σ²).
    binned = fit(Workspace.load(path).model())[subject.parameter].error / fitted.error
    allowed = max(0.5, 3 * math.sqrt(max(binned**2 - 1, 0)))
    held, events = sum(map(sum, workspace.observations.values())), len(subject.data())
    return Finding(
        miss < allowed and held == events,
        f"they differ by {miss:.2f} errors; it holds {held:g} of {events} events",
    )


def cluster(subject: Subject) -> Finding:
    """A copy that is pickled, as for a Dask worker, fits the same toys to the same values."""
    try:
        from cloudpickle import dumps
    except ImportError:
        return Finding(True, "not tested, since topstat[cluster] is not installed")
    design: Any = subject.result.ensemble.design
    (maker,), _ = prepare_points([Point(design.model, design.sources[0])], Plan(8, 0, "none"))
    own, again = (each.fit(range(8))[0].values for each in (maker, pickle.loads(dumps(maker))))
    return Finding(np.array_equal(own, again), f"fits move by {np.abs(own - again).max():.1g}")


def _halve_first_table(node: Any) -> bool:
    """Drop the second half of the first list of numbers or of rows that is long enough."""
    if (
        isinstance(node, list)
        and len(node) >= _SHORTEST_TABLE
        and isinstance(node[0], float | list)
    ):
        del node[len(node) // 2 :]
        return True
    # Of a Gaussian+Gamma shape, which is a few numbers by name, one is dropped.
    if isinstance(node, dict) and "ends" in node:
        return bool(node["ends"].popitem())
    children = node.values() if isinstance(node, dict) else node
    return isinstance(node, dict | list) and any(map(_halve_first_table, children))


ON_ANY_EVENTS: dict[str, Requirement] = {
    "closure": closure,
    "more data": more_data,
    "saved model": saved_model,
    "damaged model": damaged_model,
    "own toys": own_toys,
    "iminuit": iminuit_fit,
    "pyhf": pyhf_fit,
    "cluster": cluster,
}
ON_THE_GAUSSIAN_PEAK: dict[str, Requirement] = {
    "precision": precision,
    "known shift": known_shift,
    "awkward samples": awkward_samples,
}

"""What every likelihood offers to the minimiser and to ensembles."""

import copy
import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError
from topstat.events.checks import check_inputs
from topstat.events.reading import as_events
from topstat.events.table import PREPARED, Events, TableLike, is_table
from topstat.model.hessian import Local
from topstat.model.parameters import Parameters, Values
from topstat.plotting.comparison import Comparison

if TYPE_CHECKING:
    import iminuit.cost

Datasets = TypeVar("Datasets", bound=Sized)
Encoded = TypeVar("Encoded")

_STEPS = ("layout", "reconstruction", "jets", "define", "cuts", "data_cut", "scoring")

# Whose files a table stands for. Each has its own layout, and the data have their own cut.
Role = Literal["data", "signal", "background"]
Prepare = Callable[["Likelihood", TableLike, Role], Events]


@dataclass(frozen=True, eq=False)
class Draws:
    """Datasets as row numbers: dataset k holds `rows[offsets[k]:offsets[k + 1]]`.

    `weights`, if given, has one entry per entry of `rows`.
    """

    rows: Ints
    offsets: Ints
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @classmethod
    def whole(cls, size: int, weights: Floats | None = None) -> Self:
        """One dataset that holds every row once."""
        return cls(np.arange(size, dtype=np.int32), np.array([0, size]), weights)


class WeightedRows(NamedTuple):
    """Weighted data as encoded events or bins, with each one's sum of weights and of squares."""

    encoded: Any
    weights: Floats
    squares: Floats

    @property
    def mean_weight(self) -> float:
        """Σ w²/Σ w, which is the weight of each of the effective events."""
        return float(self.squares.sum() / self.weights.sum())

    def mean_weights(self, channels: Ints, acts_on: Any) -> Floats:
        """That of the channels which each row of a matrix marks. `channels` has each row's."""
        count, inside = acts_on.shape[1], channels >= 0
        weights, squares = (
            acts_on @ np.bincount(channels[inside], each[inside], count)
            for each in (self.weights, self.squares)
        )
        overall = np.full(len(weights), self.mean_weight)
        return np.divide(squares, weights, out=overall, where=(weights > 0) & (squares > 0))


class SharedRows(NamedTuple):
    """Bins that share events: their `expected` contents, and a dataset's `counts`.

    `correlations` is a sparse matrix, with a zero diagonal, over the bins and then the centres of
    all parameters' constraints. `multiplicity` is the mean number of bins of an entry's event.
    """

    expected: WeightedRows
    counts: Floats
    correlations: Any
    multiplicity: float


class Original(NamedTuple):
    """A model's contents and parameters before any option changed them: what blinding rests on.

    `contents` is a binned model's specification, or a mixture's subsamples. `measured` has the
    POIs of all of a workspace's measurements.
    """

    contents: Any
    parameters: Parameters
    measured: tuple[str, ...] = ()


def mark_of(preparation: Any) -> int:
    """A number for the steps that decide the events. It is never 0, which means changed since."""
    if isinstance(preparation, dict) and isinstance(mark := preparation.get("mark"), int):
        return masked(mark, preparation.get("steps"))
    steps = [preparation.get(name) for name in _STEPS] if isinstance(preparation, dict) else None
    return masked(0, steps) + 1


def masked(mark: int, steps: Any) -> int:
    """A mark as a file keeps it, and back again. Editing the file's steps then changes it."""
    return mark ^ zlib.crc32(json.dumps(steps).encode())


class Likelihood(ABC, Generic[Datasets, Encoded]):
    """A model with named parameters, evaluated on many datasets at once.

    `Datasets` is the likelihood's own form of a batch of datasets, auxiliary data included.
    `Encoded` is its own form of a table of events, computed once per sample.
    """

    parameters: Parameters
    original: Original | None = None
    # An analysis's steps from raw events to the observables, as plain JSON, and what takes them.
    preparation: Any = None
    _prepare: Prepare | None = None
    # A fit stops once a step promises less than this fall in −2 ln L.
    tolerance: float = 1e-4
    # Whether factorising the Hessian costs more than an evaluation, so that reusing it pays.
    costly_hessian: bool = False
    # Whether its toys hold a pool's rejected components too.
    takes_rejected: bool = False
    # Whether its Hessian is so poor a guide that ensembles should take errors from its profile.
    prefers_profile: bool = False
    # Whether an event can be in several of its terms, which then fluctuate together.
    shares_events: bool = False
    # The same model with the channels that are masked from its fits, if any are.
    unmasked: "Likelihood | None" = None

    @property
    def start(self) -> dict[str, float]:
        """Starting values by name, as iminuit takes them."""
        return dict(zip(self.parameters.names, self.parameters.start.tolist(), strict=True))

    @property
    def observables(self) -> list[str]:
        """The columns of an event on which its term in the likelihood depends."""
        return []

    @property
    def cuts(self) -> list[str]:
        """The expressions that choose its events."""
        return []

    @property
    def local(self) -> Local:
        """The parameters that act on a single bin."""
        return Local(*np.zeros((3, 0), np.intp))

    def local_curvature(self, kernel: Any) -> tuple[Floats, Floats]:
        """The `own` and `coupling` of a `Hessian`, from a kernel that has just worked one out."""
        return np.zeros((0, 0)), np.zeros((0, len(self.parameters)))

    @property
    def groups(self) -> list[str | None]:
        """The kind of uncertainty that each parameter belongs to, where the model says so."""
        return [None] * len(self.parameters)

    @property
    def named_sets(self) -> dict[str, list[int]]:
        """The positions of the parameters in each group that its file lists. These may overlap."""
        return {}

    @property
    def counted_parameters(self) -> Ints:
        """The positions of the parameters whose constraints are Poisson counts."""
        return np.zeros(0, np.intp)

    def auxiliary_counts(self, dataset: Datasets) -> Floats:
        """Those counts, in one dataset."""
        return np.zeros(0)

    @property
    def toy_work(self) -> float:
        """A rough cost of one toy that is drawn bin by bin, in units of one event's."""
        return 4.0 * int(np.count_nonzero(~self.parameters.derived))

    def with_parameters(self, parameters: Parameters) -> Self:
        """This model with other starts, bounds, fixed flags or parameter of interest."""
        changed = copy.copy(self)
        changed.parameters = parameters
        return changed

    def widened(self) -> Self:
        """This model with the bounds that fits keep to: those that nobody stated give way."""
        widened = self.parameters.widened
        return self if widened is self.parameters else self.with_parameters(widened)

    @abstractmethod
    def search_ceilings(self) -> Floats:
        """How high, in −2 ln L, a fit climbs along each parameter to look for a lower minimum.

        Zero is no search, and infinity the parameter's whole range.
        """

    def formula_inputs(self) -> Bools:
        """The free parameters that formulas or morphs read, of which nothing tells the scale."""
        return np.zeros(len(self.parameters), dtype=np.bool_)

    def elusive_factors(self) -> Bools:
        """The free factors that can have a second minimum, at a much larger value."""
        return np.zeros(len(self.parameters), dtype=np.bool_)

    def sides(self) -> Floats:
        """Further starts, with parameters that can have a minimum on each side of zero at ±1."""
        return np.zeros((0, len(self.parameters)))

    def with_preparation(self, steps: Any, prepare: Prepare) -> Self:
        """This model, taking the events that it is given through an analysis's steps."""
        changed = copy.copy(self)
        changed.preparation, changed._prepare = steps, prepare
        return changed

    def deciding_columns(self, events: Events, truth: Floats) -> list[Floats]:
        """Events that are alike in these do the same to a fit near the truth."""
        return [events.numbers(name) for name in self.observables]

    def prepared(self, events: TableLike, role: Role = "data") -> Events:
        """The events, after the steps that the analysis's own files went through."""
        if not self.preparation or (isinstance(events, Events) and self.has_prepared(events)):
            return as_events(events)
        if self._prepare is None:
            raise InputError(
                "this workspace is an analysis's, whose steps the events must go through first; "
                "open its file with topstat.load"
            )
        return self.marked(self._prepare(self, events, role))

    def marked(self, events: Events) -> Events:
        """The events, marked as having been through this model's steps."""
        return events.with_columns({PREPARED: np.full(len(events), mark_of(self.preparation))})

    def has_prepared(self, events: Events) -> bool:
        """Whether the events bear this model's mark. Another analysis's is refused."""
        if PREPARED not in events or not np.all(events[PREPARED]):
            return False
        if np.any(events[PREPARED] != mark_of(self.preparation)):
            raise InputError(
                "these events were prepared by an analysis with other steps than the model's; "
                "give the raw events"
            )
        return True

    @abstractmethod
    def kernel(self, datasets: Datasets) -> Any:
        """A NamedTuple of model, datasets and fresh scratch arrays: see `hooks`."""

    @abstractmethod
    def observed(self, events: TableLike = None) -> Datasets:
        """One dataset: these events, or else the model's own observations."""

    @abstractmethod
    def asimov(self, truth: Values) -> Datasets:
        """One dataset that equals its expectation at `truth`."""

    @abstractmethod
    def generate(self, truth: Values, toys: int, rng: np.random.Generator) -> Datasets:
        """Toys from the model itself, with their constraints' centres redrawn."""

    @abstractmethod
    def auxiliary(self, truth: Floats, toys: int, rng: np.random.Generator | None) -> Floats:
        """Constraints' centres around `truth`, a row per toy; their expectation if no `rng`."""

    @abstractmethod
    def with_true_centres(self, datasets: Datasets, truth: Floats, places: Ints) -> Datasets:
        """The datasets, with the constraints of some parameters centred on the truth."""

    @abstractmethod
    def encode(self, events: Events) -> Encoded:
        """Prepare events for `gather`. Rows that fail the model's own cuts are masked."""

    @abstractmethod
    def gather(self, encoded: Encoded, draws: Draws, auxiliary: Floats) -> Datasets:
        """Datasets made of the drawn rows, each with its row of `auxiliary`."""

    @abstractmethod
    def log_rates(self, encoded: Encoded, values: Floats) -> Floats:
        """Each row's term in ln L at these parameter values, and zero for masked rows."""

    @abstractmethod
    def prefit(self) -> tuple[Floats, Floats]:
        """Each parameter's constraint, as centre and width; NaN where there is none."""

    @abstractmethod
    def centres(self, dataset: Datasets) -> Floats:
        """The centre of each parameter's constraint in one dataset; NaN where there is none."""

    def skews(self) -> Floats:
        """By what share each constraint is wider than `prefit` above its centre, and less below."""
        return np.zeros(len(self.parameters))

    def prior_moments(self) -> tuple[Floats, Floats]:
        """`prefit`, and for a flat prior its mean and standard deviation."""
        (centre, width), low, high = self.prefit(), self.parameters.lower, self.parameters.upper
        flat = self.parameters.flat
        centre, width = centre.copy(), width.copy()
        centre[flat], width[flat] = (low[flat] + high[flat]) / 2, (high[flat] - low[flat]) / 12**0.5
        return centre, width

    def widths_towards(self, dataset: Datasets, values: Floats) -> Floats:
        """Each constraint's width on the side of its centre where these values lie."""
        sides = np.where(values < self.centres(dataset), -1, 1)
        return self.prefit()[1] * (1 + sides * self.skews())

    def constraint_curvatures(self, dataset: Datasets, values: Floats) -> Floats:
        """The second derivative of each constraint's −ln L at these values, or else zero."""
        return np.nan_to_num(self.widths_towards(dataset, values) ** -2.0)

    def one_sigma(self, name: str) -> tuple[float, float]:
        """A parameter's values at −1σ and +1σ before the fit, within its bounds.

        For a flat prior they are the ends of its range, which is the variation that it states.
        """
        parameters, (centre, width) = self.parameters, self.prefit()
        i = parameters.index(name)
        if self.parameters.flat[i]:
            return float(parameters.lower[i]), float(parameters.upper[i])
        if not parameters.constrained[i]:
            raise InputError(f"{name} has no constraint, so it has no ±1σ values")
        ends = centre[i] + width[i] * (np.array([-1, 1]) + self.skews()[i])
        low, high = np.clip(ends, parameters.widened.lower[i], parameters.widened.upper[i]).tolist()
        return low, high

    def toy_rows(self, truth: Floats) -> float:
        """How many rows a generated toy holds: none, if it is drawn bin by bin."""
        return 0.0

    def pool_truth(
        self, encoded: Encoded, expected: Floats, processes: Ints, values: Floats
    ) -> Floats:
        """`values`, with those that follow from a pool's make-up, such as fractions, filled in.

        A toy holds row i `expected[i]` times on average. Process 0 is the signal, and the
        backgrounds follow in the model's order.
        """
        return values

    @abstractmethod
    def cost(self, data: Any = None) -> "iminuit.cost.Cost":
        """An iminuit cost, for events, one dataset, or the model's observations."""

    def as_dataset(self, data: Any) -> Datasets:
        """One dataset, from events, from the model's observations, or as it is."""
        if isinstance(data, str) and data in self.parameters.names:
            raise InputError(f"{data} stands where the data belong; give it by its keyword")
        if is_table(data) and not self.preparation:
            check_inputs(data := as_events(data), self.cuts)
        elif is_table(data) and self._prepare:
            data = self.prepared(data)
        dataset = self.observed(data) if data is None or is_table(data) else data
        if not hasattr(dataset, "__len__") or len(dataset) != 1:
            raise InputError(
                "expected a table of events or a batch of one dataset; "
                "give a plain array of events its names with topstat.read(array, columns=[...])"
            )
        return dataset

    @abstractmethod
    def weighted_rows(self, dataset: Datasets) -> WeightedRows | None:
        """The weights of observed data, or None if each event counts once."""

    def shared_rows(self, dataset: Datasets, values: Floats) -> SharedRows | None:
        """How its terms fluctuate together at these values, or None unless it `shares_events`."""
        return None

    @abstractmethod
    def constraint_weights(self, rows: WeightedRows) -> Floats:
        """For each parameter, the mean weight of the data in the channels that it acts on."""

    @abstractmethod
    def with_mean_weight(self, asimov: Datasets, weight: float) -> Datasets:
        """Asimov data, as if each of their events had this weight."""

    @abstractmethod
    def compare(self, dataset: Datasets, values: Floats) -> list[Comparison]:
        """One dataset beside the model's expectation, for drawing."""

    def stacked_yields(self, dataset: Datasets, values: Floats) -> Floats:
        """The expected events before any projection, end to end: by channel, sample and bin."""
        comparisons = self.compare(dataset, values)
        return np.concatenate([row for each in comparisons for row in each.expected.values()])


def check_is_model(model: object) -> None:
    """Refuse what is often given in a model's place, such as a file's name or a workspace."""
    if not isinstance(model, Likelihood):
        raise InputError(
            f"expected a topstat model, not a {type(model).__name__}; "
            "get one from topstat.load(path), Workspace(spec).model() or Mixture(...)"
        )

"""What the commands of inference share: their options, and how a result is shown."""

import json
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from topstat._support.errors import InputError
from topstat._support.storage.outputs import check_replaceable
from topstat.cli.options import (
    Asimov,
    Data,
    Json,
    ModelOptions,
    OverwriteFile,
    StyleOptions,
    Workers,
    is_real,
    named_values,
    warn,
)
from topstat.cli.running import Scheduler, working

if TYPE_CHECKING:
    from topstat.inference.results import Result
    from topstat.model.base import Likelihood
    from topstat.plotting.style import Style

Plot = Annotated[Path | None, Option(metavar="FILE", help="Save a plot: .png, .pdf or .svg.")]
Toys = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Toys per hypothesis [default: toys only for few events]."),
]
Asymptotic = Annotated[
    bool, Option("--asymptotic", help="Use the asymptotic formulae, however few the events.")
]
Seed = Annotated[int, Option(min=0, metavar="S", help="The toys' seed.")]
Level = Annotated[float, Option("--cl", metavar="LEVEL", help="The confidence level.")]
Top = Annotated[int, Option(min=1, metavar="N", help="The most parameters in the plot.")]

# For each format, the field of its metadata that tells topstat's plots from other pictures.
_PLOT_FORMATS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}
_PLOT_MARK = "topstat --plot"


@dataclass(frozen=True)
class InferenceOptions(ModelOptions, StyleOptions):
    """A model, its dataset, and how the result is shown."""

    data: Data = None
    asimov: Asimov = False
    as_json: Json = False
    plot: Plot = None
    overwrite: OverwriteFile = False
    pseudo_data: Annotated[
        bool, Option("--pseudo-data", help="Say in the plot that the data are simulated.")
    ] = False

    def working(self) -> AbstractContextManager[None]:
        """The context in which the result is computed."""
        return nullcontext()


@dataclass(frozen=True)
class ToyOptions(InferenceOptions):
    """Those of a command that may run toys."""

    seed: Seed = 0
    workers: Workers = None
    scheduler: Scheduler = None

    def working(self) -> AbstractContextManager[None]:
        return working(self.scheduler, bars=sys.stderr.isatty())


@dataclass(frozen=True)
class TestOptions(ToyOptions):
    """Those of a test that uses toys or the asymptotic formulae."""

    toys: Toys = None
    asymptotic: Asymptotic = False

    @property
    def choice(self) -> dict[str, Any]:
        """The arguments that choose between the two."""
        return {name: getattr(self, name) for name in ("toys", "asymptotic", "seed", "workers")}


@dataclass(frozen=True)
class SignalOptions(TestOptions):
    """Those of a test of one signal strength, which is a --signal without a pattern."""

    signals: Annotated[
        list[str] | None,
        Option(
            "--signal",
            metavar="VALUE|PATTERN=NAME",
            help="The signal's strength [default: nominal], or give processes the strength NAME.",
        ),
    ] = None

    @property
    def choice(self) -> dict[str, Any]:
        values = [f"signal={each}" for each in self.signals or () if "=" not in each]
        try:
            return super().choice | named_values("--signal", values)
        except InputError as error:
            raise InputError("--signal takes one number, and any PATTERN=NAME") from error

    def strengths(self) -> list[str]:
        return [each for each in self.signals or () if "=" in each]


def show(
    compute: Callable[..., "Result"],
    options: InferenceOptions,
    blinded: Callable[..., "Result"] | None = None,
    note: str = "",
    **style: Any,
) -> None:
    """Call `compute` with the model and its dataset, print the result and save its plot.

    `blinded`, which takes the hidden offsets too, replaces it for real data, and adds its `note`.
    """
    from topstat.blinding import hidden_offsets
    from topstat.fitting.single import blind_note
    from topstat.inference.profile import FitError
    from topstat.loading import dataset_for

    data, asimov, plot = options.data, options.asimov, options.plot
    check_plot(plot, overwrite=options.overwrite)
    model = options.load()
    look = _style(options, model) if plot else None
    dataset = dataset_for(model, data, asimov=asimov)
    blind = is_real(model, data, asimov=asimov, blind=bool(blinded)) and bool(blinded)
    if blind and blinded:
        compute = partial(blinded, shift=hidden_offsets(model))
    try:
        with options.working():
            result = compute(model, dataset)
    except FitError as error:
        print(f"topstat: {options.path}: {error}", file=sys.stderr)
        raise Exit(1) from error
    if options.as_json:
        content = result.to_dict() | ({"blind": True} if blind else {})
        print(json.dumps(content, indent=1, allow_nan=False))
        warn(result.bounds.warning)
    else:
        print(result)
        if blind:
            print(f"{blind_note(*model.parameters.pois)} {note}".strip())
    if plot and look:
        with look.applied():
            save_plot(partial(result.plot, **style), plot)


def _style(options: InferenceOptions, model: "Likelihood") -> "Style":
    """The options, over the style of the run whose folder holds the model."""
    from topstat.blinding import has_asimov_observations
    from topstat.plotting.style import Style
    from topstat.report.figures import saved_style

    folders = options.path.resolve().parents
    saved = next(filter(None, map(saved_style, folders[:2])), Style())
    # A run's data are its workspaces' observations, and the data.parquet beside its methods.
    is_runs = options.data is None or Path(options.data).resolve().parent in folders[:3]
    dataset = "pseudo-data" if is_runs and saved.dataset == "pseudo-data" else "data"
    if options.asimov or (options.data is None and has_asimov_observations(model)):
        dataset = "Asimov data"
    elif options.pseudo_data:
        dataset = "pseudo-data"
    return options.chosen().over(saved).model_copy(update={"dataset": dataset})


def check_plot(path: Path | None, *, overwrite: bool) -> None:
    """Refuse a plot's name before any work is done."""
    if path and path.suffix.lower() not in _PLOT_FORMATS:
        raise InputError(f"--plot {path}: the name must end in {', '.join(_PLOT_FORMATS)}")
    if path:
        check_replaceable(path, (), written_by="--plot", is_ours=_is_plot, force=overwrite)


def _is_plot(path: Path) -> bool:
    return _PLOT_MARK.encode() in path.read_bytes()


def save_plot(draw: Callable[[], object], path: Path) -> None:
    """Save what `draw` puts on pyplot's figure, marked as topstat's."""
    from matplotlib import pyplot

    from topstat._support.storage.files import atomic_file
    from topstat.plotting.axes import scaled

    pyplot.switch_backend("agg")
    settings: Any = {
        "figure.constrained_layout.use": True,
        "figure.figsize": (scaled(5.4), scaled(4)),
    }
    with pyplot.rc_context(settings), atomic_file(path) as draft:
        try:
            draw()
            pyplot.savefig(
                draft,
                dpi=180 / scaled(1),
                metadata={_PLOT_FORMATS[path.suffix.lower()]: _PLOT_MARK},
            )
        finally:
            pyplot.close()

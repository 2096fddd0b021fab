"""Arguments that several commands share."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from topstat._support.errors import InputError, located, printable

if TYPE_CHECKING:
    from topstat.loading import ModelFile
    from topstat.model.base import Likelihood
    from topstat.plotting.style import Style

Data = Annotated[
    str | None,
    Option(metavar="FILE", help="Events to fit, instead of a workspace's observations."),
]
Asimov = Annotated[bool, Option("--asimov", help="Fit the expectation at the starting values.")]
Blind = Annotated[bool, Option("--blind", help="Add a hidden offset to each POI.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Mass = Annotated[
    float | None, Option("--mass", "-m", metavar="M", help="What a datacard's $MASS stands for.")
]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="Threads [default: all cores].")]
OverwriteFile = Annotated[
    bool, Option("--overwrite", help="Replace a file that this command did not write.")
]
Out = Annotated[Path | None, Option(metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace the results of a different run in that folder.")
]
Strict = Annotated[bool, Option("--strict", help="Exit with 1 unless the verdict is a pass.")]

_NAMED = "a parameter, all bins of a modifier, or a pattern such as 'JES_*'."


@dataclass(frozen=True)
class ModelOptions:
    """MODEL, and the options that change it."""

    path: Annotated[
        Path,
        Argument(
            metavar="MODEL",
            help="A pyhf workspace, datacard, XML, HS3 or saved model.",
        ),
    ]
    measurement: Annotated[
        str | None, Option(metavar="NAME", help="The measurement [default: the first].")
    ] = None
    patch: Annotated[
        list[str] | None, Option(metavar="FILE[:NAME]", help="Apply a JSON patch or a PatchSet's.")
    ] = None
    poi: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A parameter or formula of interest; repeatable."),
    ] = None
    fix: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help=f"Fix {_NAMED}")] = None
    free: Annotated[list[str] | None, Option(metavar="NAME", help=f"Free {_NAMED}")] = None
    bounds: Annotated[
        list[str] | None, Option(metavar="NAME=LOW,HIGH", help=f"Set the bounds of {_NAMED}")
    ] = None
    drop_channel: Annotated[
        list[str] | None, Option(metavar="NAME", help="Leave a channel out.")
    ] = None
    mask: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Leave channels out of fits, but predict them in yields."),
    ] = None
    freeze: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Hold a group, parameter or pattern at its starting values."),
    ] = None
    mass: Mass = None
    signals: Annotated[
        list[str] | None,
        Option(
            "--signal", metavar="PATTERN=NAME", help="Give processes the strength NAME; repeatable."
        ),
    ] = None
    derive: Annotated[
        list[str] | None,
        Option(metavar="NAME=FORMULA", help="Measure a formula of parameters too; repeatable."),
    ] = None

    def load(self) -> "Likelihood":
        """The model that these options describe."""
        return self.file().load()

    def strengths(self) -> list[str]:
        """Each PATTERN=NAME of --signal."""
        return self.signals or []

    def file(self) -> "ModelFile":
        """These options, parsed."""
        from topstat.loading import ModelFile

        bounds = assignments("--bounds", self.bounds, count=2)
        return ModelFile(
            path=str(self.path),
            measurement=self.measurement,
            patches=self.patch or [],
            poi=self.poi[0] if self.poi and len(self.poi) == 1 else self.poi or None,
            fix=named_values("--fix", self.fix),
            free=self.free or [],
            bounds={name: (low, high) for name, (low, high) in bounds.items()},
            drop_channels=self.drop_channel or [],
            mask=self.mask or [],
            freeze=self.freeze or [],
            mass=self.mass,
            signals=_named_texts("--signal", self.strengths(), "PATTERN=NAME"),
            derive=_named_texts("--derive", self.derive, "NAME=FORMULA"),
        )


@dataclass(frozen=True, kw_only=True)
class StyleOptions:
    """How figures look. A command's options inherit these, which override an analysis file's."""

    style: Annotated[
        str | None, Option(metavar="NAME", help="An experiment's style: ATLAS, CMS, ...")
    ] = None
    status: Annotated[
        str | None, Option(metavar="TEXT", help="What follows its name, such as Preliminary.")
    ] = None
    lumi: Annotated[
        float | None, Option(metavar="VALUE", help="The luminosity to print, in 1/fb.")
    ] = None
    energy: Annotated[
        float | None, Option(metavar="VALUE", help="The collision energy to print, in TeV.")
    ] = None
    label: Annotated[
        list[str] | None,
        Option(metavar="NAME=TEXT", help="What figures print for a name; $...$ is typeset."),
    ] = None
    colour: Annotated[
        list[str] | None, Option(metavar="SAMPLE=COLOUR", help="A sample's colour; repeatable.")
    ] = None

    def chosen(self) -> "Style":
        """What these options set."""
        from topstat.plotting.style import Style

        labels = _named_texts("--label", self.label, "NAME=TEXT")
        colours = _named_texts("--colour", self.colour, "SAMPLE=COLOUR")
        given = {
            "--style": {"experiment": self.style},
            "--status": {"status": self.status},
            "--lumi": {"luminosity": self.lumi},
            "--energy": {"energy": self.energy},
            "--label": {"labels": labels},
            "--colour": {"colours": colours},
        }
        style = Style()
        for option, setting in given.items():
            with located(option):
                style = Style.from_dict(setting).over(style)
        return style

    def applied(self) -> AbstractContextManager[None]:
        """The context in which figures have this style."""
        return self.chosen().applied()


def _named_texts(option: str, texts: Iterable[str] | None, form: str) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise InputError(f"{option} {text!r}: write it as {form}")
        found[name] = value
    return found


def is_real(model: "Likelihood", data: str | None, *, asimov: bool, blind: bool) -> bool:
    """Whether the dataset may be real. Say so if it is a workspace's Asimov data."""
    from topstat.blinding import ASIMOV_NOTE, has_asimov_observations

    stand_in = data is None and not asimov and has_asimov_observations(model)
    notes = [ASIMOV_NOTE] * stand_in + ["Asimov data are not blinded."] * (
        blind and (asimov or stand_in)
    )
    if notes:
        print("topstat:", *notes, file=sys.stderr)
    return not (asimov or stand_in)


def warn(warning: str) -> None:
    """Repeat a result's warning on standard error, for whoever reads only a number of its JSON."""
    if warning:
        print(f"topstat: {printable(warning)}", file=sys.stderr)


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's first parameter, a dataclass of options, into those that typer sees."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @functools.wraps(command)
    def spread(**arguments: Any) -> None:
        command(first.annotation(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {p.name: p.annotation for p in parameters}
    return spread


def assignments(
    option: str, texts: Iterable[str] | None, *, count: int | None = None
) -> dict[str, list[float]]:
    """Each NAME=V1,V2,... as a name and its numbers."""
    found: dict[str, list[float]] = {}
    form = {1: "NAME=VALUE", 2: "NAME=LOW,HIGH"}.get(count or 0, "NAME=V1,V2,...")
    for text in texts or ():
        name, _, listed = text.rpartition("=")
        try:
            numbers = [float(number) for number in listed.split(",")]
        except ValueError:
            numbers = [math.nan]
        if not name or any(map(math.isnan, numbers)) or len(numbers) != (count or len(numbers)):
            raise InputError(f"{option} {text!r}: write it as {form}")
        if name.strip() in found:
            raise InputError(f"{option} names {name.strip()!r} twice")
        found[name.strip()] = numbers
    return found


def named_values(option: str, texts: Iterable[str] | None) -> dict[str, float]:
    """Each NAME=VALUE as a name and its number."""
    return {name: value for name, (value,) in assignments(option, texts, count=1).items()}

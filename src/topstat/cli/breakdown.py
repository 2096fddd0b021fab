"""topstat breakdown"""

from functools import partial
from typing import Annotated

from typer import Option

from topstat.cli.inference import Plot, show
from topstat.cli.options import Asimov, Blind, Data, Json, ModelOptions, takes_model
from topstat.errors import InputError


@takes_model
def breakdown(
    options: ModelOptions,
    group: Annotated[
        list[str] | None,
        Option(metavar="NAME=PATTERN,...", help="A group's parameters; * and ? are wildcards."),
    ] = None,
    data: Data = None,
    asimov: Asimov = False,
    blind: Blind = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Split the POI's error among groups of nuisance parameters."""
    from topstat.inference.blind import EXPECTED_NOTE, blind_breakdown
    from topstat.inference.breakdown import breakdown

    groups: dict[str, list[str]] = {}
    for text in group or ():
        name, _, patterns = (part.strip() for part in text.partition("="))
        if not (name and patterns):
            raise InputError(f"--group {text!r}: write it as NAME=PATTERN,PATTERN,...")
        groups.setdefault(name, []).extend(pattern.strip() for pattern in patterns.split(","))
    blinded = partial(blind_breakdown, groups=groups) if blind else None
    show(
        partial(breakdown, groups=groups),
        options,
        data,
        asimov,
        as_json,
        plot,
        blinded,
        EXPECTED_NOTE,
    )

"""topstat breakdown"""

from functools import partial
from typing import Annotated

from typer import Option

from topstat._support.errors import InputError
from topstat.cli.inference import InferenceOptions, show
from topstat.cli.options import Blind, with_options


@with_options
def breakdown(
    options: InferenceOptions,
    group: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=PATTERN,...]",
            help="One of the model's groups, or a new one's parameters; * and ? are wildcards.",
        ),
    ] = None,
    blind: Blind = False,
) -> None:
    """Split the POI's error among groups of nuisance parameters."""
    from topstat.inference.blind import EXPECTED_NOTE, blind_breakdown
    from topstat.inference.breakdown import breakdown

    groups: dict[str, list[str]] = {}
    for text in group or ():
        name, equals, patterns = (part.strip() for part in text.partition("="))
        patterns = patterns if equals else name
        if not (name and patterns):
            raise InputError(f"--group {text!r}: write it as NAME, or NAME=PATTERN,PATTERN,...")
        groups.setdefault(name, []).extend(pattern.strip() for pattern in patterns.split(","))
    blinded = partial(blind_breakdown, groups=groups) if blind else None
    show(
        partial(breakdown, groups=groups),
        options,
        blinded,
        EXPECTED_NOTE,
    )

"""topstat combine"""

import json
import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from topstat._support.errors import InputError, check_unique
from topstat.cli.inference import Plot, check_plot, save_plot
from topstat.cli.options import Json, Mass, StyleOptions, warn, with_options


@with_options
def combine(
    look: StyleOptions,
    models: Annotated[
        list[str],
        Argument(metavar="[LABEL=]MODEL...", help="Binned models of any format."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    to: Annotated[
        Literal["pyhf", "hs3", "datacard", "topstat"] | None,
        Option(help="The format [default: pyhf for workspaces, or else topstat]."),
    ] = None,
    rules: Annotated[
        Path | None,
        Option(metavar="FILE.toml", help="What to rename, share, separate or correlate."),
    ] = None,
    poi: Annotated[
        list[str] | None, Option(metavar="NAME", help="A parameter of interest; repeatable.")
    ] = None,
    mass: Mass = None,
    asimov: Annotated[
        bool, Option("--asimov", help="Replace all observations by their expectation.")
    ] = False,
    test: Annotated[bool, Option(help="Fit the inputs, to test whether they agree.")] = True,
    unblind: Annotated[
        bool, Option("--unblind", help="Show each input's value, and not only the differences.")
    ] = False,
    accept: Annotated[
        bool, Option("--accept", help="Write it even if a result changes by over 0.05σ.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that exist.")] = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Join binned models into one likelihood, and test whether they agree."""
    from topstat.combination.combining import combine

    check_plot(plot, overwrite=overwrite)
    if plot and not test:
        raise InputError("--plot draws the test of agreement, so it cannot go with --no-test")
    style = look.chosen()
    result = combine(
        _labelled(models),
        out,
        to=to,
        rules=rules,
        poi=poi or (),
        mass=mass,
        asimov=asimov,
        test=test,
        unblind=unblind,
        accept=accept,
        overwrite=overwrite,
    )
    print(json.dumps(result.to_dict(), indent=1, allow_nan=False) if as_json else result)
    warnings = [*result.warnings, *(each.warning for each in result.agreements.values())]
    warn(" ".join(filter(None, warnings)) if as_json else "")
    if plot and not any(each.combined for each in list(result.agreements.values())[:1]):
        warn("there is no plot, since the test of agreement gave no values")
    elif plot:
        dataset = "Asimov data" if result.model.specification.asimov else "data"
        with style.model_copy(update={"dataset": dataset}).applied():
            save_plot(result.plot, plot)


def _labelled(texts: list[str]) -> dict[str, str]:
    """Those without a label get the one that they would have if none had any."""
    from topstat.combination.opening import labelled

    pairs = [x.split("=", 1) if "=" in x and not os.path.lexists(x) else ["", x] for x in texts]
    usual = labelled([file for _, file in pairs])
    labels = [label or own for (label, _), own in zip(pairs, usual, strict=True)]
    check_unique("label", labels)
    return {label: file for label, (_, file) in zip(labels, pairs, strict=True)}

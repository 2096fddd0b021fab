"""`topstat reconstruct`: the kinematic fit of every event in some files."""

from pathlib import Path
from typing import Annotated

import typer

from topstat.cli.options import OverwriteFile, Workers
from topstat.cli.running import Scheduler, ShardOption, shard_of, working


def reconstruct(
    sources: Annotated[
        list[str], typer.Argument(metavar="FILE[:TREE]...", help="Files of events, or globs.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.parquet", help="Where to write the result.")],
    layout: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="topstat, nanoaod, atlas-open-data, klfitter, or a layout file. "
            "Default: the built-in layout that fits the file's branches.",
        ),
    ] = None,
    settings: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Resolutions and corrections, over the layout's."),
    ] = None,
    solutions: Annotated[bool, typer.Option(help="Keep all 24 solutions' χ² and mass.")] = True,
    workers: Workers = None,
    scheduler: Scheduler = None,
    shard: ShardOption = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Reconstruct the top mass of each lepton + jets event with a χ² kinematic fit."""
    from topstat.top.reconstruction.files import reconstruct_files

    with working(scheduler):
        output = reconstruct_files(
            sources,
            out,
            layout=layout,
            settings=settings,
            workers=workers,
            solutions=solutions,
            shard=shard_of(shard),
            overwrite=overwrite,
        )
    print(output)

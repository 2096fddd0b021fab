"""topstat inspect"""

import sys
from typing import Annotated

from typer import Argument

from topstat._support.errors import printable
from topstat.cli.options import Mass

Files = Annotated[
    list[str],
    Argument(metavar="FILE...", help="Models of any format, FILE.root[:NAME] or tables."),
]


def inspect(files: Files, mass: Mass = None) -> None:
    """Show what files hold, and what looks wrong."""
    from topstat.inspection.files import inspect

    found = inspect(*files, mass=mass)
    print(*found.contents, sep="\n\n", flush=True)
    for warning in found.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)

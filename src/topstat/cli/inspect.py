"""topstat inspect"""

import sys
from typing import Annotated

from typer import Argument

from topstat._support.errors import printable

Files = Annotated[
    list[str],
    Argument(metavar="FILE...", help="Workspaces, saved models, FILE.root[:NAME] or tables."),
]


def inspect(files: Files) -> None:
    """Show what files hold, and what looks wrong."""
    from topstat.inspection.files import inspect

    found = inspect(*files)
    print(*found.contents, sep="\n\n", flush=True)
    for warning in found.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)

"""topstat report"""

from pathlib import Path
from typing import Annotated

from typer import Argument


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="An ensemble's or an analysis's folder.")],
) -> None:
    """Rebuild DIR/report.html."""
    from topstat.report.folder import write_report

    print(write_report(folder))

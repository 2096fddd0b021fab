"""The `topstat` command. Each subcommand imports its work only when it runs."""

import atexit
import gc
import sys

import typer

from topstat._support.errors import InputError
from topstat.cli.analysis import demo, init, run
from topstat.cli.average import average
from topstat.cli.breakdown import breakdown
from topstat.cli.check import check
from topstat.cli.cls import cls
from topstat.cli.combine import combine
from topstat.cli.convert import convert
from topstat.cli.correlations import correlations
from topstat.cli.ensemble import ensemble
from topstat.cli.export import export
from topstat.cli.fit import fit
from topstat.cli.gof import gof
from topstat.cli.inspect import inspect
from topstat.cli.interrupts import checked_output, end_on_interrupt
from topstat.cli.interval import interval
from topstat.cli.limit import limit
from topstat.cli.pulls import pulls
from topstat.cli.ranking import ranking
from topstat.cli.reconstruct import reconstruct
from topstat.cli.recorded import merge, replay
from topstat.cli.report import report
from topstat.cli.scan import scan
from topstat.cli.significance import significance
from topstat.cli.simulate import simulate
from topstat.cli.yields import yields

app = typer.Typer(
    help="Top-quark measurements and fast ensemble tests on pyhf and iminuit.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _group() -> None:
    pass


app.command()(demo)
app.command()(init)
app.command()(check)
app.command()(run)
app.command()(inspect)
app.command()(reconstruct)
app.command()(fit)
app.command()(interval)
app.command()(scan)
app.command()(pulls)
app.command()(correlations)
app.command()(ranking)
app.command()(breakdown)
app.command()(yields)
app.command()(gof)
app.command()(significance)
app.command()(cls)
app.command()(limit)
app.command()(ensemble)
app.command()(merge)
app.command()(replay)
app.command()(report)
app.command()(export)
app.command()(convert)
app.command()(combine)
app.command()(average)
app.command()(simulate)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. Bad input ends with one message and exit status 2."""
    # Collecting the libraries' objects at exit would be a fifth of a short command.
    atexit.register(gc.freeze)
    # Tables hold ± and −, which a redirected stream's own encoding may lack.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    if arguments is None:
        end_on_interrupt()
    try:
        with checked_output():
            app(arguments, prog_name="topstat")
    except InputError as error:
        print(f"topstat: {error}", file=sys.stderr)
        sys.exit(2)

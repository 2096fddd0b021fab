"""topstat check"""

import sys

import typer

from topstat.cli.analysis import AnalysisFile, Methods, NoCache, method_names


def check(analysis: AnalysisFile, methods: Methods = None, no_cache: NoCache = False) -> None:
    """List every problem of an analysis file, before any long work."""
    from topstat.analysis.check.analysis_file import check

    result = check(analysis, methods=method_names(methods), cache=not no_cache)
    for line in result.lines():
        print(f"topstat: {line}", file=sys.stderr)
    print(result.summary)
    if result.problems:
        raise typer.Exit(2)

"""Writing the analysis file of a user's files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from topstat._support.errors import InputError, located
from topstat._support.storage.files import AnyPath
from topstat.analysis.starter.demo import write_analysis
from topstat.analysis.starter.draft import Draft
from topstat.analysis.starter.histograms import describe_histograms
from topstat.analysis.starter.tables import Table
from topstat.analysis.starter.trees import describe_tables
from topstat.events.formats import file_and_tree, file_of, is_root, open_root, trees_in

# One ending, or two as in .csv.gz and .root.1; ttbar_172.5 keeps its number.
_ENDING = re.compile(r"(\.(csv|tsv|txt|dat))?\.[a-z]\w*(\.\d+)?$", re.IGNORECASE)


def write_starter(folder: AnyPath, sources: Sequence[str]) -> Path:
    """Write folder/analysis.toml for these files of events, or of histograms."""
    tables, histograms, shown = {}, {}, {}
    shared = os.path.commonpath([os.path.abspath(file_of(each).parent) for each in sources])  # noqa: PTH100
    for source in sources:
        path, part = file_and_tree(source)
        name = _ENDING.sub("", Path(os.path.relpath(path, shared)).as_posix())
        if name in shown:
            raise InputError(f"{path}: another file has the same name; give only one of them")
        shown[name] = (
            path if path.is_absolute() else Path(os.path.relpath(path, folder))
        ).as_posix()
        if _holds_events(source):
            tables[name] = Table.read(source)
            shown[name] += f":{tree}" if (tree := file_and_tree(tables[name].source)[1]) else ""
        else:
            histograms[name] = (path, shown[name], part)
    if tables and histograms:
        raise InputError("some files hold events and others histograms; start from one kind")
    draft = Draft()
    if tables:
        describe_tables(tables, shown, draft)
    else:
        describe_histograms(histograms, draft)
    draft.comment("ensemble", "Toys only at the reference, and one fit for each shift and value.")
    draft.set("ensemble", "asimov", True)
    return write_analysis(folder, str(draft))


def _holds_events(source: str) -> bool:
    if not is_root(source):
        return True
    with located(file_of(source)), open_root(file_of(source)) as directory:
        return bool(trees_in(directory))

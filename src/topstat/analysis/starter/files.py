"""Sorting a user's files into samples, and writing their analysis file."""

import os
from collections.abc import Sequence
from pathlib import Path

from topstat.analysis.demo import write_analysis
from topstat.analysis.starter.draft import Draft, sides_of
from topstat.analysis.starter.histograms import describe_histograms
from topstat.analysis.starter.trees import Table, describe_tables
from topstat.errors import InputError, located
from topstat.events.formats import file_and_tree, is_root, open_root, trees_in
from topstat.storage.files import AnyPath


def write_starter(folder: AnyPath, sources: Sequence[str]) -> Path:
    """Write folder/analysis.toml for these files of events, or of histograms."""
    tables, histograms = {}, {}
    for source in sources:
        path, tree = file_and_tree(source)
        shown, trees = str(path) if path.is_absolute() else os.path.relpath(path, folder), []
        if path.stem in tables or path.stem in histograms:
            raise InputError(f"{path}: another file has the same name; give only one of them")
        if is_root(source):
            with located(path), open_root(path) as directory:
                trees = trees_in(directory)
            if not trees:
                histograms[path.stem] = (path, shown, tree)
                continue
            tree = tree or _nominal(trees)
        suffix = f":{tree}" if tree else ""
        tables[path.stem] = Table.read(f"{path}{suffix}", shown + suffix, trees)
    if tables and histograms:
        raise InputError("some files hold events and others histograms; start from one kind")
    draft = Draft()
    if tables:
        describe_tables(tables, draft)
    else:
        describe_histograms(histograms, draft)
    draft.comment("ensemble", "Toys only at the reference, and one fit for each shift and value.")
    draft.set("ensemble", "asimov", True)
    return write_analysis(folder, str(draft))


def _nominal(trees: Sequence[str]) -> str:
    varied = {name for sides in sides_of(trees).values() for name in sides.values()}
    usual = (name for name in trees if name.lower() in ("nominal", "events"))
    return next(usual, next((name for name in trees if name not in varied), trees[0]))

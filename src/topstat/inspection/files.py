"""Inspecting files of any kind."""

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import AnyPath
from topstat.events.formats import file_and_tree, is_root, open_root, trees_in
from topstat.formats.kinds import is_model
from topstat.inspection.findings import Inspection
from topstat.inspection.histograms import compare_with_data, inspect_histograms
from topstat.inspection.tables import inspect_table


def inspect(*sources: AnyPath, mass: float | None = None) -> Inspection:
    """List what files hold, and what looks wrong in them. Use it before building a model.

    The histograms of several ROOT files are also checked against those of the one with "data" in
    its name.

    Parameters
    ----------
    *sources
        Models of any format, ROOT files or tables of events. "file.root:name" picks one tree,
        folder or histogram.
    mass
        What a datacard's $MASS stands for.

    Returns
    -------
    Inspection
        It prints as tables. `warnings` has a sentence for each thing that looks wrong.

    Examples
    --------
    >>> import topstat
    >>> events = topstat.Events({"met": [25.0, float("nan"), 40.0]})
    >>> topstat.events.write_parquet(events, "events.parquet")
    >>> for warning in topstat.inspect("events.parquet").warnings:
    ...     print(warning)
    events.parquet: NaN, infinite or missing values: met (1)
    """
    found, histograms = Inspection(), {}
    for source in map(str, sources):
        path, part = file_and_tree(source)
        if not is_root(source) and is_model(path):
            from topstat.inspection.models import inspect_model

            found += inspect_model(path, mass)
        elif is_root(source):
            with located(path), open_root(path) as directory:
                trees, keys = trees_in(directory), directory.keys(cycle=False)
                if part and part.strip("/") not in keys:
                    raise unknown_name("tree, folder or histogram", part, keys)
            here, histograms[str(path)] = inspect_histograms(path, part)
            for tree in trees:
                if not part or f"{tree}/".startswith(f"{part.strip('/')}/"):
                    here += inspect_table(f"{path}:{tree}")
            if not here.contents and not here.warnings:
                raise InputError(f"{source}: holds no tree and no histogram")
            found += here
        else:
            found += inspect_table(source)
    return found + compare_with_data(histograms)

"""The sums of weights that skimmed files keep of all their generated events."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.analysis.config.fields import tree_and_expression
from topstat.analysis.samples.files import Inputs, Source
from topstat.events.expressions import columns_in, evaluate
from topstat.events.formats import file_and_tree, is_root, open_events, open_root, trees_in
from topstat.events.table import Events

# In ATLAS's open data every event holds its whole process's sum, in however many files it is.
PROCESS_SUMS = ("SumWeights", "sum_of_weights")
# Where NanoAOD and AnalysisTop keep each file's sum.
USUAL_SUMS = (
    ("Runs", "genEventSumw"),
    ("Runs", "genEventSumw_"),
    ("sumWeights", "totalEventsWeighted"),
)
# These hold the generator's weight alone: CMS's, and three generations of ATLAS's.
GENERATOR_WEIGHTS = ("genWeight", "weight_mc_NOSYS", "weight_mc", "mcWeight")
_PROCESS_MARKS = ("XSection", "xsec", "channelNumber")
_SAME_SUM = 1e-6


def recorded_sum(inputs: Inputs, place: str, sources: Sequence[Source], weights: set[str]) -> float:
    """The sum at "TREE/EXPRESSION" in these files. `weights` are branches of events' weights.

    Files that hold one subsample each are skims of the same generated events, which count once.
    """
    by_key = defaultdict(list)
    for source in sources:
        by_key[source.key].append(source)
    with located("sum_of_weights"):
        sums = {key: _total(inputs, place, own, weights) for key, own in by_key.items()}
        shared = sums.pop(None, 0.0)
        if sums and np.ptp(list(sums.values())) > _SAME_SUM * abs(max(sums.values())):
            listed = ", ".join(f"{total:.7g} for {key}" for key, total in sums.items())
            raise InputError(
                f"the subsamples' files record different sums, {listed}; complete them, or "
                "declare a sample for each, with its own subsamples"
            )
    return shared + next(iter(sums.values()), 0.0)


def usual_place(inputs: Inputs, source: Source) -> str | None:
    """The "TREE/BRANCH" in which an experiment's file keeps its sum, if this one does."""
    tree, branches = file_and_tree(source.name)[1] or "events", _branches(inputs, source.name)
    return place_among(tree, branches, partial(branches_of, inputs, source))


def place_among(
    tree: str, branches: Collection[str], branches_in: Callable[[str], Collection[str]]
) -> str | None:
    """`usual_place`, from the events' tree and a way to list the branches of the file's others."""
    places = [f"{tree}/{name}" for name in PROCESS_SUMS if name in branches]
    places += [f"{other}/{name}" for other, name in USUAL_SUMS if name in branches_in(other)]
    return places[0] if places else None


def branches_of(inputs: Inputs, source: Source, tree: str) -> list[str]:
    """The branches of another tree in a source's file, or none if it has no such tree."""
    path = file_and_tree(source.name)[0]

    def trees() -> list[str]:
        with located(path), open_root(path) as directory:
            return trees_in(directory)

    if not is_root(path) or tree not in inputs.once(("trees", path), trees):
        return []
    return _branches(inputs, f"{path}:{tree}")


def _branches(inputs: Inputs, name: str) -> list[str]:
    def read() -> list[str]:
        with open_events(name) as file:
            return list(file.branches)

    return inputs.once(("branches", name), read)


def _total(inputs: Inputs, place: str, sources: Sequence[Source], weights: set[str]) -> float:
    tree, expression = tree_and_expression(place)
    total, processes = 0.0, set()
    repeated: list[float] = []
    for source in sources:
        path, own_tree = file_and_tree(source.name)
        name = f"{path}:{tree}" if own_tree else source.name
        if own_tree.strip("/") not in ("", tree.strip("/")):
            total += float(_values(inputs, name, expression, keep=True).sum())
            continue
        values = _values(inputs, name, expression, keep=False)
        constants = values[np.flatnonzero(np.diff(values, prepend=np.nan))]
        # A generator's weight may be the same in every event too.
        is_total = expression not in weights and (constants > 1).all()
        if expression in PROCESS_SUMS or (is_total and 2 * len(constants) <= len(values) + 1):
            repeated += np.unique(constants).tolist()
            for mark in [each for each in _PROCESS_MARKS if each in _branches(inputs, name)][:1]:
                processes |= set(np.unique(_values(inputs, name, mark, keep=False)).tolist())
        else:
            total += float(values.sum())
    if len(set(repeated)) > 1 and len(processes) > 1:
        raise InputError(
            f"{expression} belongs to {len(processes)} processes in these files, which one "
            "cross_section cannot normalise; declare a sample for each"
        )
    if len(set(repeated)) < len(repeated) and expression not in PROCESS_SUMS:
        raise InputError(
            f"several files repeat the same {expression} in every event, which may be each "
            "file's sum or that of them all; give the sum as a number"
        )
    return total + sum(set(repeated))


def _values(inputs: Inputs, name: str, expression: str, *, keep: bool) -> Floats:
    """An expression in each row of a tree. A small tree is kept, since a family reads it often."""

    def column(branch: str) -> object:
        def read() -> object:
            with open_events(name) as file:
                return file.load(branch)

        return inputs.once(("branch", name, branch), read) if keep else read()

    is_branch = expression in _branches(inputs, name)
    names = [expression] if is_branch else columns_in(expression)
    rows = Events({branch: column(branch) for branch in names})
    with located(name):
        if not is_branch:
            rows = Events({expression: evaluate(expression, rows)})
        return rows.numbers(expression)

"""Converting a model: write it, read it back, compare, and only then put the files in place."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import AnyPath, atomic_file, is_json
from topstat._support.storage.outputs import check_replaceable
from topstat.conversion.comparison import Comparison, Reference
from topstat.conversion.result import LARGEST_CHANGE, Conversion
from topstat.conversion.writers import WRITERS, Format, Writer, beside
from topstat.formats.others import companions
from topstat.formats.pyhf.workspace import Workspace
from topstat.loading import load
from topstat.model.base import Likelihood, check_is_model
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.quantities import for_other_tools
from topstat.model.binned.specification import Specification

# In σ: a change for which no less plain file is tried, and one that the fits' tolerance explains.
_SMALL_CHANGE, _NO_CHANGE = 0.02, 0.005


def convert(
    model: Likelihood | Workspace | AnyPath,
    to: Format,
    out: AnyPath,
    *,
    accept: bool = False,
    overwrite: bool = False,
) -> Conversion:
    """Write a binned model as a pyhf workspace, HS3, a Combine datacard, or topstat's own file.

    The file is read back and compared with the model. The conversion is exact if the yields and
    −2 Δln L agree at random values of the parameters. If not, both are fitted to the observations,
    to Asimov data and, if the model is small, to a few toys. The result states the largest change.

    Parameters
    ----------
    model
        A binned likelihood, a `Workspace`, or a file that `load` opens.
    to
        "pyhf", "hs3", "datacard" or "topstat".
    out
        The file to write. A datacard's histograms, and a workspace's bin edges, go beside it.
    accept
        Whether to write it even if a parameter of interest, or its error, changes by over 0.05σ.
    overwrite
        Whether to replace files that exist.

    Returns
    -------
    Conversion
        It says whether it is `exact`, what was `approximated` and `renamed`, and the
        `largest_change` in σ. For a datacard, `commands` has the one for Combine.

    Raises
    ------
    InputError
        If the format has nothing like some part of the model, or the change is too large. No file
        is then written or lost.

    Examples
    --------
    A counting experiment, for a colleague who uses Combine:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> samples = {"signal": topstat.Sample(count(50), "mu"), "background": count(100)}
    >>> model = topstat.build_model(samples, count(150), poi="mu")
    >>> done = topstat.convert(model, "datacard", "card.txt")
    >>> done.exact, done.renamed["parameter mu"]
    (True, 'r')
    >>> print(f"{topstat.fit(topstat.load('card.txt'))['r'].value:.2f}")
    1.00
    """
    if isinstance(model, str | PathLike):
        check_outputs(Path(out), to, [model, *companions(model)], overwrite=overwrite)
        model = load(model)
    check_outputs(Path(out), to, [], overwrite=overwrite)
    model = _binned(model)
    left_out = () if to == "topstat" else model.specification.derived
    if to != "topstat":
        for_other_tools(model.as_set())
        model = model.without_derived()
    reference = Reference(model)
    with TemporaryDirectory() as folder:
        best = min(_attempts(reference, to, Path(folder), Path(out).name), key=_preference)
        if not (accept or best.largest_change <= LARGEST_CHANGE):
            raise InputError(
                "\n".join(
                    [
                        f"nothing was written, as a result may change by over {LARGEST_CHANGE}σ.",
                        *best.findings(),
                        "Add --accept to write it anyway, or use --to topstat, which is exact",
                    ]
                )
            )
        files = [Path(out).with_name(each.name) for each in best.files]
        # All are copied before any is replaced, and the model's own file is replaced last.
        with ExitStack() as stack:
            for draft, file in zip(best.files, files, strict=True):
                shutil.copyfile(draft, stack.enter_context(atomic_file(file)))
    return replace(best, files=files, left_out=list(left_out))


def check_outputs(out: Path, to: Format, inputs: Iterable[AnyPath], *, overwrite: bool) -> None:
    """Refuse a name that would lose a file, or under which the new one could not be read."""
    if to not in WRITERS:
        raise unknown_name("format", to, WRITERS)
    if not out.name or out.name == "..":
        raise InputError(f"{out}: is a folder; name a file")
    if to == "datacard" and (is_json(out) or out.suffix.lower() in (".gz", ".root")):
        raise InputError(f"{out}: a datacard is plain text; give it an ending such as .txt")
    inputs = list(inputs)
    for path in (out, *beside(out, to)):
        check_replaceable(path, inputs, written_by="topstat convert", is_ours=bool, force=True)
        if path.is_dir():
            raise InputError(f"{path}: is a folder; choose another name")
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path}: exists; choose another name, or replace it with --overwrite")


def _binned(model: Likelihood | Workspace) -> BinnedModel:
    if isinstance(model, Workspace):
        return model.model()
    check_is_model(model)
    if not isinstance(model, BinnedModel):
        raise InputError(
            "the model is unbinned, and these formats hold histograms; convert the workspace.json "
            "that its run wrote beside it, or in Python `model.to_workspace(events)`"
        )
    return model


def _preference(attempt: Conversion) -> tuple[bool, float]:
    return not attempt.exact, attempt.largest_change


def _attempts(reference: Reference, to: Format, folder: Path, name: str) -> Iterator[Conversion]:
    """Each way of writing the format, until one is good enough."""
    failures, texts = [], set[bytes]()
    # Of a datacard's parameters, Combine bounds only the POI unasked.
    model = reference.model if to == "topstat" else reference.with_room(only_pois=to == "datacard")
    source = model.as_set()
    for i, writer in enumerate(WRITERS[to]):
        try:
            attempt = _attempt(reference, source, to, writer, folder / str(i) / name, texts)
        except InputError as error:
            failures.append(str(error).replace(f"{folder / str(i)}{os.sep}", ""))
            continue
        if attempt:
            yield attempt
            if attempt.exact or attempt.largest_change <= _SMALL_CHANGE:
                return
    if len(failures) == len(WRITERS[to]):
        raise InputError(failures[0])


def _attempt(
    reference: Reference,
    source: Specification,
    to: Format,
    writer: Writer,
    path: Path,
    texts: set[bytes],
) -> Conversion | None:
    """None if the file is one of the `texts` that were tried already."""
    changes = writer(source, path)
    if (text := path.read_bytes()) in texts:
        return None
    with located("the converted model"):
        copy = _binned(load(path))
        comparison = Comparison(reference, copy, changes)
    texts.add(text)
    is_same = comparison.has_same_likelihood()
    # Other bounds matter only if a fit reaches them.
    shifts = {} if is_same and comparison.has_same_ranges() else comparison.shifts()
    is_exact = is_same and all(max(vars(each).values()) <= _NO_CHANGE for each in shifts.values())
    if is_same:
        changes.approximated = [] if is_exact else ["some parameters have other bounds"]
    if source.overlapping and not copy.shares_events:
        changes.note("channels that hold the same events are taken to be independent")
    if reference.model.weighted_rows(reference.observed) and not copy.weighted_rows(
        copy.observed()
    ):
        changes.note("the weighted data are taken to be plain counts")
    if not (is_exact or changes.approximated):
        changes.note("the likelihood differs at some values of the parameters")
    files = [path, *filter(Path.exists, beside(path, to))]
    shifts, datasets = ({}, []) if is_exact else (shifts, list(reference.fits))
    found = changes.approximated, shifts, datasets, changes.renamed, changes.commands
    return Conversion(to, files, is_exact, *found)

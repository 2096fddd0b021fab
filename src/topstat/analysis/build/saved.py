"""The files in which a binned model is saved."""

from topstat._support.errors import InputError, located
from topstat.analysis.build.built import Saved
from topstat.formats.pyhf.workspace import HistogramModel, Workspace
from topstat.model.binned.quantities import without_formulas
from topstat.model.binned.specification import Specification


def saved_files(source: Specification, *, has_morph: bool) -> tuple[dict[str, Saved], list[str]]:
    """By name; and remarks on what the one for stock pyhf lacks."""
    if len(source.pois) == 1 and (has_morph or not source.formulas):
        with located("its workspace"):
            workspace = Workspace.of(source)
        exact = HistogramModel(source) if has_morph else workspace
        return {"model.json": exact, "workspace.json": workspace}, []
    files: dict[str, Saved] = {"model.json": HistogramModel(source)}
    try:
        files["workspace.json"] = Workspace.of(without_formulas(source, source.penalties))
    except InputError as error:
        return files, [f"There is no workspace.json, so share model.json: {error}."]
    return files, ["workspace.json lacks the regularisation, which pyhf cannot hold."] * bool(
        source.penalties
    )

"""Writing a folder's report."""

from pathlib import Path

from topstat._support.errors import InputError
from topstat._support.storage.files import AnyPath
from topstat.ensembles.result import Ensemble
from topstat.report.contents import CONTENTS, Contents
from topstat.report.ensemble import ensemble_contents
from topstat.report.page import write_page


def write_report(folder: AnyPath) -> Path:
    """Write report.html from the results in an ensemble's or an analysis's folder."""
    folder = Path(folder)
    if (folder / "summary.json").is_file():
        return write_page(ensemble_contents(Ensemble.load(folder), folder), folder)
    if (folder / CONTENTS).is_file():
        return write_page(Contents.load(folder), folder)
    raise InputError(f"{folder}: holds no results; give a folder that `ensemble` or `run` wrote")


def save_with_report(result: Ensemble, folder: Path) -> None:
    """Write an ensemble's folder."""
    result.save(folder)
    write_page(ensemble_contents(result, folder), folder)

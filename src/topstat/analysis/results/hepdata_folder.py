"""Writing a HEPData submission's files without losing anything in their folder."""

import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from topstat._support.errors import InputError
from topstat._support.storage.files import read_text, write_text

SUBMISSION = "submission.yaml"
FIRST_LINE = "# A HEPData submission, written by topstat export.\n"
_OWN_FILE = re.compile(
    r"workspace[\w-]*\.json"
    r"|(result|uncertainties|fitted-parameters|correlations|significance|upper-limits|absolute"
    r"|normalised|covariance|intervals)[\w-]*\.yaml"
)


def write_submission(out: Path, files: Mapping[str, str], *, overwrite: bool) -> None:
    """These texts, by file name, in place of an earlier submission's."""
    try:
        stale = _replaceable(out, files, overwrite=overwrite)
        for name, text in files.items():
            write_text(out / name, text)
        for name in stale:
            (out / name).unlink()
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}") from error


def _replaceable(out: Path, files: Mapping[str, str], *, overwrite: bool) -> set[str]:
    """Refuse a folder with anything to lose. Give an earlier submission's files that must go."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file, not a folder")
    present = {path.name for path in out.iterdir()} if out.exists() else set()
    same = {n for n in present & files.keys() if (out / n).read_bytes() == files[n].encode()}
    if foreign := sorted(present - same - _earlier_files(out)):
        raise InputError(
            f"{out}: holds {foreign[0]}, which `export` did not write; choose an empty folder"
        )
    if present - same and not overwrite:
        raise InputError(
            f"{out}: holds a different or edited submission; choose another folder, or replace it "
            "with --overwrite"
        )
    return present - files.keys()


def _earlier_files(out: Path) -> set[str]:
    """Those of a submission that was exported there, without any that its author added."""
    try:
        if not (text := read_text(out / SUBMISSION)).startswith(FIRST_LINE):
            return set()
        first, *tables = yaml.safe_load_all(text)
        names = [
            *(t["data_file"] for t in tables),
            *(r["location"] for r in first["additional_resources"]),
        ]
    except (ValueError, yaml.YAMLError, TypeError, LookupError):
        return set()
    return {SUBMISSION, *(name for name in map(str, names) if _OWN_FILE.fullmatch(name))}

"""The other tools' formats that are read as a specification: datacards, XML and HS3."""

from pathlib import Path
from typing import Any

from topstat._support.errors import located
from topstat._support.storage.files import AnyPath
from topstat.formats.kinds import language_of
from topstat.model.binned.specification import Specification


def read_other(
    path: AnyPath, content: Any = None, measurement: str | None = None, mass: float | None = None
) -> Specification:
    """`content` is that of an HS3 file. Each reader is imported only if it is needed."""
    with located(path):
        match language_of(path):
            case "datacard":
                from topstat.formats.datacard.reading import read

                return read(path, mass)
            case "xml":
                from topstat.formats import histfactory_xml

                return histfactory_xml.read(path, measurement)
        from topstat.formats.hs3 import reading

        return reading.read(content, measurement)


def companions(path: AnyPath, mass: float | None = None) -> list[Path]:
    """The other files that hold parts of a model of any format: histograms, channels or bins."""
    match language_of(path):
        case "datacard":
            from topstat.formats.datacard.reading import files

            return files(path, mass)
        case "xml":
            from topstat.formats import histfactory_xml

            return histfactory_xml.files(path)
    from topstat.formats.pyhf.workspace import binning_paths

    return [each for each in binning_paths(path) if each.exists()]

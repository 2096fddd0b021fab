"""An analysis's classifiers and selected events, for studies in Python."""

from pathlib import Path

from topstat._support.errors import located
from topstat._support.storage.files import AnyPath
from topstat.analysis.check.analysis_file import checked
from topstat.analysis.samples.cache import Cache
from topstat.analysis.samples.classified import Classified
from topstat.analysis.samples.files import Inputs
from topstat.analysis.samples.preparer import Preparer


def classified(path: AnyPath, *, workers: int | None = None, cache: bool = True) -> Classified:
    """An analysis file's classifiers and selected events, for studies in Python.

    They come from the cache if `topstat.run` has made them, and the other way round.
    """
    analysis, _ = checked(Path(path), None, {})
    inputs = Inputs(Path(path).parent, analysis.parameter.name)
    with located(path):
        return Classified.of(Preparer(analysis, inputs, workers, cache=Cache(cache)))

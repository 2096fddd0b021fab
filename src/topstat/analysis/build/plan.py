"""Choosing how an analysis's samples are held: as events, or as histograms."""

from collections.abc import Mapping

from topstat.analysis.build.base import Study
from topstat.analysis.build.from_events import EventStudy
from topstat.analysis.build.from_histograms import HistogramStudy
from topstat.analysis.samples.preparer import Preparer
from topstat.methods.base import Method
from topstat.methods.template import Template


def study_for(preparer: Preparer, methods: Mapping[str, Method], *, blind: bool) -> Study:
    """Select every sample. With `blind`, real data stay out of all that is saved or shown."""
    data = preparer.analysis.data
    blind = blind and bool(data and data.files)
    if not preparer.analysis.draws_bins(list(methods)):
        return EventStudy(preparer, blind=blind)
    (template,) = methods.values()
    assert isinstance(template, Template)
    return HistogramStudy(preparer, template, blind=blind)

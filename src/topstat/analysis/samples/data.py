"""The real data's selected events."""

from collections import defaultdict
from collections.abc import Sequence

from topstat.analysis.config.tables import Input
from topstat.analysis.samples.cache import Record
from topstat.analysis.samples.files import Source
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.ranges import Cutflow, check_data_range
from topstat.analysis.samples.selection import select
from topstat.events.formats import open_events
from topstat.events.repeated_rows import check_rows
from topstat.prepare.preparation import Prepared


def prepare_data(preparer: Preparer, spec: Input, simulated: Sequence[Cutflow]) -> Prepared:
    """The real data's events, after every cut. `simulated` are the samples' cutflows."""
    prepared = select(preparer, spec)
    # Subsamples' cuts may keep apart the events that their files share.
    apart = any(part.cut for part in preparer.analysis.subsamples.values())
    together = defaultdict(list)
    for source in prepared.rows:
        together[apart and source.key].append(source)
    for sources in together.values():
        _check_rows(preparer, spec, sources)
    check_data_range(preparer.analysis, prepared.cutflow, simulated)
    prepared.check_survivors()
    return prepared


def _check_rows(preparer: Preparer, spec: Input, sources: Sequence[Source]) -> None:
    """The cache remembers files that have passed."""
    layout, needed = preparer.layout(spec), preparer.needed(spec)
    names = [source.name for source in sources]

    def passed() -> Record:
        with open_events(names[0]) as file:
            converted = layout.needs(set(file.branches)) if layout else set()
        check_rows(names, needed | converted)
        preparer.inputs.check_unchanged(names)
        return {}

    others = preparer.cache.enabled and list(map(preparer.inputs.identity, sources))
    preparer.cached("distinct rows", sources[0], (layout, needed, others), passed)

"""What a reader of a short summary must still be told: every warning in a result's tables."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from topstat.ensembles.summary import Summary
from topstat.fitting.bounds import shortened
from topstat.plotting.tables import Table
from topstat.report.method import MethodResult
from topstat.report.result import AnalysisResult

_CHECK = "check"
_SENTENCE_END = re.compile(r"(?<=\.) ")


def analysis_warnings(result: AnalysisResult) -> list[str]:
    """Each warning once, after the methods that it is for."""
    paragraphs = {
        name: [_SENTENCE_END.split(each) for each in without_repeats(_of_method(method))]
        for name, method in result.methods.items()
    }

    def subject(sentence: str) -> str:
        names = [name for name, own in paragraphs.items() if any(sentence in p for p in own)]
        return "all methods" if len(names) == len(paragraphs) else ", ".join(names)

    runs = (
        f"{names}: " * (len(paragraphs) > 1) + " ".join(sentences)
        for paragraph in itertools.chain(*paragraphs.values())
        for names, sentences in itertools.groupby(paragraph, subject)
    )
    found = list(dict.fromkeys(runs))
    found += _of_tables([*result.selection, result.plan])
    return found + [f"{name} is left out: {why}." for name, why in result.left_out.items()]


def ensemble_warnings(summary: Summary) -> list[str]:
    """Checks that did not pass, and whatever went wrong with toys."""
    found = []
    for part in map(summary.of_poi, () if summary.has_many_pois else summary.pois):
        own = filter(None, _of_checks(part))
        found += [f"{part.poi}: " * bool(summary.other_pois) + each for each in own]
    if shared := summary.shared_checks:
        found += _of_checks(replace(summary.of_poi(), closure=None).with_checks(shared))
    return list(without_repeats([*found, *_of_tables(summary.tables())]))


def without_repeats(paragraphs: Iterable[str], seen: set[str] | None = None) -> Iterator[str]:
    """The paragraphs, less the sentences that were `seen` or came before."""
    seen = set() if seen is None else seen
    for paragraph in paragraphs:
        fresh = [each for each in _SENTENCE_END.split(paragraph) if each and each not in seen]
        seen.update(fresh)
        if fresh:
            yield " ".join(fresh)


def _of_method(method: MethodResult) -> Iterator[str]:
    if method.measurement:
        yield method.measurement.warning
    yield from ensemble_warnings(method.ensemble.summary)
    items = (item for section in method.sections for item in section.items)
    yield from _of_tables([*method.tables, *(i for i in items if isinstance(i, Table))])
    yield from (f"{s.title}: {s.text}" for s in method.sections if s.text and not s.items)


def _of_checks(summary: Summary) -> Iterator[str]:
    table, found = summary.verdict_table(), []
    failed = [
        f"{name} is {value} (allowed: {allowed})" if check.low < check.high else name
        for check, (name, value, allowed, _) in zip(summary.checks, table.rows, strict=True)
        if check.outcome == "fail"
    ]
    if failed:
        found.append(f"The test with toys FAILS: {shortened(failed)}.")
    elif unsettled := [check.name for check in summary.checks if check.outcome != "pass"]:
        found.append(f"The test with toys is inconclusive on {shortened(unsettled)}.")
    yield " ".join([*found, table.note]).strip()
    if summary.closure and summary.calibration and not summary.closure.holds:
        yield (
            f"Closure is not shown: the slope is {summary.calibration.slope}, and the pull width "
            f"{summary.closure.pull_width}."
        )


def _of_tables(tables: Iterable[Table]) -> Iterator[str]:
    for table in tables:
        if table.warning:
            yield table.warning
        elif not table.headings and table.note:
            yield f"{table.title}: {table.note}"
        elif _CHECK in table.headings[-1:] and (
            flagged := [f"{row[0]} {row[-1]}" for row in table.rows if row[-1] != "ok"]
        ):
            yield f"{table.title}: {shortened(flagged)}."

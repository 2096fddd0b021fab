"""Scale, PDF and shower systematics, from the labels of a generator's weights."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from topstat.analysis.starter.draft import choice
from topstat.analysis.starter.pdf_sets import PDF_SETS
from topstat.analysis.starter.tables import Table
from topstat.analysis.starter.variations import Found, ratio

_NUMBER = r'\s*=?\s*"?\s*(\d+\.?\d*(?:[de][-+]?\d+)?)'
_SCALES = [re.compile(rf"(?:{n}){_NUMBER}", re.I) for n in ("mu_?r|renscfact", "mu_?f|facscfact")]
_SHOWERS = [re.compile(rf"{name}(?:[.:_]?murfac)?{_NUMBER}", re.I) for name in ("isr", "fsr")]
_PDF = re.compile(r"pdf[ _=\"]*(?:set)?[ _=\"]*(\d{5,})", re.IGNORECASE)
# Another formula for the scale, or Sherpa's variations that leave the shower alone.
_OTHER_KIND = re.compile(r"dyn\w*\s*=?\s*\"?[^-\s=\"a-z_]|me_only|ass(ew|lo)", re.IGNORECASE)
_ENTRY = re.compile(r"\[(\d+)\] ([^\[]*)")
_LHA = re.compile(r"LHA (?:IDs (?P<first>\d+) - (?P<last>\d+)|names (?P<name>\w+))")
_FACTORS = (0.5, 1.0, 2.0)
# Moving the two scales apart by a factor of four makes large logarithms, and is left out.
_ENVELOPE = [(r, f) for r in _FACTORS for f in _FACTORS if r / f in _FACTORS and (r, f) != (1, 1)]
_SHOWER_ENTRIES = {"isr": (0, 2), "fsr": (1, 3)}
_ANALYSIS_TOP = "mc_generator_weights"
_CP_WEIGHT = re.compile(r"(?P<base>\w+?)_GEN_(?P<label>\w+)")
# NanoAOD's weights for other models, which are no uncertainty.
_OTHER_MODELS = "LHEReweightingWeight"
_OF_PARTICLES = re.compile(r"(fat|l)?jets?_|lep(ton)?s?_|el(ectron)?s?_|mu(on)?s?_", re.I)
_ROUNDING = 1e-3


class Weight(NamedTuple):
    """One of a generator's weights. `variation` has {i} for its `entry`, if it is in a vector."""

    label: str
    variation: dict[str, str]
    entry: int | None = None
    is_one: bool = False

    @property
    def written(self) -> dict[str, str]:
        """The variation, with its entry filled in."""
        return {key: text.replace("{i}", str(self.entry)) for key, text in self.variation.items()}


def is_generator_variation(branch: str) -> bool:
    """Whether a branch is one that the ATLAS analysis algorithms make of a generator's weight."""
    return bool(_CP_WEIGHT.fullmatch(branch))


def theory_systematics(table: Table, vectors: Sequence[str], *, recorded: bool) -> Iterator[Found]:
    """`vectors` are branches of weights. A `recorded` sum of weights lets a run tell a skim."""
    renormalise = recorded or choice(
        "true, if the files hold every generated event; if they were skimmed, give each "
        "variation its sum_of_weights too; false keeps the change of the cross-section"
    )
    for branch in vectors:
        column = table.column(branch)
        if column is None or column.counts is None or column.counts.max(initial=0) < 2:
            continue
        if branch == _OTHER_MODELS or _OF_PARTICLES.match(branch):
            continue
        variation = _variation(table, branch)
        labels = _labels(table, branch, column.width) if column.width else {}
        rows = column.values.reshape(-1, len(labels)) if labels else np.empty((0, 0))
        weights = [
            Weight(label, variation, i, bool(np.allclose(rows[:, i], 1, atol=_ROUNDING)))
            for i, label in labels.items()
        ]
        if found := list(_understood(table, weights, renormalise)):
            yield from found
        elif branch == "PSWeight" and column.width == len(_SHOWER_ENTRIES) * 2:
            yield from _unordered_showers()
        else:
            yield _unknown(table, branch, variation, int(column.counts.min()), renormalise)
    matches = list(filter(None, map(_CP_WEIGHT.fullmatch, table.branches)))
    weights = [Weight(m["label"], {"weight": ratio(m[0], f"{m['base']}_NOSYS")}) for m in matches]
    yield from _understood(table, weights, renormalise)


def _variation(table: Table, branch: str) -> dict[str, str]:
    """A vector's entry as a factor. A run finds NanoAOD's sums itself, but not AnalysisTop's."""
    if branch != _ANALYSIS_TOP:
        return {"weight": branch + "[{i}]"}
    variation, sums = (
        {"weight": ratio(branch + "[{i}]", "weight_mc")},
        f"totalEventsWeighted_{branch}",
    )
    if sums in table.trees.get("sumWeights", ()):
        variation["sum_of_weights"] = f"sumWeights/{sums}[{{i}}]"
    return variation


def _labels(table: Table, branch: str, width: int) -> dict[int, str]:
    """What each entry of a vector is, or nothing if the file does not say so for all of them."""
    title = table.titles[branch]
    labels = {int(index): label for index, label in _ENTRY.findall(title)}
    if branch == _ANALYSIS_TOP:
        names = table.recorded("sumWeights", f"names_{branch}")
        labels = dict(enumerate(map(str, names[0]))) if names is not None and len(names) else {}
    elif branch == "LHEScaleWeight" and not labels and width == len(_FACTORS) ** 2:
        # A skim may lose the title, but NanoAOD sorts the nine by their scales.
        labels = dict(enumerate(f"muR={r} muF={f}" for r in _FACTORS for f in _FACTORS))
    elif lha := _LHA.search(title):
        if lha["first"]:
            ids = range(int(lha["first"]), int(lha["last"]) + 1)
        else:
            named = next((each for each in PDF_SETS if each.name == lha["name"]), None)
            ids = range(named.first, named.first + width) if named else range(0)
        labels = {index: f"PDF={each}" for index, each in enumerate(ids[:width])}
    return labels if list(labels) == list(range(width)) else {}


def _understood(
    table: Table, weights: Sequence[Weight], renormalise: bool | str
) -> Iterator[Found]:
    showers = [each for each in weights if re.search("[if]sr|var3c", each.label, re.IGNORECASE)]
    others = [w for w in weights if w not in showers and not _OTHER_KIND.search(w.label)]
    for name, entry, note in (*_scales(others), *_pdfs(others)):
        yield Found(name, entry | {"renormalise": renormalise}, note)
    for name, entry, note in _showers(showers):
        # A shower's weights keep the cross-section, but for the noise of their sum.
        summed = "PSSumw" in table.trees.get("Runs", ()) or "sum_of_weights" in entry["up"]
        yield Found(name, entry | ({"renormalise": True} if summed else {}), note)


def _factors(label: str, patterns: Sequence[re.Pattern[str]]) -> tuple[float, ...]:
    """The numbers after two names, or 1. ATLAS's branches drop the point: 05 is 0.5."""
    texts = [found[1] if (found := pattern.search(label)) else "1" for pattern in patterns]
    return tuple(
        float(f"{text[0]}.{text[1:]}" if text.isdigit() else text.lower().replace("d", "e"))
        for text in texts
    )


def _pdf_of(label: str) -> int | None:
    return int(found[1]) if (found := _PDF.search(label)) else None


def _scales(weights: Sequence[Weight]) -> Iterator[Found]:
    by_pdf: dict[int | None, dict[tuple[float, ...], list[Weight]]] = defaultdict(dict)
    for each in weights:
        if any(pattern.search(each.label) for pattern in _SCALES):
            by_pdf[_pdf_of(each.label)].setdefault(_factors(each.label, _SCALES), []).append(each)
    for points in by_pdf.values():
        if all(len(points.get(point, ())) == 1 for point in _ENVELOPE):
            entry = _members([points[point][0] for point in _ENVELOPE]) | {"combine": "envelope"}
            note = "μR and μF times 0.5, 1 and 2, without the two opposite variations."
            yield Found("scale", entry | _reference(*points.get((1, 1), [None])[:1]), note)
            return


def _pdfs(weights: Sequence[Weight]) -> Iterator[Found]:
    by_id = {_pdf_of(w.label): w for w in weights if _factors(w.label, _SCALES) == (1, 1)}
    for pdf in PDF_SETS:
        *errors, down, up = (by_id.get(pdf.first + i) for i in range(1, pdf.members + 3))
        if not all(errors):
            continue
        reference = _reference(by_id.get(pdf.first))
        entry = _members(list(filter(None, errors))) | {"combine": pdf.combine} | reference
        entry |= {"confidence": pdf.confidence} if pdf.confidence != 68 else {}
        yield Found("pdf", entry, f"{pdf.name}, LHA {pdf.first}.")
        if pdf.alphas and up and down:
            entry = {"up": up.written, "down": down.written} | reference
            yield Found("alphas", entry, f"αs(MZ) = 0.118 ± {pdf.alphas:g}, in {pdf.name}.")
        return


def _showers(weights: Sequence[Weight]) -> Iterator[Found]:
    points = {_factors(each.label, _SHOWERS): each for each in weights}
    tune = {each.label.strip().lower(): each for each in weights}
    sides = {
        "isr": [
            tune.get("var3cup", points.get((2, 1))),
            tune.get("var3cdown", points.get((0.5, 1))),
        ],
        "fsr": [points.get((1, 2)), points.get((1, 0.5))],
    }
    for name, (up, down) in sides.items():
        if up and down:
            yield Found(name, {"up": up.written, "down": down.written})


def _members(weights: Sequence[Weight]) -> dict[str, Any]:
    first = weights[0].entry
    if first is not None and [w.entry for w in weights] == [*range(first, first + len(weights))]:
        return {"members": weights[0].variation, "indices": [first, weights[-1].entry]}
    return {"members": [each.written for each in weights]}


def _reference(central: Weight | None) -> dict[str, Any]:
    """Members are compared with their own centre, where the sample was made with another."""
    return {"reference": central.written} if central and not central.is_one else {}


def _unordered_showers() -> Iterator[Found]:
    for name, entries in _SHOWER_ENTRIES.items():
        options = " or ".join(f"PSWeight[{index}]" for index in entries)
        sides = {"up": "doubled", "down": "halved"}.items()
        entry = {side: {"weight": choice(f"the {how} scale: {options}")} for side, how in sides}
        yield Found(name, entry, "PSWeight has no title to give its order, which varies.")


def _unknown(
    table: Table, branch: str, variation: dict[str, str], width: int, renormalise: bool | str
) -> Found:
    title = table.titles[branch]
    entry = {
        "members": variation,
        "indices": choice(
            f"[first, last] of its entries 0 to {width - 1}, without the central one, αs members "
            "and opposite scales; to skip entries, list the members in place of this key"
        ),
        "combine": choice("symmetric-hessian, hessian, replicas or envelope"),
        "renormalise": renormalise,
    }
    said = f" Its title is: {' '.join(title.split())}" * (" " in title)
    return Found(re.sub("^w_", "", branch), entry, f"The entries of {branch} are not known.{said}")

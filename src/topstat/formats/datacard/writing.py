"""A specification as a datacard for Combine, with one ROOT file of histograms beside it."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from topstat._support.errors import InputError, located
from topstat._support.storage.files import write_text
from topstat.formats.datacard import statistics
from topstat.formats.datacard.card import DATA, STRENGTH
from topstat.formats.datacard.histogram_file import write_histograms
from topstat.formats.datacard.histograms import Nominal
from topstat.formats.datacard.layout import Bin, Layout, Process, Style
from topstat.formats.datacard.names import legal_names
from topstat.formats.datacard.parameters import RATE_REACH
from topstat.formats.rewriting.changes import Changes, Counterpart
from topstat.formats.rewriting.scalars import Scalar
from topstat.formats.roofit.expressions import to_root
from topstat.model.binned.specification import Specification
from topstat.model.formulas.parsing import Formulas
from topstat.model.parameters import FARTHEST

# A card has no bounds that give way, so such a bound is put this many ranges further out.
_ROOM = 9
_USUAL_STRENGTH = (0.0, 20.0)
# More histograms of one bin each would take minutes to write and to read.
_MOST_SPLIT = 8000
_RULE = "-" * 60


def histogram_path(card: Path) -> Path:
    """Where a card's histograms go. text2workspace.py would overwrite a plain CARD.root."""
    stem = re.sub(r"[^A-Za-z0-9_.-]", "_", Path(card.name.removesuffix(".gz")).stem)
    return card.with_name(f"{stem.lstrip('-')}.shapes.root")


def write(source: Specification, path: Path, style: Style = Style.USUAL) -> Changes:
    """Write the card that is nearest to a model, and its histograms unless it only counts."""
    changes = Changes()
    writer = _Writer(Layout(source, style, changes), changes, path)
    lines = writer.lines()
    histograms = dict(writer.histograms())
    if style == Style.BIN_BY_BIN and len(histograms) > _MOST_SPLIT:
        raise InputError(
            f"a bin for each bin would need {len(histograms):,} histograms; merge bins"
        )
    if histograms:
        write_histograms(histogram_path(path), histograms)
    write_text(path, "\n".join(lines) + "\n")
    return changes


class _Writer:
    def __init__(self, layout: Layout, changes: Changes, path: Path) -> None:
        self.layout, self.changes, self.path = layout, changes, path
        self.scalars, self.pois = layout.scalars, layout.source.pois
        self.columns = [(each, process) for each in layout.bins for process in each.processes]
        self.carriers = defaultdict[str, list[int]](list)
        self.systematics: dict[str, None] = {}
        for i, (_, (template, _, sides)) in enumerate(self.columns):
            self.systematics |= dict.fromkeys([*template.rates, *sides])
            for name in template.factors:
                self.carriers[name].append(i)
        parsed = Formulas(layout.formulas)
        self.formulas = parsed.needed_by(self.carriers)
        read = [name for formula in self.formulas for name in parsed.inputs[formula]]
        factors = [name for name in self.carriers if name not in layout.formulas]
        self.parameters = list(dict.fromkeys([*self.systematics, *factors, *read]))
        self.counted = self._counted()
        self._name_all()

    def _counted(self) -> dict[str, tuple[str, float]]:
        """Each Poisson constraint's type of line, and its parameter's unit."""
        found, taken = {}, set[int]()
        for name, columns in self.carriers.items():
            if not (own := self.scalars.get(name)) or not own.tau or own.fixed:
                continue
            count = own.centre * own.tau
            # A histogram's rate is its sum, which no count of zero could give.
            has_rate = count or all(self.columns[i][0].only_counts for i in columns)
            is_whole = abs(count - round(count)) < 1e-12
            # A factor that is a gmM as it stands keeps its scale.
            is_factor = count > 0 and abs(count + 1 - own.tau) < 1e-9
            if is_whole and has_rate and not is_factor and taken.isdisjoint(columns):
                found[name] = "gmN", 1 / own.tau
                taken.update(columns)
            else:
                found[name] = "gmM", (count + 1) / own.tau
        return found

    def _name_all(self) -> None:
        strength, changes = self.layout.strength, self.changes
        self.names = legal_names(
            {n: n for n in (*self.parameters, *self.formulas) if n != strength}
        )
        self.names[strength] = STRENGTH
        self.bins = legal_names({each: each.name for each in self.layout.bins})
        # A name is a signal's everywhere or nowhere, and no bin has it twice.
        met, keys = defaultdict[tuple[Bin, str], int](int), []
        for each, (template, _, _) in self.columns:
            keys.append((template.name, strength in template.factors, met[each, template.name]))
            met[each, template.name] += 1
        legal = legal_names({key: key[0] for key in keys})
        self.processes = [legal[key] for key in keys]
        signals, others = ([key for key in legal if key[1] == kind] for kind in (True, False))
        numbers = {key: -i for i, key in enumerate(signals)}
        numbers |= {key: i for i, key in enumerate(others, 1)}
        self.numbers = [numbers[key] for key in keys]
        for name in self.parameters:
            unit = self.counted.get(name, ("", 1.0))[1]
            changes.counterparts[name] = Counterpart(self.names[name], 0.0, unit)
        for each in self.layout.bins:
            changes.channels.setdefault(each.channel, []).append(self.bins[each])
        known = set(self.layout.setup.parameters.names).intersection(self.parameters)
        pairs = [("parameter", n, self.names[n]) for n in self.parameters if n in known]
        pairs += [("channel", each.name, name) for each, name in self.bins.items()]
        pairs += [("process", key[0], name) for key, name in legal.items()]
        changes.renamed |= {f"{kind} {old}": new for kind, old, new in pairs if old != new}

    def lines(self) -> list[str]:
        """Only legal names and numbers stand in them, and any other text is escaped."""
        self.changes.commands += self._commands()
        head = [
            "Written by topstat convert. To fit it:",
            *(f"  {c}" for c in self.changes.commands),
        ]
        head += ["The observations are Asimov data."] * bool(self.layout.source.asimov)
        head += [f"Approximated: {each}." for each in self.changes.approximated]
        head += [f"Renamed: {old} -> {new}" for old, new in self.changes.renamed.items()]
        bins = self.layout.bins
        lines = [
            f"# {ascii(line.replace('±', '+-').replace('σ', ' sigma'))[1:-1]}" for line in head
        ]
        lines += [f"imax {len(bins)}", "jmax *", "kmax *", _RULE]
        if not all(each.only_counts for each in bins):
            file = histogram_path(self.path).name
            lines += [f"shapes * * {file} $CHANNEL/$PROCESS/nominal $CHANNEL/$PROCESS/$SYSTEMATIC"]
            lines += [f"shapes * {self.bins[each]} FAKE" for each in bins if each.only_counts]
            lines += [_RULE]
        observed = [_number(each.observed.sum()) for each in bins]
        lines += _aligned([["bin", *map(self.bins.__getitem__, bins)], ["observation", *observed]])
        table, host = self._table()
        return [*lines, _RULE, *table[:4], _RULE, *table[4:], *self._directives(host)]

    def histograms(self) -> Iterator[tuple[str, Nominal]]:
        for each in (each for each in self.layout.bins if not each.only_counts):
            data = Nominal(each.observed, each.observed**0.5, each.edges)
            yield f"{self.bins[each]}/{DATA}/nominal", data
        for (each, process), name in zip(self.columns, self.processes, strict=True):
            if each.only_counts:
                continue
            folder, scale = f"{self.bins[each]}/{name}", self._scale(process)
            nominal, errors = scale * process.template.nominal, scale * process.errors
            yield f"{folder}/nominal", Nominal(nominal, errors, each.edges)
            for systematic, sides in process.sides.items():
                for side, contents in zip(("Up", "Down"), scale * sides, strict=True):
                    varied = Nominal(contents, errors, each.edges)
                    yield f"{folder}/{self.names[systematic]}{side}", varied

    def _scale(self, process: Process, *, per_event: bool = False) -> float:
        """What its Poisson factors bring to a process's rate, or to its gmN entry."""
        scale = 1.0
        for name in filter(self.counted.__contains__, process.template.factors):
            kind, unit = self.counted[name]
            scale *= unit if per_event or kind == "gmM" else self.scalars[name].centre
        return scale

    def _table(self) -> tuple[list[str], str]:
        """The lines from `bin` on, and the column of the formulas that scale no process."""
        processes = [process for _, process in self.columns]
        rows = [
            ["bin", *(self.bins[each] for each, _ in self.columns)],
            ["process", *self.processes],
            ["process", *map(str, self.numbers)],
            ["rate", *(_number(self._scale(p) * p.template.nominal.sum()) for p in processes)],
        ]
        rows += [self._systematic(name, processes) for name in self.systematics]
        rows += [self._gamma(name, processes) for name in self.counted]
        # A formula exists only as the rateParam of a process, which may have no events.
        host = "formulas"
        while host in self.processes:
            host += "_"
        if any(name not in self.carriers for name in self.formulas):
            cells = [rows[0][1], host, str(max(self.numbers) + 1), "0", *["-"] * (len(rows) - 4)]
            rows = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
        return _aligned(rows), f"{rows[0][1]} {host}"

    def _systematic(self, name: str, processes: Sequence[Process]) -> list[str]:
        cells, flat = [], self.scalars[name].flat
        for template, _, sides in processes:
            high, low = template.rates.get(name, (1.0, 1.0))
            if name in sides:
                cells.append(_number(1 / template.widths.get(name, 1.0)))
            elif abs(high * low - 1) < 1e-15:
                cells.append(_number(high) if high != 1 else "-")
            else:
                cells.append(f"{_number(low)}/{_number(high)}")
        kind = "lnU" if flat else "lnN"
        if shapings := {each.template.shaping for each in processes if name in each.sides}:
            mixed = any(name in each.template.rates for each in processes)
            kind = "shape" + "N" * ("logarithmic" in shapings) + "U" * flat + "?" * mixed
        return [f"{self.names[name]} {kind}", *cells]

    def _gamma(self, name: str, processes: Sequence[Process]) -> list[str]:
        kind, own, cells = self.counted[name][0], self.scalars[name], ["-"] * len(processes)
        count = own.centre * own.tau
        for i in self.carriers[name]:
            per_event = (
                self._scale(processes[i], per_event=True) * processes[i].template.nominal.sum()
            )
            cells[i] = _number(per_event if kind == "gmN" else (count + 1) ** -0.5)
        return [f"{self.names[name]} {kind}" + f" {round(count)}" * (kind == "gmN"), *cells]

    def _directives(self, host: str) -> Iterator[str]:
        for name in self.parameters:
            yield from self._parameter(name)
        for name in self.formulas:
            with located(f"the formula {name!r}"):
                formula = self._formula(name)
            for column in self._scaled_by(name) or [host]:
                yield f"{self.names[name]} rateParam {column} {formula}"
        for each in self.layout.bins:
            if own := each.statistics:
                options = f"{own.counts_signal:d} {1 if own.rescales else 2}"
                yield f"{self.bins[each]} autoMCStats {_number(own.threshold)} {options}"
        yield from self._groups()

    def _scaled_by(self, name: str) -> list[str]:
        places = self.carriers.get(name, ())
        return [f"{self.bins[self.columns[i][0]]} {self.processes[i]}" for i in places]

    def _parameter(self, name: str) -> Iterator[str]:
        own, word = self.scalars[name], self.names[name]
        frozen = [f"nuisance edit freeze {word}"] * own.fixed
        if name in self.systematics or name in self.counted:
            yield from frozen
            return
        start, limits = _number(own.start), _range(own)
        bounds = f" [{_number(limits[0])},{_number(limits[1])}]" if limits else ""
        columns = [] if word == STRENGTH else self._scaled_by(name)
        if own.above and not (own.fixed and own.start != own.centre):
            start, error = _number(own.centre), _number(own.above)
            error = error if own.below == own.above else f"-{_number(own.below)}/+{error}"
            if limits and not limits[0] <= own.centre <= limits[1]:
                raise InputError(f"{name} is measured outside its bounds; widen them")
            yield f"{word} param {start} {error}{bounds}"
            bounds = ""
        elif own.fixed:
            yield f"{word} extArg {start} [const]"
            bounds, frozen = "", []
        elif word == STRENGTH and own.soft == (False, True) and own.bounds[0] == 0:
            yield from [f"{word} extArg {start}"] * (own.start != 1)
        elif not columns:
            yield f"{word} extArg {start}{bounds}"
        yield from (f"{word} rateParam {column} {start}{bounds}" for column in columns)
        yield from frozen

    def _formula(self, name: str) -> str:
        arguments = dict[str, int]()

        def place(read: str) -> str:
            word = f"@{arguments.setdefault(self.names[read], len(arguments))}"
            return f"({self.counted[read][1]!r}*{word})" if read in self.counted else word

        text = to_root(self.layout.formulas[name], place).replace(" ", "")
        # To C++, two signs in a row are one operator.
        text = re.sub(r"[-+]{2,}", lambda signs: "+-"[signs[0].count("-") % 2], text)
        return f"({text}) {','.join(arguments)}" if arguments else f"({text})+0.0*@0 {STRENGTH}"

    def _groups(self) -> Iterator[str]:
        source, groups = self.layout.source, defaultdict[str, dict[str, None]](dict)
        for group, members in source.groups.items():
            groups[group] |= dict.fromkeys(members)
        for name in self.parameters:
            if own := source.declared(name).group:
                groups[own][name] = None
        groups.pop(statistics.GROUP, None)
        written = set(self.parameters) - {self.layout.strength}
        for group, word in legal_names({group: group for group in groups}).items():
            if words := [self.names[name] for name in groups[group] if name in written]:
                yield f"{word} group = {' '.join(words)}"

    def _commands(self) -> list[str]:
        """Combine's, and topstat's. Combine takes r's range and value only from its command."""
        strength, card = self.scalars[self.layout.strength], shlex.quote(self.path.name)
        for name in (each for each in self.pois if each not in self.parameters):
            raise InputError(f"the POI {name} has no parameter in a datacard; choose another")
        pois = [self.names[name] for name in self.pois]
        words = [f"combine {card} -M MultiDimFit"]
        if pois:
            words.append("--algo singles --robustFit 1")
        if any(self.scalars[name].is_constrained for name in self.pois):
            # To redefine the POIs would drop their constraints.
            words += [*(f"-P {name}" for name in pois), "--floatOtherPOIs 1"]
        elif pois not in ([], [STRENGTH]):
            words.append(f"--redefineSignalPOIs {','.join(pois)}")
        words.append(f"--setParameters r={_number(strength.start)}")
        low, high = strength.bounds
        if strength.soft[1]:
            high = max(high, _USUAL_STRENGTH[1])
        if strength.fixed:
            words.append("--freezeParameters r")
            low, high = min(strength.start, _USUAL_STRENGTH[0]), max(high, _USUAL_STRENGTH[1])
        words.append(f"--setParameterRanges r={_number(low)},{_number(high)}")
        chosen = [] if pois == [STRENGTH] else [f"--poi {name}" for name in pois]
        return [" ".join(words), " ".join(["topstat fit", card, *chosen])]


def _range(own: Scalar) -> tuple[float, float] | None:
    """None stands for no bounds."""
    (low, high), (soft_low, soft_high) = own.bounds, own.soft
    if own.above:
        low = min(low, own.centre - RATE_REACH * own.below) if soft_low else low
        return low, max(high, own.centre + RATE_REACH * own.above) if soft_high else high
    if (soft_low or low <= -FARTHEST) and (soft_high or high >= FARTHEST):
        return None
    return low - soft_low * _ROOM * (high - low), high + soft_high * _ROOM * (high - low)


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

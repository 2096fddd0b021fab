"""The file that `topstat reconstruct` writes: its record, its summary, and joining its parts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import NonNegativeInt

from topstat._support.errors import InputError, located, printable
from topstat._support.storage.files import FORMAT, AnyPath
from topstat._support.storage.outputs import check_replaceable
from topstat._support.storage.settings import Settings
from topstat._support.storage.shards import Shard, check_complete
from topstat.events.formats import open_parquet, parquet_record, refusing_damage
from topstat.events.reading import read_chunks
from topstat.events.writing import RowGroups, row_groups
from topstat.top.reconstruction.reconstruction import GOOD_CHI2, in_order, summary
from topstat.top.reconstruction.settings import FitSettings


class Record(Settings):
    """How the file was made. `run` is a digest that all the shards of one run share."""

    format: int = FORMAT
    layout: str
    inputs: list[tuple[str, int]]
    settings: FitSettings
    run: str
    shard: str | None
    left_out: dict[str, NonNegativeInt]

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """The record in a file's metadata."""
        with located(path), open_parquet(path) as file:
            if "run" not in (content := parquet_record(file)):
                raise InputError("was not written by `topstat reconstruct`")
            return cls.from_dict(content)

    def store(self, groups: RowGroups) -> None:
        """Put it into the file. Only a shard may be left with no events."""
        left_out = in_order(self.left_out)
        if not groups.rows and self.shard is None:
            reasons = ", ".join(f"{count} with {reason}" for reason, count in left_out.items())
            raise InputError(
                f"none of its {sum(left_out.values())} events can be fitted "
                f"({reasons or 'it is empty'}); check the file and the layout's selections"
            )
        groups.record = self.model_dump(mode="json") | {"left_out": left_out}


@dataclass(frozen=True)
class ReconstructedFile:
    """A written file: how many events were fitted, and how many of those are `good`."""

    path: Path
    record: Record
    fitted: int
    good: int
    median_mass: float | None

    @classmethod
    def of(cls, path: AnyPath) -> Self:
        """Summarise a file. The median is that of the good events, unweighted."""
        record, parts = Record.load(path), [np.empty(0, np.float32)]
        with open_parquet(path) as file:
            fitted = file.metadata.num_rows
        for events in read_chunks(path, columns=["mrec", "chi2"]) if fitted else ():
            parts.append(events["mrec"][events["chi2"] < GOOD_CHI2].astype(np.float32))
        masses = np.concatenate(parts)
        median = float(np.median(masses)) if len(masses) else None
        return cls(Path(path), record, fitted, len(masses), median)

    def __str__(self) -> str:
        lines = {
            "layout": self.record.layout,
            **({"shard": self.record.shard} if self.record.shard else {}),
            **summary(self.record.left_out, self.fitted, self.good, self.median_mass),
            "written to": self.path,
        }
        width = max(map(len, lines))
        return "\n".join(printable(f"{label:{width}}  {value}") for label, value in lines.items())


def check_output(out: AnyPath, inputs: Iterable[AnyPath], overwrite: bool) -> None:
    """Refuse a name that is not Parquet's, that is an input's, or that is another file's."""
    if Path(out).suffix != ".parquet":
        raise InputError(f"{out}: the output's name must end in .parquet")
    check_replaceable(out, inputs, written_by="reconstruct", is_ours=Record.load, force=overwrite)


def merge_parts(
    parts: Sequence[AnyPath], out: AnyPath, *, overwrite: bool = False
) -> ReconstructedFile:
    """Join the files of all a run's shards, in any order, into the file of the whole run."""
    if not parts:
        raise InputError("name the shards' files")
    check_output(out, parts, overwrite)
    records = [Record.load(part) for part in parts]
    shards = []
    for part, record in zip(parts, records, strict=True):
        if record.shard is None:
            raise InputError(f"{part}: is a whole run, not a shard")
        if record.run != records[0].run:
            raise InputError(
                f"{parts[0]} and {part} are shards of different runs: "
                "their input files, layout, settings or topstat versions differ"
            )
        shards.append((str(part), Shard.parse(record.shard)))
    check_complete(shards)
    left_out = sum((Counter(record.left_out) for record in records), Counter())
    with row_groups(out) as groups:
        for part, _ in sorted(shards, key=lambda named: named[1].number):
            with located(part), open_parquet(part) as file:
                for group in range(file.num_row_groups):
                    with refusing_damage("it"):
                        table = file.read_row_group(group)
                    groups.append(table.replace_schema_metadata())
        with located(out):
            records[0].model_copy(update={"shard": None, "left_out": left_out}).store(groups)
    return ReconstructedFile.of(out)

"""Reconstructing files of any size, a few blocks of events at a time."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from topstat._support.errors import InputError, located
from topstat._support.parallel import spread_blocks
from topstat._support.storage.cache import key_of
from topstat._support.storage.files import AnyPath, files_of, read_toml
from topstat._support.storage.shards import Shard
from topstat.events.formats import file_of, refusing_damage
from topstat.events.layouts import load_layout
from topstat.events.reading import layout_of, read_chunks
from topstat.events.sources import expand_sources
from topstat.events.table import Events
from topstat.events.writing import row_groups, to_arrow
from topstat.top.reconstruction.output import ReconstructedFile, Record, check_output
from topstat.top.reconstruction.reconstruction import blocks_of, reconstruct_block
from topstat.top.reconstruction.settings import FitSettings, settings_for

_END_BYTES = 1 << 20


def reconstruct_files(
    sources: AnyPath | Sequence[AnyPath],
    out: AnyPath,
    *,
    layout: str | None = None,
    settings: AnyPath | None = None,
    workers: int | None = None,
    solutions: bool = True,
    shard: Shard | None = None,
    overwrite: bool = False,
) -> ReconstructedFile:
    """Fit the events of files and globs, and write them to one Parquet file.

    With `shard`, only its share is read and written; `output.merge_parts` joins the shares.
    A file that this function did not write is replaced only with `overwrite`.
    """
    files = expand_sources(sources)
    paths = [path for file in files for path in files_of(file_of(file))]
    check_output(out, [*map(file_of, files), *filter(None, (layout, settings))], overwrite)
    layout = layout or layout_of(files[0])
    rules, fit_settings = load_layout(layout), settings_for(layout)
    if settings is not None:
        changes = read_toml(settings)
        with located(settings):
            fit_settings = fit_settings.updated(changes)

    def blocks() -> Iterator[Events]:
        for chunk in read_chunks(files, layout=rules, shard=shard):
            yield from blocks_of(chunk)

    # A missing file is better explained by its reader.
    ends = [_digest_of_ends(path) for path in paths if path.is_file()]
    left_out: Counter[str] = Counter()
    with row_groups(out) as groups:
        shared = fit_settings, solutions
        for table, counts in spread_blocks(_fit, shared, blocks(), workers=workers, label="Fit"):
            left_out.update(counts)
            if len(table):
                groups.append(table)
        if list(map(_digest_of_ends, paths)) != ends:
            raise InputError("an input was changed during the run; run again once it is complete")
        inputs = [(path.name, path.stat().st_size) for path in paths]
        record = Record(
            layout=Path(layout).name,
            inputs=inputs,
            settings=fit_settings,
            run=key_of(inputs, ends, rules, shared, code=("events", "top.reconstruction")),
            shard=str(shard) if shard else None,
            left_out=left_out,
        )
        with located(files[0] if len(files) == 1 else f"{files[0]} and the others"):
            record.store(groups)
    return ReconstructedFile.of(out)


def _digest_of_ends(path: Path) -> str:
    """No shard should read every file whole. The ends hold ROOT's UUID and Parquet's index."""
    with located(path), refusing_damage("it"), path.open("rb") as file:
        head = file.read(_END_BYTES)
        file.seek(max(path.stat().st_size - _END_BYTES, 0))
        return hashlib.sha256(head + file.read()).hexdigest()


def _fit(shared: tuple[FitSettings, bool], events: Events) -> tuple[pa.Table, dict[str, int]]:
    result = reconstruct_block(shared, events)
    return to_arrow(result.events), dict(result.left_out)

"""Reconstructing a whole file."""

from pathlib import Path

from topstat.errors import InputError, located
from topstat.events.formats import file_of
from topstat.events.layouts import load_layout
from topstat.events.reading import layout_of, read, write_parquet
from topstat.reconstruct.reconstruction import Reconstruction, reconstruct
from topstat.reconstruct.settings import FitSettings
from topstat.storage.files import AnyPath, read_toml


def settings_for(layout: AnyPath) -> FitSettings:
    """The fit's defaults for a layout's detector."""
    changes = load_layout(layout).fit
    with located(f"{layout}: fit"):
        return FitSettings.from_dict(changes)


def reconstruct_file(
    source: AnyPath,
    out: AnyPath,
    *,
    layout: str | None = None,
    settings: AnyPath | None = None,
    workers: int | None = None,
    solutions: bool = True,
) -> tuple[str, Reconstruction]:
    """Fit a file's events and write them as Parquet. Also returns the layout's name."""
    if Path(out).suffix != ".parquet":
        raise InputError(f"{out}: the output's name must end in .parquet")
    if Path(out).resolve() == file_of(source).resolve():
        raise InputError(f"{out}: is the input; write the result to another file")
    layout = layout or layout_of(source)
    fit_settings = settings_for(layout)
    if settings is not None:
        changes = read_toml(settings)
        with located(settings):
            fit_settings = fit_settings.updated(changes)
    events = read(source, layout=layout)
    result = reconstruct(events, fit_settings, workers=workers, solutions=solutions, label="Fit")
    if not len(result.events):
        reasons = ", ".join(f"{count} with {reason}" for reason, count in result.left_out.items())
        raise InputError(
            f"{source}: none of its {len(events)} events can be fitted ({reasons or 'it is empty'})"
            "; check the file and the layout's selections"
        )
    write_parquet(result.events, out)
    return layout, result

"""`topstat simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from topstat.cli.options import OverwriteFile


def simulate(
    source: Annotated[
        str,
        typer.Argument(
            metavar="PROCESS|FILE",
            help="A HepMC3 or Les Houches file, or a process for Pythia. "
            "For four jets: ttbar, wjets, multijet. "
            "For two jets: single_top_s, single_top_t, wjj, wbb, ww, wz, ttbar_dilepton, fake_jj. "
            "For eμ: ttbar_emu, ztautau_emu, ww_emu, fake_emu.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.parquet", help="The file to write.")],
    collisions: Annotated[
        int | None,
        typer.Option(
            help="How many to simulate. Only those that pass are stored.",
            show_default="20,000, or all of a file",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Give each sample its own.")] = 1,
    mass: Annotated[float | None, typer.Option(help="The top mass in GeV.")] = None,
    variation: Annotated[
        str, typer.Option(help="nominal, isr_off, fsr_up, fsr_down, pdf or vincia.")
    ] = "nominal",
    selection: Annotated[
        str | None,
        typer.Option(
            help="four_jets, two_jets, emu or tagged_jets.",
            show_default="the process's own, or four_jets",
        ),
    ] = None,
    detector: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="Detector settings, in place of Run I's."),
    ] = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Pass Pythia's collisions, or another generator's, through a parametrised detector."""
    from topstat._support.parallel import progress_bars
    from topstat.top.simulation.sample import simulate as run

    with progress_bars():
        sample = run(
            source,
            out,
            collisions=collisions,
            seed=seed,
            mass=mass,
            variation=variation,
            selection=selection,
            detector=detector,
            overwrite=overwrite,
        )
    record, stored = sample.provenance, sample.stored_cross_section
    rows = "tagged jets" if record["selection"] == "tagged_jets" else "events"
    rate = "the file gives no cross-section"
    if stored is not None:
        rate = f"{stored:.3g} pb of {record['cross_section_pb']:.3g} pb"
    print(
        f"{out}: {len(sample.events):,} {rows} ({sample.effective_events:,.0f} effective) "
        f"from {record['generated']:,} collisions; {rate}"
    )

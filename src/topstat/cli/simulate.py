"""`topstat simulate`."""

from pathlib import Path
from typing import Annotated

import typer


def simulate(
    process: Annotated[str, typer.Argument(help="ttbar, wjets or multijet.")],
    out: Annotated[Path, typer.Option(metavar="FILE.parquet", help="The file to write.")],
    collisions: Annotated[
        int, typer.Option(help="How many to generate. Only those that pass are stored.")
    ] = 20_000,
    seed: Annotated[int, typer.Option(help="Give each sample its own.")] = 1,
    mass: Annotated[float | None, typer.Option(help="The top mass in GeV, for ttbar.")] = None,
    variation: Annotated[
        str, typer.Option(help="nominal, isr_off, fsr_up, fsr_down, pdf or vincia.")
    ] = "nominal",
    detector: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="Detector settings, in place of Run I's."),
    ] = None,
) -> None:
    """Simulate lepton + jets events at the Tevatron, with Pythia and a parametrised detector."""
    from topstat.parallel import progress_bars
    from topstat.simulate.sample import simulate as run

    with progress_bars():
        sample = run(
            process,
            out,
            collisions=collisions,
            seed=seed,
            mass=mass,
            variation=variation,
            detector=detector,
        )
    print(
        f"{out}: {len(sample.events):,} events ({sample.effective_events:,.0f} effective) "
        f"from {collisions:,} collisions; {sample.stored_cross_section:.3g} pb "
        f"of {sample.provenance['cross_section_pb']:.3g} pb"
    )

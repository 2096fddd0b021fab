"""DØ's matrix-element measurements and checks, on the bundled samples: python study.py [FOLDER]

It writes FOLDER/report.html and FOLDER/transfer.json, and prints the tables.
"""

import argparse
from functools import partial
from pathlib import Path

import checks
from measurements import measurements
from samples import Study

from topstat._support.parallel import progress_bars
from topstat.plotting.tables import Table
from topstat.report.contents import Contents, draw_sections
from topstat.report.page import write_page
from topstat.top.methods.matrix_element.closure import transfer_section

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default="matrix-element-results")
parser.add_argument("--events", type=int, default=3000, help="tt̄ events at each mass")
parser.add_argument("--toys", type=int, default=2000)
parser.add_argument("--points", type=int, default=4096, help="one dataset gets 16 times as many")
options = parser.parse_args()

with progress_bars():
    study = Study.of(options.events, options.toys, options.points)
    transfer = study.plain.model.transfer
    steps = (
        checks.separation,
        partial(measurements, points=16 * options.points),
        checks.mass_ensembles,
        checks.matching,
        checks.w_boson,
    )
    sections = [transfer_section(transfer, {"tt̄": study.signal[175], "W + jets": study.wjets})]
    sections += [step(study) for step in steps]

transfer.save(options.folder / "transfer.json")
contents = Contents(
    title="The matrix-element method",
    subtitle="Four-jet events of fast simulation, fitted with no b-tags.",
    headlines=[],
    sections=draw_sections(sections, options.folder),
)
contents.save(options.folder)
for section in sections:
    print(*(f"{item}\n" for item in section.items if isinstance(item, Table)), sep="\n")
print(write_page(contents, options.folder))

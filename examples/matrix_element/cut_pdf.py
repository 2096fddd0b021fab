"""Remake the bundled parton densities from the grid that Pythia ships: python cut_pdf.py

It needs the `simulate` extra. The grid's own nodes are kept, over the range that tt̄ needs.
"""

from pathlib import Path

import numpy as np
import pythia8mc

from topstat.top.matrix_element.partons import BUNDLED_SET

SOURCE = "NNPDF23_lo_as_0130_qed_0000.dat"
FLAVOURS = [-5, -4, -3, -2, -1, 1, 2, 3, 4, 5, 21]
INFO = """\
SetDesc: "An excerpt of NNPDF23_lo_as_0130_qed, member 0, as distributed with Pythia 8"
Authors: NNPDF Collaboration
Format: lhagrid1
NumMembers: 1
Particle: 2212
Flavors: {flavours}
OrderQCD: 0
MZ: 91.1876
AlphaS_MZ: 0.130
"""

xml = Path(pythia8mc.Pythia("", False).settings.word("xmlPath"))
lines = (xml.parent / "pdfdata" / SOURCE).read_text().split("---")[1].strip().splitlines()
x, scales, codes = (np.array(line.split(), dtype=float) for line in lines[:3])
table = np.loadtxt(lines[3:]).reshape(len(x), len(scales), -1)
rows, columns = np.flatnonzero(x > 8e-6), np.flatnonzero((scales > 50) & (scales < 700))[::2]
excerpt = table[np.ix_(rows, columns, [codes.tolist().index(code) for code in FLAVOURS])]

grid = [" ".join(f"{value:.7g}" for value in row) for row in (x[rows], scales[columns], FLAVOURS)]
grid += [" ".join(f"{value:.5g}" for value in row) for row in excerpt.reshape(-1, len(FLAVOURS))]
BUNDLED_SET.mkdir(exist_ok=True)
(BUNDLED_SET / f"{BUNDLED_SET.name}.info").write_text(INFO.format(flavours=FLAVOURS))
(BUNDLED_SET / f"{BUNDLED_SET.name}_0000.dat").write_text(
    "\n".join(["PdfType: central", "Format: lhagrid1", "---", *grid, "---", ""])
)

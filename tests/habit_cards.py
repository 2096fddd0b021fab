"""Small generated datacards, with every kind of parameter that Combine adds."""

from pathlib import Path

import hist
import numpy as np
import uproot

_CONTENTS = {
    "SR/sig": ([10, 30, 40, 2], [0.1, 0.1, 0.1, 0.1]),
    "SR/tt": ([300, 150, 60, 3], [30, 20, 9, 3]),
    "SR/qcd": ([40, 20, 5, 0.5], [4, 2, 2, 1]),
    "SR/data_obs": ([362, 195, 111, 6], [1] * 4),
    "CR/tt": ([500, 300, 100], [50, 30, 10]),
    "CR/qcd": ([100, 300, 500], [10, 30, 50]),
    "CR/data_obs": ([615, 610, 630], [1] * 3),
}


def shapes(folder: Path, *, observed: bool = True) -> Path:
    """Two channels of histograms, with a gmN, an lnU, a two-sided param and autoMCStats."""
    with uproot.recreate(folder / "shapes.root") as file:
        for name, (values, variances) in _CONTENTS.items():
            file[name] = _histogram(values, variances)
    path = folder / ("shapes.txt" if observed else "unobserved.txt")
    path.write_text(
        "imax *\njmax *\nkmax *\nshapes * * shapes.root $CHANNEL/$PROCESS\n"
        + "bin SR CR\nobservation -1 -1\n" * observed
        + """bin SR SR SR CR CR
process sig tt qcd tt qcd
process 0 1 2 1 2
rate 82 513 65.5 900 900
lumi lnN 1.03 1.03 - 1.03 -
theory lnN 1.1 - - - -
fakes lnU - - 1.3 - 1.3
side gmN 20 - - 3.275 - -
sf rateParam * tt 1
sf param 1 -0.05/+0.15
* autoMCStats 10
exp group = lumi sf
bkg group = sf fakes side
"""
    )
    return path


def _histogram(values, variances):
    made = hist.Hist.new.Regular(len(values), 0, 1).Weight()
    made[...] = np.transpose([values, variances]).astype(float)
    return made


def counting(folder: Path, rates: dict, observed: dict, lines: str = "") -> Path:
    """`rates` are by "channel/process". The process "sig" is the signal."""
    channels, processes = zip(*(name.split("/") for name in rates), strict=True)
    numbers = [list(dict.fromkeys(["sig", *processes])).index(name) for name in processes]
    rows = [
        ["bin", *observed],
        ["observation", *observed.values()],
        ["bin", *channels],
        ["process", *processes],
        ["process", *numbers],
        ["rate", *rates.values()],
    ]
    path = folder / "counting.txt"
    table = "\n".join(" ".join(map(str, row)) for row in rows)
    path.write_text(f"imax *\njmax *\nkmax *\n{table}\n{lines}\n")
    return path

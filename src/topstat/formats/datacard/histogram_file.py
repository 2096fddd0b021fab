"""Writing the ROOT file of a datacard's histograms."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import uproot
from uproot.writing.identify import to_TAxis, to_TH1x

from topstat._support.storage.files import atomic_file
from topstat.formats.datacard.histograms import Nominal


def write_histograms(path: Path, histograms: Mapping[str, Nominal]) -> None:
    """Write TH1Ds atomically. A / in a name makes a folder."""
    with atomic_file(path) as draft, draft.open("w+b") as stream, uproot.recreate(stream) as file:
        file.update({name: _th1d(each) for name, each in histograms.items()})


def _th1d(histogram: Nominal) -> Any:
    contents, errors, edges = histogram
    centres, total = (edges[1:] + edges[:-1]) / 2, float(contents.sum())
    return to_TH1x(
        fName=None,
        fTitle="",
        data=np.pad(contents, 1).astype(">f8"),
        fEntries=total,
        fTsumw=total,
        fTsumw2=float(errors @ errors),
        fTsumwx=float(contents @ centres),
        fTsumwx2=float(contents @ centres**2),
        # Without these, ROOT would take each bin's error to be the root of its content.
        fSumw2=np.pad(errors**2, 1).astype(">f8"),
        fXaxis=to_TAxis("xaxis", "", len(contents), edges[0], edges[-1], edges.astype(">f8")),
    )

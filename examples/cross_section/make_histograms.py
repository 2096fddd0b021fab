"""Write stand-in histograms for analysis.toml: python make_histograms.py [FOLDER]"""

import sys
from pathlib import Path

import hist
import numpy as np
import uproot

STRENGTH = 0.9
# Expected events, simulated events, jets that could be tagged, and each one's chance.
PROCESSES = {
    "ttbar": (900, 20_000, 3, 0.36),
    "wjets": (25_000, 200_000, 2, 0.02),
    "dy": (7_500, 60_000, 2, 0.02),
    "single_top": (280, 5_000, 2, 0.35),
    "ww": (130, 3_000, 2, 0.03),
    "wz": (40, 2_000, 2, 0.06),
    "zz": (10, 1_500, 2, 0.08),
}


def write(folder: Path) -> None:
    rng = np.random.default_rng(1)
    folder.mkdir(parents=True, exist_ok=True)

    def save(name, tags, weight):
        histogram = hist.Hist.new.Regular(5, 0, 5).Weight().fill(tags, weight=weight)
        with uproot.recreate(folder / f"output_{name}.root") as file:
            file["our_hists/NbJets"] = histogram

    data = []
    for name, (expected, simulated, jets, chance) in PROCESSES.items():
        save(name, rng.binomial(jets, chance, simulated), expected / simulated)
        count = rng.poisson(expected * (STRENGTH if name == "ttbar" else 1))
        data.append(rng.binomial(jets, chance, count))
    save("data", np.concatenate(data), 1.0)


if __name__ == "__main__":
    write(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("histograms"))

"""How often a toy test of one bin rejects a true hypothesis, over the rate that it states.

python benchmarks/ties.py
"""

import sys
from pathlib import Path

import numpy as np

from topstat.inference.toys import tie_width

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from counting_experiment import Counting

ERRORS = {"normsys": (0.1, 0.3, 0.5, 1), "staterror": (0.1, 0.3, 0.5)}
ERRORS["shapesys"] = tuple(events**-0.5 for events in (1, 2, 4, 9, 25, 100))
# The background, the signal, and whether the uncertainty is the signal's.
TRUTHS = {
    "significance": [(b,) for b in (0.03, 0.1, 0.2, 0.5, 1, 3, 10, 20)],
    "feldman-cousins": [(b, s, b < 3) for b in (0.01, 1, 3) for s in (0.5, 1.2, 3, 5)],
    "cls": [(b, s, b < 0.1) for b in (0.01, 0.3, 3) for s in (2.4, 3.1, 5)],
}

for test, truths in TRUTHS.items():
    for kind, errors in ERRORS.items():
        cases = [Counting(test, kind, error, *truth) for error in errors for truth in truths]
        for name, rule in (("topstat", tie_width), ("no ties", lambda _: 0.0)):
            rates = np.array([case.rejections(rule) for case in cases])
            print(f"{test:16}{kind:10}{name:8} worst {rates.max():.2f}, mean {rates.mean():.2f}")

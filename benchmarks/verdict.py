"""How often the verdict fails an exact model and a biased one, over regenerated pools.

python benchmarks/verdict.py [POOLS]
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from regenerated_pools import ONE_TRUTH, SEVERAL_TRUTHS, summaries

CASES = [(0.02, 0.0), (0.1, 0.0), (0.5, 0.0), (0.02, 0.5)]


def main(pools):
    print(f"{pools} pools, 2,000 toys at each truth")
    for truths in (SEVERAL_TRUTHS, ONE_TRUTH):
        for ratio, bias in CASES:
            verdicts, deviations = Counter(), defaultdict(list)
            for summary in summaries(truths, ratio, bias, pools=pools, toys=2000):
                verdicts[summary.verdict] += 1
                for check in summary.checks:
                    deviations[check.name].append(check.deviation)
            counts = ", ".join(f"{verdicts[v]} {v}" for v in ("fail", "inconclusive", "pass"))
            print(f"{len(truths)} truths, toy/pool {ratio}, bias {bias}: {counts}", flush=True)
            # Right errors give an exact model's deviations a mean of 0 and a spread of 1.
            for name, found in deviations.items():
                if not bias and len(found) == pools and None not in found:
                    print(f"    {name}: {np.mean(found):+.2f}, spread {np.std(found):.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)

"""A whole unfolding from events, with default settings: its bias, its coverage and its time.

python benchmarks/unfolded_events.py [--toys N] [--workers N]

It has 30 truth bins, 300 reconstructed bins and 100 systematics that act on the response. Toys
are drawn at the simulated spectrum, and at a reweighted one that rises and bends.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import topstat

EVENTS, EXPECTED = 3_000_000, 300_000
TRUTH = [0, 60, 110, 160, 220, 300, 500]
PT = np.interp(np.linspace(0, 6, 31), range(7), TRUTH).tolist()
ANALYSIS = f"""
selection.cuts = "selected"
observables = {{ y.range = [-2.5, 2.5], pt.range = [0, 500] }}
methods.template.edges = {{ y = 10, pt = {PT} }}
samples.top = {{ role = "signal", files = "top.parquet" }}
samples.other = {{ role = "background", files = "other.parquet" }}

[unfolding]
truth.y_true.edges = [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5]
truth.pt_true.edges = {TRUTH}
reweighted.bent = "exp(0.0615 - 0.0005 * pt_true) * (1 + 0.01 * y_true**2)"

[systematics.scale]
indices = [1, 10]
combine = "symmetric-hessian"
members.replace.pt = "pt * (1 + 0.004 * cos({{i}} * (0.3 * y + pt / 500)))"

[systematics.efficiency]
indices = [1, 90]
combine = "symmetric-hessian"
members.weight = "1 + 0.003 * cos({{i}} * (1 + pt / 3000) + y * sin({{i}}))"
"""


def write(folder):
    rng = np.random.default_rng(0)
    true, y = rng.gamma(2.5, 50, EVENTS), rng.normal(0, 1.2, EVENTS)
    top = {"pt_true": true, "y_true": y, "pt": true * rng.normal(1, 0.15, EVENTS)}
    top |= {"y": y + rng.normal(0, 0.2, EVENTS), "weight": np.full(EVENTS, EXPECTED / EVENTS)}
    top["selected"] = rng.uniform(size=EVENTS) < 0.3 + 0.4 * true / (true + 100)
    size = EVENTS // 20
    other = {"pt": rng.exponential(100, size), "y": rng.normal(0, 1.5, size)}
    other |= {"selected": np.ones(size, bool), "weight": top["weight"][:size]}
    for name, columns in {"top": top, "other": other}.items():
        topstat.events.write_parquet(topstat.Events(columns), folder / f"{name}.parquet")
    (folder / "analysis.toml").write_text(ANALYSIS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--toys", type=int, default=10_000)
    parser.add_argument("--workers", type=int)
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name))
        start, cpu = time.perf_counter(), time.process_time()
        method = topstat.run(folder / "analysis.toml", cache=False, **options).methods["template"]
        print(
            f"It took {time.perf_counter() - start:.0f} s, {time.process_time() - cpu:.0f} of CPU."
        )
    summary, points = method.ensemble.summary, len(method.ensemble.summary.points)
    print(
        f"{len(summary.pois)} POIs: {method.seconds['toys'] / points:.0f} s for each point's toys"
    )
    for place, truth in enumerate(("simulated", "reweighted")):
        own = [summary.of_poi(name).points[place] for name in summary.pois]
        biases = [(each.median.value - each.truth) / each.median_error.value for each in own]
        covered = [100 * each.coverage.value for each in own]
        print(
            f"{truth}: biases to {np.abs(biases).max():.2f}σ, coverage {min(covered):.1f} to "
            f"{max(covered):.1f}%, {own[0].failed} failed"
        )
        worst = np.argsort(np.abs(biases))[::-1][:4]
        print("  largest:", ", ".join(f"{summary.pois[i]} {biases[i]:+.2f}" for i in worst))
    print(f"Verdict: {summary.verdict}")


if __name__ == "__main__":
    main()

"""Scoring and efficiency maps, beside scikit-learn and plain numpy, on one core.

python benchmarks/classifiers.py
"""

import time

import numpy as np
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import topstat
from topstat.learn.convergence import limited_iterations

EVENTS = 1_000_000
# Inputs, and each network's hidden units.
NETWORKS = {"single top": (22, [23] * 5), "eμ": (6, [7] * 3), "b-tagger": (16, [10, 12])}


def seconds(work, repeats=3):
    """The least CPU time, and the result."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        result = work()
        times.append(time.process_time() - began)
    return min(times), result


def sample(rng, size, inputs, shift):
    columns = {f"x{i}": rng.normal(shift, 1, size) for i in range(inputs)}
    return topstat.Events(columns | {"event_id": np.arange(size)})


def scoring(rng, name, inputs, hidden):
    """Both start from a table of columns, scale them, and end with the harmonic mean."""
    names = [f"x{i}" for i in range(inputs)]
    signal, background = (sample(rng, 1000, inputs, shift) for shift in (0.3, 0))
    sizes = {f"b{index}": size for index, size in enumerate(hidden)}
    ours = topstat.train_classifier(signal, dict.fromkeys(sizes, background), names, hidden=sizes)

    def matrix(events):
        return np.column_stack([events[each] for each in names])

    points, classes = np.vstack([matrix(signal), matrix(background)]), np.repeat([1, 0], 1000)
    networks = [MLPClassifier([size], activation="tanh", max_iter=20) for size in hidden]
    with limited_iterations():
        peers = [make_pipeline(StandardScaler(), each).fit(points, classes) for each in networks]
    events = sample(rng, EVENTS, inputs, 0.1)

    def peer():
        table = matrix(events)
        return len(peers) / sum(1 / each.predict_proba(table)[:, 1] for each in peers)

    own, theirs = seconds(lambda: ours(events))[0], seconds(peer)[0]
    print(
        f"{name}, {len(hidden)} networks of {inputs} inputs: {EVENTS / own / 1e6:.1f} million "
        f"events a second; scikit-learn {EVENTS / theirs / 1e6:.1f} million; {theirs / own:.1f}×"
    )


def maps(rng):
    """The baselines are a two-dimensional histogram, and a mask for each pair of cuts."""
    first, second, weights = rng.beta(2, 1, EVENTS), rng.beta(1, 2, EVENTS), rng.random(EVENTS)
    jets = topstat.Events({"light": first, "charm": second, "weight": weights})
    own, found = seconds(lambda: topstat.efficiency_map(jets, ["light", "charm"]))

    def histogram():
        edges = np.append(found.cuts, np.inf)
        sums = np.histogram2d(first, second, [edges, edges], weights=weights)[0]
        return sums[::-1, ::-1].cumsum(0).cumsum(1)[::-1, ::-1] / weights.sum()

    def diagonal():
        return [weights @ ((first >= cut) & (second >= cut)) / weights.sum() for cut in found.cuts]

    (binned, expected), (masked, on_diagonal) = seconds(histogram), seconds(diagonal, 1)
    assert np.allclose(found.efficiency, expected)
    assert np.allclose(found.efficiency.diagonal(), on_diagonal)
    print(
        f"a 101 × 101 map of a million jets, with errors: {own:.3f} s; numpy's histogram2d, "
        f"without errors, {binned:.3f} s; masks, from 101 pairs, {masked * len(found.cuts):.0f} s"
    )


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    with threadpool_limits(1):
        for analysis, shape in NETWORKS.items():
            scoring(generator, analysis, *shape)
        maps(generator)

"""Ensemble tests of an analytic model, each on pools that are simulated afresh."""

import numpy as np
from analytic import Falling, Peak, background_events, signal_events

import topstat

SIGNAL, BACKGROUND = 60, 40
ONE_TRUTH, SEVERAL_TRUTHS = (175.0,), (160.0, 167.5, 175.0, 182.5, 190.0)
# A pool needs 100 effective events.
SMALLEST_POOL = 100


def summaries(truths, ratio, bias, *, pools, toys):
    """A toy holds `ratio` of each pool. The signal is generated `bias` errors off its label."""
    rng = np.random.default_rng(0)
    scale = max(SMALLEST_POOL * ratio / BACKGROUND, 1.0)
    model = topstat.Mixture(Peak(), Falling(), background_fraction=(0.4, 0.1), events=100 * scale)
    error = topstat.fit(model, model.asimov(model.parameters.start))["mass"].error
    size, background = (round(scale * events / ratio) for events in (SIGNAL, BACKGROUND))
    for seed in range(pools):
        samples = [
            signal_events(rng, size, truth + bias * error).with_columns(
                {"mass": np.full(size, truth), "event_id": index * size + np.arange(size)}
            )
            for index, truth in enumerate(truths)
        ]
        signal = topstat.Events.concatenate(samples)
        sources = topstat.pools(model, signal, background_events(rng, background))
        yield topstat.ensemble(model, sources, toys=toys, seed=seed, workers=1).summary

"""Writes stand-ins for your own flat tables: transverse masses of W bosons, and of a background.

The data hold 2,000 events with mW = 80.4 GeV, of which a fifth are background.
"""

import numpy as np

rng = np.random.default_rng(1)


def selected(mt, events):
    return mt[(mt > 50) & (mt < 100)][:events]


def signal(mw, events):
    """A Jacobian edge at the W mass, smeared by 6%."""
    cosine = rng.uniform(-1, 1, 2 * events)
    return selected(mw * np.sqrt(1 - cosine**2) * rng.normal(1, 0.06, 2 * events), events)


def background(events):
    return selected(50 + rng.exponential(25, 2 * events), events)


def write(name, **columns):
    rows = np.column_stack(list(columns.values()))
    np.savetxt(name, rows, fmt="%.3f", delimiter=",", header=",".join(columns), comments="")


masses = [78, 79, 80, 81, 82]
samples = [signal(mw, 20_000) for mw in masses]
write("signal.csv", mw=np.repeat(masses, 20_000), mt=np.concatenate(samples))
write("background.csv", mt=background(20_000))
write("data.csv", mt=np.concatenate([signal(80.4, 1600), background(400)]))

"""Tables are computed once, resume, and do not depend on how they were split."""

import pickle

import numpy as np
import pytest
from drawn_events import CUT, changed

from topstat import Axis, Grid
from topstat.top.matrix_element import tables
from topstat.top.matrix_element.drawing import draw
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.matrix_element.signal import Integrator

MODEL, GRID = changed(points=128), Grid(Axis("mtop", 160, 190, 4, 175))


@pytest.fixture(scope="module")
def events():
    return LeptonAndJets.of(draw(MODEL, Grid(), 100, cut=CUT))


@pytest.fixture
def integrated(monkeypatch, tmp_path):
    """The sizes of the blocks that were integrated, ten events at most, with an empty cache."""
    sizes, integrate = [], tables._integrate

    def counting(integrator, block):
        sizes.append(len(block.pt))
        return integrate(integrator, block)

    monkeypatch.setenv("TOPSTAT_CACHE", str(tmp_path))
    monkeypatch.setattr(tables, "_WORK_IN_A_BLOCK", 10 * 4 * 128)
    monkeypatch.setattr(tables, "_integrate", counting)
    return sizes


def test_each_event_is_integrated_once(events, integrated):
    table = tables.ProbabilityTable(MODEL, GRID)
    table.fill([events.take(slice(55)), events.take(slice(30, 80))], workers=2)
    rows = np.random.default_rng(0).integers(100, size=500)
    expected = np.log(MODEL.probabilities(events, GRID).values).astype(np.float32)
    assert np.array_equal(table(events.take(rows)), expected[rows])
    assert sum(integrated) == len({*range(80), *rows.tolist()})


def test_an_interrupted_table_resumes(events, integrated, monkeypatch):
    counting = tables._integrate

    def interrupted(integrator, block):
        if len(integrated) == 6:
            raise KeyboardInterrupt
        return counting(integrator, block)

    with monkeypatch.context() as patch:
        patch.setattr(tables, "_integrate", interrupted)
        with pytest.raises(KeyboardInterrupt):
            tables.ProbabilityTable(MODEL, GRID).fill([events], workers=1)
    tables.ProbabilityTable(MODEL, GRID).fill([events])
    assert sum(integrated) == 100


def test_other_settings_or_events_are_not_taken_from_the_cache(events, integrated):
    tables.ProbabilityTable(MODEL, GRID).fill([events])
    tables.ProbabilityTable(changed(points=128, tags=False), GRID).fill([events])
    tables.ProbabilityTable(MODEL, Grid(GRID.mtop, jes=1.01)).fill([events])
    tables.ProbabilityTable(MODEL, GRID).fill([events._replace(tagged=1 - events.tagged)])
    assert sum(integrated) == 400


def test_a_worker_gets_all_that_it_needs_in_a_small_message(events):
    integrator = Integrator(MODEL, GRID)
    expected, message = integrator(events).values, pickle.dumps(integrator)
    assert len(message) < 30_000
    assert np.array_equal(pickle.loads(message)(events).values, expected)

"""Every entry point takes any table, and names what is wrong with its arguments."""

import numpy as np
import pyarrow as pa
import pytest
from gaussian_classes import INPUTS, gaussian
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

import topstat
from topstat import InputError

SIGNAL, BACKGROUND = gaussian([1, 1, 0], 400, 1, total=10), gaussian([0, 0, 0], 400, 2)
BOTH = SIGNAL, {"b": BACKGROUND}


def as_dict(events):
    return {name: events[name] for name in events.columns}


def as_records(events):
    return np.rec.fromarrays(list(as_dict(events).values()), names=events.columns)


def as_frame(events):
    return pytest.importorskip("pandas").DataFrame(as_dict(events))


def results(signal, background):
    both = signal, {"b": background}
    classifier = topstat.train_classifier(*both, ["x"], estimator=LogisticRegression())
    best = topstat.optimise_cuts(*both, ["x"])
    trials = topstat.compare_inputs(signal, background, {"x": ["x"]}, hidden=1).trials
    return [
        classifier(signal).tolist(),
        classifier.outputs(signal)["b"].tolist(),
        best.cuts.passes(background).tolist(),
        topstat.frontier(*both, ["x"], points=3).signal,
        topstat.Frontier.of(*both, ["x > 1"]).background,
        topstat.efficiency_map(signal, ["x", "y"], cuts=[0, 1]).efficiency.tolist(),
        topstat.rank_inputs(signal, background, INPUTS).areas,
        topstat.compare_with_data(background, {"s": signal}, ["z"]).p_values,
        trials["x"].chi2,
    ]


@pytest.mark.parametrize("form", [as_dict, as_records, as_frame, lambda e: pa.table(as_dict(e))])
def test_any_table_gives_the_same_results(form):
    assert results(form(SIGNAL), form(BACKGROUND)) == results(SIGNAL, BACKGROUND)


def test_rows_that_a_cut_could_move_do_not_serve_as_identifiers():
    bare = as_dict(SIGNAL.keep_columns(INPUTS))
    with pytest.raises(InputError, match="the signal: the events have no event_id"):
        topstat.train_classifier(bare, BOTH[1], INPUTS)
    classifier = topstat.train_classifier(topstat.read(bare), BOTH[1], ["x"], hidden=1)
    with pytest.raises(InputError, match="no event_id"):
        classifier(bare)


def test_a_frontier_shows_itself():
    ready, empty = (topstat.Frontier.of(*BOTH, [cut]) for cut in ("x > 1", "x > 99"))
    assert str(ready.signal[0]) in repr(ready)
    assert empty.gains_over(ready) == []
    ready.plot({"same": ready}, label="cut", ax=(ax := Figure().add_subplot()))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["cut", "same"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: topstat.train_classifier(SIGNAL, BACKGROUND, INPUTS), "table by name"),
        (lambda: topstat.train_classifier(SIGNAL, as_dict(BACKGROUND), INPUTS), "table by name"),
        (lambda: topstat.train_classifier(*BOTH, "x"), "inputs: give a list"),
        (lambda: topstat.train_classifier(*BOTH, ["x", "x"]), "'x' is given 2 times"),
        (lambda: topstat.train_classifier(*BOTH, INPUTS, name="x"), "replace the column 'x'"),
        (lambda: topstat.train_classifier(*BOTH, INPUTS, hidden=2.5), "units must be a whole"),
        (lambda: topstat.train_classifier(*BOTH, INPUTS, hidden=10**6), "at most 4,096"),
        (lambda: topstat.train_classifier(*BOTH, INPUTS, seed=-1), "seed must be"),
        (
            lambda: topstat.train_classifier(*BOTH, INPUTS, estimator=LogisticRegression(C=-1)),
            "against b: estimator: The 'C' parameter",
        ),
        (lambda: topstat.compare_inputs(SIGNAL, BACKGROUND, INPUTS), "sets: give lists"),
        (lambda: topstat.compare_inputs(SIGNAL, BACKGROUND, {"a": "xy"}), "a: give a list"),
        (lambda: topstat.rank_inputs(SIGNAL, BACKGROUND, "xy"), "variables: give a list"),
        (lambda: topstat.frontier(*BOTH, ["x"], points=0), "points must be"),
        (lambda: topstat.optimise_cuts(*BOTH, ["x"], fewest_events=np.nan), "must be positive"),
        (lambda: topstat.optimise_cuts(*BOTH, ["x"], uncertainty=np.inf), "finite"),
        (lambda: topstat.efficiency_map(SIGNAL, "xy"), "a list of two columns"),
        (lambda: topstat.compare_with_data(BACKGROUND, BOTH[1], "x"), "columns: give a list"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()

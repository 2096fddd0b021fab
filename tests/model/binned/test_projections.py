"""A channel's bins projected on each observable, against numpy's histograms of the same events."""

import json
from dataclasses import replace

import numpy as np
import pytest

from topstat import Histogram
from topstat._support.errors import InputError
from topstat.binning.boxes import binning_of_boxes
from topstat.events.reading import as_events
from topstat.model.binned.binning import ChannelBinning, StoredBinning

EDGES = {"x": np.array([0, 0.1, 0.3, 0.6, 1]), "y": np.array([0, 0.2, 0.5, 1])}
# No box is cut at x = 0.6.
BOXES = np.array([[0, 0, 1], [2, 3, 1], [4, 4, 1], [4, 4, 1]])
POINTS = dict(zip("xyz", np.random.default_rng(1).beta(2, 3, (3, 2000)), strict=True))
CONTENTS = np.histogram2d(POINTS["x"], POINTS["y"], list(EDGES.values()))[0]


def projected(binning):
    bins = binning.bin_of(as_events(POINTS))
    counts = np.bincount(bins[bins >= 0], minlength=binning.bins)
    return {name: (edges, m @ counts) for name, (edges, m) in binning.projections().items()}


def assert_exact(binning, names, chosen=slice(None)):
    found = projected(binning)
    assert list(found) == list(names)
    for name, (edges, counts) in found.items():
        assert counts == pytest.approx(np.histogram(POINTS[name][chosen], edges)[0])


def test_a_grid_projects_exactly():
    assert_exact(ChannelBinning({**EDGES, "z": [0, 0.4, 1]}), "xyz")
    assert (ChannelBinning({"x": EDGES["x"]}).projections()["x"][1].toarray() == np.eye(4)).all()


def test_cells_that_are_left_out_count_nowhere():
    binning = ChannelBinning(EDGES, cells=[-1, *range(11)])
    assert_exact(binning, "xy", (POINTS["x"] >= 0.1) | (POINTS["y"] >= 0.2))


def test_an_observable_with_one_interval_is_shown_only_if_there_is_no_other():
    assert_exact(ChannelBinning({"z": [0, 1], **EDGES}), "xy")
    assert_exact(ChannelBinning({"z": [0, 1], "x": [0, 1]}), "z")
    assert ChannelBinning({}).projections() == {}


def test_boxes_with_the_events_own_shares_give_their_histograms():
    binning = binning_of_boxes(EDGES, BOXES, None, CONTENTS.ravel())
    assert binning.edges["x"].tolist() == [0, 0.1, 0.3, 1]
    assert_exact(binning, "xy")


@pytest.mark.parametrize("contents", [None, np.where(BOXES == 1, -1.0, CONTENTS)])
def test_a_box_with_no_expectation_is_shared_by_size(contents):
    _, matrix = binning_of_boxes(EDGES, BOXES, None, contents).projections()["x"]
    assert matrix.toarray()[:, 1] == pytest.approx([0.1, 0.2, 0.7])


def test_shares_follow_their_cells():
    binning = binning_of_boxes(EDGES, BOXES, None, CONTENTS)
    assert_exact(Histogram(binning, np.ones(5)).named(["x", "y"]).named(["y", "x"]).binning, "yx")
    assert_exact(replace(binning, cells=None), "xy")
    assert "shares" not in replace(binning, cells=None).to_dict()


def test_shares_are_stored_only_if_there_are_any():
    stored = json.dumps(binning_of_boxes(EDGES, BOXES, None, CONTENTS).to_dict())
    assert_exact(StoredBinning.from_dict(json.loads(stored)).build(), "xy")
    assert "shares" not in binning_of_boxes(EDGES, BOXES, None).to_dict()


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ([0.5, 0.5], "each of 3 cells, not 2"),
        ([1.5, -0.5, 1], "not negative"),
        ([0.5, np.nan, 1], "finite"),
        ([0.5, 0.5, 0.7], "those of bin 1 add up to 0.7"),
    ],
)
def test_wrong_shares_are_refused(shares, message):
    with pytest.raises(InputError, match=message):
        ChannelBinning({"x": [0, 1, 2, 3]}, cells=[0, 0, 1], shares=shares)

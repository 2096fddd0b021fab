import json

import numpy as np
import pyhf
import pytest
from workspace_examples import (
    counting_spec,
    histosys,
    modifier,
    normfactor,
    normsys,
    sample,
    workspace_spec,
)

from topstat import Events, InputError, Workspace
from topstat.formats.pyhf.bins_file import Binning, PhysicalParameter
from topstat.model.base import Draws
from topstat.model.binned.binning import ChannelBinning

EVENTS = Events({"x": [0.5, 0.5, 1.0, 2.5, 3.0, -1.0], "y": [0.0, 7.0, 7.0, 1.0, 1.0, 1.0]})


def constrained_model():
    errors = modifier("shapesys", "shape", [4, 3]), modifier("staterror", "stat", [2, 0.5])
    return Workspace(
        counting_spec([25, 14], [5, 6], [20, 9], normsys("n", 0.9, 1.2), *errors)
    ).model()


def binned_workspace():
    channels = {
        "all": ([1, 1, 1], sample("top", [1, 2, 3], normfactor())),
        "high": ([1], sample("top", [4], normfactor())),
    }
    bins = {"all": ChannelBinning({"x": [0, 1, 2, 3]}), "high": ChannelBinning({}, "y > 5")}
    poi = PhysicalParameter("mu", "rate", 0.0, 2.0)
    return Workspace(workspace_spec(channels), Binning(bins, poi, {"command": "a test"}))


def test_toys_have_the_means_and_variances_of_their_terms():
    model, toys = constrained_model(), 40_000
    truth = model.parameters.values({"n": 1.0, "shape[0]": 1.2, "stat[1]": 0.9})
    data = model.generate(truth, toys, np.random.default_rng(1))
    mean = [5 + 20 * 1.2 * 1.2, 6 + 9 * 1.2 * 0.9, 1.0, 25 * 1.2, 9, 1.0, 0.9]
    variance = np.array([*mean[:2], 1.0, *mean[3:5], 0.1**2, (0.5 / 9) ** 2])
    np.testing.assert_allclose(model.asimov(truth)[0], mean)
    assert (np.abs(data.mean(axis=0) - mean) < 4 * np.sqrt(variance / toys)).all()
    np.testing.assert_allclose(data.var(axis=0), variance, rtol=4 * np.sqrt(2.2 / toys))


def test_the_saturated_model_is_pyhfs_likelihood_of_an_asimov_dataset():
    model = constrained_model()
    reference = pyhf.Workspace(model.workspace.spec).model()
    for changes in ({}, {"n": -0.7, "shape[1]": 0.5, "mu": 4.0}):
        truth = model.parameters.values(changes)
        data = model.asimov(truth)
        assert model.saturated(data) == pytest.approx(
            -2 * reference.logpdf(truth, data[0]), abs=1e-9
        )


def test_prefit_values():
    model = constrained_model()
    assert model.one_sigma("shape[0]") == pytest.approx((0.8, 1.2))
    assert model.one_sigma("stat[0]") == pytest.approx((0.9, 1.1))
    with pytest.raises(InputError, match="mu has no constraint"):
        model.one_sigma("mu")


def test_impossible_data_are_refused():
    model = Workspace(counting_spec([3], [1], [2], histosys("h", [0], [4]))).model()
    with pytest.raises(InputError, match="bin 0 of channel 'region' expects -1 events"):
        model.generate(model.parameters.values({"h": -2}), 1, np.random.default_rng(0))
    for data, message in (
        ([[3]], "shape"),
        ([[-1, 0]], "negative count"),
        ([[np.nan, 0]], "finite"),
    ):
        with pytest.raises(InputError, match=message):
            model.saturated(np.array(data))


def test_events_fall_into_a_grid_in_c_order():
    edges = {"x": [0, 1, 2, 3], "y": [0, 5, 10]}
    assert ChannelBinning(edges).bin_of(EVENTS).tolist() == [0, 1, 3, 4, -1, -1]
    assert ChannelBinning(edges, overflow=True).bin_of(EVENTS).tolist() == [0, 1, 3, 4, 4, 0]
    merged = ChannelBinning(edges, "x < 2", [0, -1, 1, 1, 1, 1])
    assert (merged.bins, merged.bin_of(EVENTS).tolist()) == (2, [0, -1, 1, -1, -1, -1])
    with pytest.raises(InputError, match="rising"):
        ChannelBinning({"x": [0, 1, 1]})


def test_datasets_are_gathered_from_events_in_overlapping_channels():
    model = binned_workspace().model()
    np.testing.assert_array_equal(model.observed(EVENTS), [[2, 1, 1, 2]])
    encoded = model.encode(EVENTS)
    draws = Draws(np.array([1, 1, 5, 3]), np.array([0, 3, 3, 4]), np.array([1, 2, 5, 0.5]))
    gathered = model.gather(encoded, draws, np.empty((3, 0)))
    np.testing.assert_array_equal(gathered, [[3, 0, 0, 3], [0, 0, 0, 0], [0, 0, 0.5, 0]])
    np.testing.assert_allclose(model.log_rates(encoded, [2.0]), np.log([1, 4, 8, 3, 1, 1]))
    with pytest.raises(InputError, match=r"no \.bins\.json"):
        constrained_model().encode(EVENTS)


def test_the_binning_is_saved_beside_the_workspace(tmp_path):
    path, beside, workspace = tmp_path / "m.json", tmp_path / "m.bins.json", binned_workspace()
    workspace.save(path)
    loaded = Workspace.load(path)
    assert loaded.binning.to_dict() == workspace.binning.to_dict()
    assert loaded.model().start == {"rate": 2.0}

    content = json.loads(beside.read_text())
    content["channels"]["all"]["axes"][0]["edges"].pop()
    beside.write_text(json.dumps(content))
    with pytest.raises(InputError, match="gives channel 'all' 2 bins, but the workspace has 3"):
        Workspace.load(path)
    with pytest.raises(InputError, match="no parameter 'Mu'"):
        Workspace(workspace.spec, Binning(poi=PhysicalParameter("Mu", "rate", 0.0, 2.0)))
    Workspace(workspace.spec).save(path)
    assert not beside.exists()

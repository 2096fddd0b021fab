"""Channels that hold the same events: declaring them, storing them, and writing them for pyhf."""

import json
from dataclasses import replace

import numpy as np
import pyhf
import pytest
from iminuit import Minuit
from same_event_models import BINS, EVENTS, correlated, draw, filled, independent, repeated

import topstat
from topstat import InputError, SameEvents
from topstat.formats.pyhf.same_events import SHIFT
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.histograms.same_events import with_same_events
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.poi_shift import with_poi_shift
from topstat.model.binned.specification import Channel, PerBin, Specification, Template


def measured(model):
    own = topstat.fit(model)[model.parameters.poi]
    return own.value, own.error


def with_data(difference):
    rng = np.random.default_rng(5)
    model = correlated(difference=difference, simulation=draw(rng, 3 * EVENTS))
    events = draw(rng, EVENTS, 0.05, difference=difference)
    counts = np.concatenate([filled(events, name) for name in "xy"])
    return HistogramModel(model.specification.with_observations(counts))


def stock_fit(workspace):
    stock = pyhf.Workspace(workspace.spec)
    model = stock.model()
    config, data = model.config, stock.data(model)
    start, bounds = np.array(config.suggested_init()), np.array(config.suggested_bounds())
    minuit = Minuit(lambda x: -2 * model.logpdf(x, data)[0], start)
    minuit.limits, minuit.errors = bounds, np.minimum(np.ptp(bounds, axis=1) / 100, 0.01)
    minuit.migrad().hesse()
    value, error = minuit.values[config.poi_index], minuit.errors[config.poi_index]
    physical = workspace.binning.poi
    return (
        (physical.reference + physical.unit * value, physical.unit * error)
        if physical
        else (value, error)
    )


@pytest.mark.parametrize("make", [lambda: with_data(False), lambda: repeated(2)])
def test_stock_pyhf_gives_the_value_and_the_error(make):
    model = make()
    (value, error), (stock_value, stock_error) = measured(model), stock_fit(model.to_workspace())
    assert stock_value == pytest.approx(value, abs=0.1 * error)
    assert stock_error == pytest.approx(error, rel=0.05)


def test_stock_pyhf_is_conservative_where_the_error_shrinks():
    model = with_data(True)
    workspace = model.to_workspace()
    (value, error), (stock_value, stock_error) = measured(model), stock_fit(workspace)
    assert SHIFT not in json.dumps(workspace.spec)
    assert stock_value == pytest.approx(value, abs=0.1 * error)
    assert stock_error > 1.5 * error
    assert measured(workspace.model())[1] == pytest.approx(error, rel=0.03)


def test_files_keep_the_correlation(tmp_path):
    model = with_data(False)
    value, error = measured(model)
    model.save(tmp_path / "model.json")
    assert measured(topstat.load(tmp_path / "model.json")) == pytest.approx((value, error))
    model.to_workspace().save(tmp_path / "workspace.json")
    read = topstat.load(tmp_path / "workspace.json")
    assert SHIFT not in read.parameters.names
    for each in (read, read.to_workspace().model()):
        assert measured(each) == pytest.approx((value, error), abs=0.02 * error)
    # Without its bins file, the nuisance parameter stands in for the record.
    (tmp_path / "workspace.bins.json").unlink()
    assert SHIFT in topstat.load(tmp_path / "workspace.json").parameters.names


def test_dropping_channels_and_scaling(tmp_path):
    model, error = repeated(3), measured(repeated(1))[1]
    model.save(tmp_path / "model.json")
    content = json.loads((tmp_path / "model.json").read_text())
    for dropped in (["a"], ["a", "c"]):
        workspace = model.to_workspace().without_channels(dropped)
        for each in (HistogramModel.from_dict(content, dropped), workspace.model()):
            assert each.shares_events == (len(dropped) == 1)
            assert measured(each)[1] == pytest.approx(error, rel=2e-3)
        assert stock_fit(workspace)[1] == pytest.approx(error, rel=0.05)
    once, thrice = (HistogramModel(repeated(n).specification.scaled(4.0)) for n in (1, 3))
    errors = [topstat.fit(each, each.asimov({}))["mu"].error for each in (once, thrice)]
    assert errors[1] == pytest.approx(errors[0], rel=2e-3)


def test_a_shift_of_the_poi_adds_to_the_true_error():
    model = repeated(2)
    error = measured(model)[1]
    shifted = HistogramModel(with_poi_shift(model.specification, "theory", error))
    for each in (shifted, shifted.to_workspace().model()):
        assert measured(each)[1] == pytest.approx(2**0.5 * error, rel=0.02)


def test_a_damaged_record_is_refused(tmp_path):
    repeated(2).save(tmp_path / "model.json")
    for key, value, message in (("bins", [0], "damaged"), ("size", 12, "had 12 when")):
        content = json.loads((tmp_path / "model.json").read_text())
        content["same_events"][0]["channels"][0][key] = value
        with pytest.raises(InputError, match=message):
            HistogramModel.from_dict(content)


def test_events_in_only_some_channels_and_negative_weights():
    """Counts of all events and of the upper half: μ = (N + n)/1500 has a variance by hand."""
    x = np.linspace(-1, 1, 3000)
    events = {"x": x, "weight": np.where(np.arange(3000) % 3, 1.0, -1.0)}
    bins = {"all": ChannelBinning({"x": [-2, 2]}), "half": ChannelBinning({"x": [-2, 2]}, "x > 0")}
    channels = [
        Channel(name, [Template("signal", np.array([n]), ["mu"])], np.array([n]))
        for name, n in (("all", 1000.0), ("half", 500.0))
    ]
    source = with_same_events(
        Specification(channels, pois=("mu",)), SameEvents(bins, {"signal": events})
    )
    assert measured(HistogramModel(source))[1] == pytest.approx(
        (500 + 4 * 500) ** 0.5 / 1500, rel=1e-3
    )
    uncut = dict.fromkeys(bins, bins["all"])
    with pytest.raises(InputError, match="with its cut"):
        with_same_events(Specification(channels), SameEvents(uncut, {"signal": {"x": x}}))


SOME = draw(np.random.default_rng(6), 2000)
BOTH = SameEvents(["x", "y"], {"signal": SOME})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SameEvents(["x"], {"signal": SOME}), "two or more"),
        (lambda: SameEvents(["x", "z"], {"signal": SOME}), "'z'"),
        (lambda: SameEvents(["x", "y"], {"signl": SOME}), "'signl'"),
        (lambda: SameEvents(["x", "y"], {}), "give its events too"),
        (lambda: SameEvents(["x", "y"], {"signal": draw(np.random.default_rng(0), 3)}), "empty"),
        (lambda: SameEvents({**BINS, "y": {"y": [0, 1]}}, {"signal": SOME}), "the 11 bins"),
        (lambda: [BOTH, BOTH], "twice"),
        (lambda: ["x", "y"], "topstat.SameEvents"),
    ],
)
def test_bad_declarations(make, message):
    with pytest.raises(InputError, match=message):
        with_same_events(independent(), make())


def test_samples_whose_correlation_is_not_known_are_refused():
    source = with_same_events(independent(), BOTH)
    later = Template("signal_like", np.ones(11))
    patched = [replace(c, templates=[*c.templates, later]) for c in source.channels]
    with pytest.raises(InputError, match="those of sample 'signal_like' are not known"):
        HistogramModel(replace(source, channels=patched))
    first, second = source.channels
    poisson = replace(first.templates[0], per_bin={"mc": PerBin("shapesys", np.ones(11))})
    with pytest.raises(InputError, match="shapesys"):
        HistogramModel(replace(source, channels=[replace(first, templates=[poisson]), second]))

"""Conversions that are exact go there and back, and the others stay within what they state."""

import json

import formula_model
import numpy as np
import pyhf
import pytest
import uproot
from random_cards import random_card
from workspace_examples import random_spec

import topstat
from topstat.conversion.comparison import Comparison, Reference
from topstat.formats.datacard.layout import Style
from topstat.formats.datacard.parsing import parse
from topstat.formats.datacard.writing import write
from topstat.model.evaluator import Evaluator


def assert_same_likelihood(first, second):
    """By the parameters' names alone, so that it does not rest on the converter's own check."""
    own, rng, rises = first.parameters, np.random.default_rng(0), []
    floating = {name for name, fixed in zip(own.names, own.fixed, strict=True) if not fixed}
    theirs = second.parameters
    assert floating == {n for n, fixed in zip(theirs.names, theirs.fixed, strict=True) if not fixed}
    for _ in range(6):
        point = (own.start + own.scale * rng.normal(0, 0.7, len(own))).clip(own.lower, own.upper)
        values = {name: point[own.index(name)] for name in floating}
        counts = [each.expected(values)[: each.bins] for each in (first, second)]
        assert counts[1] == pytest.approx(counts[0], rel=1e-9, abs=1e-7)
        pair = [
            Evaluator(m, m.observed()).value(m.parameters.values(values)) for m in (first, second)
        ]
        assert np.isfinite(pair[0]) == np.isfinite(pair[1])
        rises += [pair[1] - pair[0]] if np.isfinite(pair[0]) else []
    assert len(rises) > 2
    assert np.ptp(rises) < 1e-5


def assert_combine_accepts(path):
    card = parse(path.read_text())
    assert card.signals
    for channel in card.channels:
        assert any(c.channel == channel and c.process not in card.signals for c in card.rates)
    for name in (*card.channels, *card.processes, *card.names):
        assert name.isidentifier()
        assert name.isascii()
    for file in {each.file for each in card.shapes.values()} - {"FAKE"}:
        with uproot.open(path.parent / file) as histograms:
            for name, kind in histograms.classnames().items():
                if not kind.startswith("TDirectory"):
                    assert kind == "TH1D"
                    assert histograms[name].values().min() >= 0


@pytest.mark.parametrize("seed", range(12))
def test_a_card_goes_through_topstats_format_and_back(tmp_path, seed):
    first = topstat.load(random_card(tmp_path, seed))
    assert topstat.convert(first, "topstat", tmp_path / "own.json").exact
    done = topstat.convert(tmp_path / "own.json", "datacard", tmp_path / "back.txt")
    assert done.exact
    assert not done.renamed
    second = topstat.load(tmp_path / "back.txt")
    assert_same_likelihood(first, second)
    assert set(second.specification.groups["rates"]) == set(first.specification.groups["rates"])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("through", ["pyhf", "hs3", "topstat"])
def test_a_workspace_goes_there_and_back(tmp_path, seed, through):
    first = topstat.Workspace(random_spec(seed)).model()
    assert topstat.convert(first, through, tmp_path / "there.json").exact
    assert topstat.convert(tmp_path / "there.json", "pyhf", tmp_path / "back.json").exact
    assert_same_likelihood(first, topstat.load(tmp_path / "back.json"))


@pytest.mark.parametrize("seed", range(4))
def test_a_card_with_a_bin_for_each_bin_holds_a_workspace_exactly(tmp_path, seed):
    model, path = topstat.Workspace(random_spec(seed)).model(), tmp_path / "card.txt"
    changes = write(model.as_set(), path, Style.BIN_BY_BIN)
    assert Comparison(Reference(model), topstat.load(path), changes).has_same_likelihood()
    assert_combine_accepts(path)


@pytest.mark.parametrize(("seed", "to"), [(0, "pyhf"), (1, "hs3"), (2, "pyhf"), (3, "hs3")])
def test_the_stated_change_covers_that_of_the_observed_fit(tmp_path, seed, to):
    model = topstat.load(random_card(tmp_path, seed))
    done = topstat.convert(model, to, tmp_path / "new.json", accept=True)
    assert not done.exact
    assert done.approximated
    before, after = (topstat.fit(each) for each in (model, topstat.load(tmp_path / "new.json")))
    sigma = max(np.abs(np.subtract(before.interval, before["r"].value)))
    assert abs(after["r"].value - before["r"].value) <= done.shifts["r"].value * sigma + 1e-9
    assert done.largest_change < 0.5


def test_stock_pyhf_fits_a_converted_card(tmp_path):
    (tmp_path / "card.txt").write_text(
        "bin a b\nobservation 130 520\nbin a a b b\nprocess s w s w\nprocess 0 1 0 1\n"
        "rate 50 70 5 500\nlumi lnN 1.03 - 1.03 -\nside gmN 35 - 2 - -\nw lnN - 1.1 - 0.9/1.15\n"
        "k rateParam * s 1\nk param 1 0.05\n"
    )
    topstat.convert(tmp_path / "card.txt", "pyhf", tmp_path / "new.json")
    workspace = pyhf.Workspace(json.loads((tmp_path / "new.json").read_text()))
    model, ours = workspace.model(), topstat.fit(topstat.load(tmp_path / "card.txt"))["r"]
    theirs = pyhf.infer.mle.fit(workspace.data(model), model)[model.config.poi_index]
    assert theirs == pytest.approx(ours.value, abs=0.02 * ours.error)


@pytest.mark.parametrize("to", ["datacard", "hs3"])
@pytest.mark.parametrize("stretched", [False, True])
def test_a_mass_is_the_same_in_another_format(tmp_path, to, stretched):
    model = formula_model.build(formula_model.counts(1), poi="mass")
    model = model.with_parameters(model.parameters.with_fixed({"scale": 1.0}))
    model = model.to_workspace().model() if stretched else model
    path = tmp_path / ("card.txt" if to == "datacard" else "new.json")
    done = topstat.convert(model, to, path)
    before, after = topstat.fit(model), topstat.fit(topstat.load(path, poi="mass"))
    allowed = 0.02 * before["mass"].error
    assert after["mass"].value == pytest.approx(before["mass"].value, abs=allowed)
    assert after.interval == pytest.approx(before.interval, abs=allowed)
    if to == "datacard":
        assert_combine_accepts(path)
        assert "--redefineSignalPOIs mass" in done.commands[0]
        assert "--freezeParameters r" in done.commands[0]
        assert all(command in path.read_text() for command in done.commands)


@pytest.mark.parametrize("to", ["datacard", "hs3", "pyhf"])
def test_each_of_two_pois_is_measured(tmp_path, to):
    done = topstat.convert(formula_model.build(), to, tmp_path / "new", accept=True)
    assert done.exact or (set(done.shifts) == {"mass", "scale"} and done.largest_change < 0.2)


@pytest.mark.parametrize(
    ("card", "mass"), [("counting/test-edit.txt", None), ("longexercise/datacard_part3.txt", 200)]
)
def test_public_cards(public_data, tmp_path, card, mass):
    model = topstat.load(public_data / "datacards" / card, mass=mass)
    assert topstat.convert(model, "datacard", tmp_path / "card.txt").exact
    assert_same_likelihood(model, topstat.load(tmp_path / "card.txt"))
    for to in ("pyhf", "hs3"):
        assert topstat.convert(model, to, tmp_path / f"{to}.json").largest_change < 0.05

"""`topstat convert`: its refusals, its files and its names."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyhf
import pytest
from workspace_examples import counting_spec, normfactor, normsys, sample, workspace_spec

import topstat
from topstat.formats.datacard.parsing import parse
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.model.binned.specification import Declaration, PerBin

HEAD = "bin a b\nobservation 137 480\nbin a a b\nprocess s w w\nprocess 0 1 1\nrate 50 100 500\n"
# Two tools interpolate a one-sided rate differently, and here it decides the result.
LOPSIDED = HEAD + "w lnN - 1.5/1.6 1.02\n"


def test_a_large_change_is_refused_until_it_is_accepted(topstat_command):
    Path("card.txt").write_text(LOPSIDED)
    Path("old.json").write_text("kept")
    for out in ("old.json", "folder/new.json"):
        refused = topstat_command(
            "convert", "card.txt", "--to", "pyhf", "--out", out, "--overwrite"
        )
        assert refused.status == 2
        assert "--accept" in refused.err
        assert "normsys" in refused.err
        assert "σ" in refused.err
    assert {path.name for path in Path().iterdir()} == {"card.txt", "old.json"}
    assert Path("old.json").read_text() == "kept"
    arguments = "convert", "card.txt", "--to", "pyhf", "--out", "new.json", "--accept", "--json"
    content = json.loads(topstat_command(*arguments).out)
    assert not content["exact"]
    assert content["largest_change"] > 0.05
    assert set(content["shifts"]["r"]) == {"value", "error"}
    assert topstat.load("new.json").parameters.poi == "r"


def test_no_file_is_lost(topstat_command):
    Path("in.json").write_text(json.dumps(counting_spec([60, 70], [9, 5], [50, 60])))
    command = "convert", "in.json", "--to", "datacard", "--out"
    assert (
        "is the input"
        in topstat_command(*command[:3], "hs3", "--out", "in.json", "--overwrite").err
    )
    assert "plain text" in topstat_command(*command, "card.json").err
    Path("card.shapes.root").write_text("kept")
    assert "--overwrite" in topstat_command(*command, "card.txt").err
    assert Path("card.shapes.root").read_text() == "kept"
    done = topstat_command(*command, "card.txt", "--overwrite")
    assert "exact" in done.out
    assert "combine card.txt" in done.out
    again = "convert", "card.txt", "--to", "datacard", "--out", "card.dat", "--overwrite"
    assert "is the input" in topstat_command(*again).err


def test_the_models_options_are_written(topstat_command):
    Path("card.txt").write_text(HEAD + "w lnN - 1.1 1.1\nk lnN 0.9/1.2 - -\n")
    options = "--fix", "k=0.3", "--bounds", "r=-2,3", "--drop-channel", "b"
    done = topstat_command("convert", "card.txt", "--to", "datacard", "--out", "new.txt", *options)
    assert "exact" in done.out
    assert "r=-2,3" in done.out
    assert not Path("new.shapes.root").exists()
    fits = [
        topstat_command("fit", "--json", *each) for each in (["new.txt"], ["card.txt", *options])
    ]
    new, old = (json.loads(each.out)["interval"] for each in fits)
    assert new == pytest.approx(old, abs=1e-3)


def test_names_cannot_add_lines_or_collide(tmp_path):
    bad = "x\nevil lnN 9 9 9 9\r#\u2028"
    rates = [normsys(name, 1 / 1.02, 1.02) for name in (bad, "r", "a b", "a_b", "a-b", "1st")]
    channels = {
        f"1 {bad}": (
            [60, 70],
            sample("data_obs", [9, 5], normfactor()),
            sample(bad, [50, 60], *rates),
        ),
        "$MASS": ([30], sample("data_obs", [28])),
        "all signal": ([30], sample(bad, [28], normfactor())),
    }
    model = topstat.Workspace(workspace_spec(channels)).model()
    done = topstat.convert(model, "datacard", tmp_path / "my card.txt")
    text = (tmp_path / "my card.txt").read_text()
    assert done.exact
    assert text.isascii()
    assert len(parse(text).nuisances) == 6
    assert done.renamed["parameter mu"] == "r" != done.renamed["parameter r"]
    assert "parameter a_b" not in done.renamed
    assert "channel $MASS" in done.renamed


def test_an_unbinned_model_is_sent_to_its_workspace(tmp_path):
    class Unbinned(topstat.Mixture):
        def __init__(self):
            pass

    with pytest.raises(topstat.InputError, match=r"workspace\.json"):
        topstat.convert(Unbinned(), "datacard", tmp_path / "card.txt")


def test_what_has_no_likeness_is_refused_by_name(tmp_path):
    card = HEAD.replace("100 500", "0 0").replace("137 480", "52 1") + "side gmN 0 - 2 3\n"
    (tmp_path / "card.txt").write_text(card)
    with pytest.raises(topstat.InputError, match="side rests on a count of zero"):
        topstat.convert(tmp_path / "card.txt", "pyhf", tmp_path / "new.json", accept=True)


@pytest.mark.parametrize(
    ("of_sample", "declared", "words"),
    [
        ({"shaping": "floored"}, {}, "floored"),
        ({"shapes": {"s": np.ones((2, 2))}, "widths": {"s": 0.5}}, {}, "scaled shape"),
        ({"per_bin": {"e": PerBin("added", np.ones(2))}}, {}, "added"),
        ({"per_bin": {"e": PerBin("pooled", np.ones(2))}}, {}, "pooled"),
        ({"per_bin": {"e": PerBin("staterror", np.ones(2))}}, {"e": {"tau": [9, 9]}}, "Poisson"),
        ({"factors": ["k"]}, {"k": {"tau": 9.0}}, "Poisson"),
        ({"factors": ["k"]}, {"k": {"bounds": (0, 3), "soft": True}}, "give way"),
    ],
)
def test_to_workspace_never_writes_another_model(tmp_path, of_sample, declared, words):
    source = topstat.Workspace(counting_spec([60, 70], [9, 5], [50, 60])).specification()
    (channel,) = source.channels
    templates = [channel.templates[0], replace(channel.templates[1], **of_sample)]
    parameters = {name: Declaration(**own) for name, own in declared.items()}
    model = HistogramModel(
        replace(source, channels=[replace(channel, templates=templates)], parameters=parameters)
    )
    with pytest.raises(topstat.InputError, match=f"{words}.*topstat convert"):
        model.to_workspace()
    for to in ("pyhf", "hs3", "datacard"):
        assert topstat.convert(model, to, tmp_path / to, accept=True).largest_change < 0.2


@pytest.mark.parametrize("optimizer", ["scipy", "minuit"])
@pytest.mark.parametrize(
    ("observed", "lines", "strength"),
    [
        ((3100, 500), "", 60),
        ((2550, 12_500), "k rateParam * w 1", 1),
        ((160, 600), "k rateParam * w 1.2 [1.2,1.2]", 0.8),
    ],
)
def test_stock_pyhf_reaches_the_best_fit(topstat_command, optimizer, observed, lines, strength):
    Path("card.txt").write_text(HEAD.replace("137 480", "{} {}".format(*observed)) + lines)
    assert topstat.convert("card.txt", "pyhf", "out.json").exact
    workspace = pyhf.Workspace(json.loads(Path("out.json").read_text()))
    model = workspace.model()
    pyhf.set_backend("numpy", optimizer)
    try:
        best = pyhf.infer.mle.fit(workspace.data(model), model)
    finally:
        pyhf.set_backend("numpy", "scipy")
    assert best[model.config.poi_index] == pytest.approx(strength, abs=0.05)


def test_combine_is_given_a_range_that_holds_the_fit(topstat_command):
    Path("card.txt").write_text(HEAD.replace("137", "3100"))
    assert topstat.convert("card.txt", "datacard", "out.txt").commands[0].endswith("r=0,100")


def test_a_bin_that_its_bounds_hold_is_fixed_in_pyhf(topstat_command):
    errors = {"name": "stat", "type": "staterror", "data": [5.0, 6.0]}
    spec = counting_spec([60, 70], [9, 5], [50, 60])
    spec["channels"][0]["samples"][1]["modifiers"] = [errors]
    held = {"name": "stat", "bounds": [[0.1, 2], [1, 1]]}
    spec["measurements"][0]["config"]["parameters"] = [held]
    Path("in.json").write_text(json.dumps(spec))
    assert topstat.convert("in.json", "pyhf", "out.json").exact
    config = pyhf.Workspace(json.loads(Path("out.json").read_text())).model().config
    assert config.suggested_fixed()[config.par_slice("stat")] == [False, True]
    assert all(low < high for low, high in config.suggested_bounds())

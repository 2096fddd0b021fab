"""A run's model and the source of its toys: each has its own keys, and no other changes it."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from small_studies import contents, study_of, trained, written

import topstat
from topstat.ensembles.pool import Pool

TEXT = """
parameter = { name = "mw", reference = 80 }
samples.peak = { role = "signal", files = "peak.parquet", weight = "0.05" }
samples.flat = { role = "background", files = "flat.parquet", weight = "0.02" }
observables.x = { range = [50, 110] }
methods.template = { edges = { x = 6 } }
"""
TYPED = "subsamples.all = { events = 300, background_fraction = [0.25, 0.05] }\n"
UNRELATED = [
    "ensemble.luminosities = [4]",
    "ensemble.bootstrap = 5",
    'ensemble.counts = "binomial"',
    'ensemble.counts = "fixed"',
    "ensemble.seed = 3",
    'systematics.scale.up = { replace = { x = "1.01 * x" } }',
]


@pytest.fixture
def folder(tmp_path):
    rng, masses = np.random.default_rng(1), np.repeat([76.0, 78, 80, 82, 84], 8000)
    tables = {
        "peak": {"mw": masses, "x": rng.normal(masses, 8)},
        "flat": {"x": rng.uniform(50, 110, 8000)},
    }
    for name, columns in tables.items():
        columns["number"] = rng.permutation(len(columns["x"]))
        pyarrow.parquet.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    return tmp_path


def ready(folder, text):
    pipeline, _ = study_of(written(folder, text))
    return pipeline.plan, pipeline.ready("template")


@pytest.mark.parametrize("yields", ["", TYPED])
@pytest.mark.parametrize("draw", ["", 'ensemble.draw = "events"\n'])
def test_no_unrelated_key_changes_the_model_or_the_toys(folder, yields, draw):
    plan, (built, *_) = ready(folder, text := TEXT + yields + draw)
    for key in UNRELATED:
        other_plan, (other, toys, _) = ready(folder, text + key)
        assert other_plan == plan, key
        assert other.files["workspace.json"].spec == built.files["workspace.json"].spec, key
        assert all(isinstance(each, Pool) == bool(draw) for each in toys.sources), key


@pytest.mark.parametrize("yields", ["", TYPED])
def test_the_source_of_toys_leaves_the_parameters_and_the_yields(folder, yields):
    in_bins, from_events = (
        ready(folder, f'{TEXT}{yields}ensemble.draw = "{draw}"')[1].built
        for draw in ("bins", "events")
    )
    assert in_bins.model.parameters.names == from_events.model.parameters.names
    one, other = (contents(each)["all"] for each in (in_bins, from_events))
    assert one.keys() == other.keys()
    # The morphing smooths the reference's 8,000 events over all five samples.
    assert one["data"].sum() == pytest.approx(300 if yields else 400 + 160, rel=0.005)
    assert other["data"].sum() == pytest.approx(one["data"].sum(), rel=0.005)


@pytest.mark.parametrize(("counts", "variance"), [("poisson", 560), ("binomial", 0), ("fixed", 0)])
def test_toys_in_bins_take_every_kind_of_counts(folder, counts, variance):
    _, (built, toys, _) = ready(folder, f'{TEXT}ensemble.counts = "{counts}"')
    drawn = toys.sources[1].supply(built.model).draw(2000, np.random.default_rng(1))
    totals = drawn[:, : built.model.bins].sum(axis=1)
    assert totals.var() == pytest.approx(variance, rel=4 * (2 / 2000) ** 0.5)


def test_the_plan_is_printed(folder, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    shown = str(topstat.run(written(folder, TEXT + "ensemble.toys = 50"), workers=1))
    assert "histograms of all the simulation" in shown
    assert "the model, bin by bin" in shown


def test_keys_that_cannot_go_together_are_both_named(folder):
    text = TEXT.replace('weight = "0.02"', "scale = 2") + TYPED
    (problem,) = topstat.check(written(folder, text)).problems
    assert "subsamples.all.events" in problem
    assert "samples.flat.scale" in problem


def test_variations_are_filled_from_the_half_that_a_defined_identifier_gives(folder):
    """A weight of 1.1 on the same events changes no shape."""
    text = TEXT + 'define.event_id = "number"\nensemble.draw = "events"\n'
    text += 'systematics.up = { up.weight = "1.1", treatment = "profiled", samples = "flat" }'
    (channel,) = trained(written(folder, text)).files["workspace.json"].spec["channels"]
    (flat,) = (each for each in channel["samples"] if each["name"] == "flat")
    (modifier,) = (each for each in flat["modifiers"] if each["name"] == "up")
    assert (modifier["type"], modifier["data"]["hi"]) == ("normsys", pytest.approx(1.1))


@pytest.mark.parametrize(("yields", "counts"), [("", "poisson"), (TYPED, "binomial")])
def test_toys_of_events_vary_the_totals_that_a_template_fits(folder, yields, counts):
    _, (_, toys, _) = ready(folder, f'{TEXT}{yields}ensemble.draw = "events"')
    assert {each.counts for each in toys.sources} == {counts}


def test_the_plan_says_that_no_method_fits_in_situ(folder):
    text = 'systematics.scale = { up.replace.x = "1.01 * x", down.replace.x = "0.99 * x" }\n'
    pipeline, _ = study_of(written(folder, TEXT + text + 'in_situ.systematic = "scale"'))
    assert "scale is not fitted in situ" in str(pipeline.plan_table())

"""Choosing methods, and the templates' own uncertainty."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import topstat
from topstat.analysis.config.methods import chosen_methods
from topstat.analysis.config.schema import Analysis
from topstat.analysis.starter.demo import DEMO
from topstat.methods.registry import METHODS

SIZE, WIDTH = 2000, 5.0
TEXT = """
parameter = { name = "m", reference = 0 }
samples.signal = { role = "signal", files = "signal.parquet" }
subsamples.all.events = 50
observables.x.range = [-30, 30]
methods.gauss-gamma = {}
ensemble.toys = 200
"""


@pytest.fixture
def analysis(tmp_path):
    rng, values = np.random.default_rng(1), np.repeat([-4.0, -2.0, 0.0, 2.0, 4.0], SIZE)
    table = pa.table({"m": values, "x": rng.normal(values, WIDTH)})
    table = table.append_column("event_id", pa.array(10 + np.arange(len(values))))
    pyarrow.parquet.write_table(table, tmp_path / "signal.parquet")
    (tmp_path / "analysis.toml").write_text(TEXT)
    return tmp_path / "analysis.toml"


def test_the_demo_compares_three_methods_and_suits_all():
    demo = Analysis.from_file(DEMO)
    assert list(chosen_methods(demo, None)) == ["gauss-gamma", "neural-mrec", "surface"]
    assert list(chosen_methods(demo, ["all"])) == list(METHODS)


def test_all_means_the_methods_that_suit_the_file(analysis):
    chosen = chosen_methods(Analysis.from_file(analysis), ["all"])
    assert {"gauss-gamma", "surface", "multiclass"} <= set(chosen)
    assert not {"neural-mrec", "neural-ht", "discriminant"} & set(chosen)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("neural-ht", "methods.neural-ht: there is no observable 'ht'; name another"),
        ("discriminant", "methods.discriminant: its classifier needs a background sample"),
    ],
)
def test_a_named_method_that_does_not_suit_is_refused(analysis, topstat_command, method, message):
    outcome = topstat_command("run", analysis, "--methods", method)
    assert outcome.status == 2
    assert message in outcome.err


def test_the_bootstrap_row_is_the_error_of_the_training_mean(analysis):
    result = topstat.run(analysis, bootstrap=15)
    summary = json.loads((result.folder / "gauss-gamma" / "summary.json").read_text())
    row = summary["systematics"]["template_statistics"]
    known = WIDTH / np.sqrt(5 * SIZE / 2)
    assert abs(row["value"] - known) < 3 * known / np.sqrt(2 * 14)
    assert summary["systematic_total"]["value"] == pytest.approx(row["value"])

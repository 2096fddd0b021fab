"""x peaks at mass × scale, and w at 80 × scale. Methods treat the scale in different ways."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from regenerated_masses import in_stock_pyhf

import topstat
from topstat.formats.pyhf.workspace import Workspace

ANALYSIS = """
parameter = { name = "mass", reference = 175 }
samples.signal = { role = "signal", files = "signal.parquet" }
samples.noise = { role = "background", files = "noise.parquet" }
subsamples.all = { events = 200, background_fraction = [0.1, 0.02] }
observables = { x = { range = [60, 300] }, w = { range = [20, 140] } }
methods.neural-mrec = { observables = ["x"], networks = 1, nodes = 9 }
methods.surface = { networks = 1, bins = 18, nodes = 9 }
methods.multiclass = { nodes = 9 }
methods.full-event = { networks = 2, hidden = [16], epochs = 4, nodes = 9 }
ensemble = { toys = 2000, points = [165, 175, 185], luminosities = [10] }
data.pseudo = 175

[systematics.scale]
up.replace = { x = "1.03 * x", w = "1.03 * w" }
down.replace = { x = "0.97 * x", w = "0.97 * w" }
treatment = { default = "profiled", multiclass = "free", neural-mrec = "external" }

[systematics.wider]
up.files = "wider.parquet"
treatment = { surface = "profiled" }
"""
SHIFT = 0.03 * 175


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("treatments"), np.random.default_rng(1)

    def signal(masses, size, width):
        mass = np.repeat(masses, size)
        return {"mass": mass, "x": rng.normal(mass, 20), "w": rng.normal(80, width, len(mass))}

    tables = {
        "signal": signal([155.0, 165, 175, 185, 195], 16_000, 10),
        "wider": signal([175.0], 30_000, 13) | {"event_id": 10**7 + np.arange(30_000)},
        "noise": {"x": rng.normal(150, 40, 20_000), "w": rng.normal(75, 18, 20_000)},
    }
    for name, columns in tables.items():
        pyarrow.parquet.write_table(pa.table(columns), folder / f"{name}.parquet")
    return folder


def run(folder, text):
    (folder / "analysis.toml").write_text(text)
    return topstat.run(folder / "analysis.toml")


@pytest.fixture(scope="module")
def result(folder):
    return run(folder, ANALYSIS)


def test_each_method_has_its_own_parameters(result):
    models = {name: each.model.parameters for name, each in result.methods.items()}
    assert "scale" not in models["neural-mrec"].names
    assert not models["multiclass"].constrained[models["multiclass"].index("scale")]
    assert models["full-event"].constrained[models["full-event"].index("scale")]
    assert [name for name, each in models.items() if "wider" in each.names] == ["surface"]


@pytest.mark.parametrize("method", ["surface", "multiclass", "full-event"])
def test_the_w_peak_takes_the_scale_out_of_the_total(result, method):
    summary = json.loads((result.folder / method / "summary.json").read_text())
    # 180 signal events measure x to 0.85%, and w to 0.93%. The background costs about a tenth.
    statistical = 1.1 * 175 * np.hypot(20 / 175, 10 / 80) / np.sqrt(180)
    assert summary["total_error"]["value"] == pytest.approx(statistical, rel=0.2)
    assert abs(summary["systematics"]["scale"]["value"]) < 0.2 * SHIFT
    assert summary["closure"]["pull_width"]["value"] == pytest.approx(1, abs=0.08)
    more = summary["luminosities"]["10"]
    assert more["expected_error"]["value"] < 0.45 * statistical
    assert 0.9 * statistical / np.sqrt(10) < more["total_error"]["value"] < 0.65 * statistical


def test_the_scales_shift_grows_with_the_mass(result):
    terms = result.methods["surface"].model.subsamples[0].tilts
    growths = {term.parameter: term.growth for term in terms if term.power == 1}
    assert (growths["scale"], growths["wider"]) == (pytest.approx(0.03, abs=0.015), 0)


def test_an_external_shift_stays_however_many_the_events(result):
    summary = result.methods["neural-mrec"].ensemble.summary
    assert summary.total_error.value == pytest.approx(np.hypot(SHIFT, 1.7), rel=0.1)
    assert summary.luminosities["10"].total_error.value == pytest.approx(SHIFT, rel=0.1)


def test_the_report_leads_with_the_smallest_total_and_doubts_two_points(result):
    report = json.loads((result.folder / "report.json").read_text())
    totals = {name: m.ensemble.summary.total_error.value for name, m in result.methods.items()}
    assert min(totals, key=totals.get) in report["headlines"][0]["label"]
    (limits,) = (t for t in result.methods["surface"].tables if t.title == "What limits mass")
    assert "The data constrain wider strongly" in limits.warning
    assert limits.warning in limits.note


@pytest.mark.parametrize("method", ["multiclass", "full-event"])
def test_a_saved_ratio_gives_the_same_fit(result, method):
    saved = topstat.load(result.folder / method / "model.json")
    found = topstat.fit(saved, topstat.read(result.folder / "data.parquet"))
    assert found.values == pytest.approx(result.methods[method].measurement.fit.values, abs=0.01)


@pytest.mark.parametrize("method", ["multiclass", "full-event"])
def test_a_ratios_workspace_keeps_its_total_error(result, method):
    own = result.methods[method].measurement.fit["mass"]
    value, error = in_stock_pyhf(Workspace.load(result.folder / method / "workspace.json"))
    assert error == pytest.approx(own.error, rel=0.15)
    assert value == pytest.approx(own.value, abs=0.6 * own.error)


def test_the_influences_add_up_to_the_change_of_the_fit(result):
    model, rng = topstat.load(result.folder / "full-event" / "model.json"), np.random.default_rng(2)
    x, w = (
        np.append(rng.normal(*signal, 180), rng.normal(*noise, 20)).clip(*limits)
        for signal, noise, limits in (
            ((175, 20), (150, 40), (61, 299)),
            ((80, 10), (75, 18), (21, 139)),
        )
    )
    before, fits, sums = {"x": x, "w": w}, [], []
    for events in (before, before | {"x": x + 1}, before | {"w": w + 0.5}):
        fits.append(topstat.fit(model, events)["mass"].value)
        sums.append(model.with_summaries(events)["influence"].sum())
    # One dataset's curvature differs from the expected one.
    assert np.subtract(sums, sums[0])[1:] == pytest.approx(np.subtract(fits, fits[0])[1:], rel=0.25)


def test_the_combination_is_chosen_by_its_total(result):
    for each in result.comparison.combinations.values():
        assert min(each.best.weights.values()) >= 0
    combined = result.comparison.combinations["all combined"]
    totals = [each.ensemble.summary.total_error.value for each in result.methods.values()]
    assert abs(combined.best.weights["neural-mrec"]) < 0.3
    assert combined.total_error.value == pytest.approx(min(totals), rel=0.12)


def test_statistical_is_one_figure(result):
    folder, method = result.folder / "surface", result.methods["surface"]
    quoted = json.loads((folder / "result.json").read_text())["calibrated"]["statistical"]
    assert json.loads((folder / "uncertainties.json").read_text())["statistical"] == quoted
    parts = topstat.breakdown(method.model, method.dataset)
    # The run's is calibrated.
    assert parts.statistical.additive == pytest.approx(quoted, rel=0.1)
    assert parts.statistical.up < 0.8 * quoted


BINNED = """
parameter = { name = "mass", reference = 175 }
samples.signal = { role = "signal", files = "signal.parquet" }
samples.noise = { role = "background", files = "noise.parquet" }
subsamples.all = { events = 1000, background_fraction = [0.1, 0.02] }
observables = { x = { range = [60, 300] }, w = { range = [20, 140] } }
methods.template = { bins = 40 }
methods.discriminant = { observables = ["x"], variables = ["w"] }
ensemble = { toys = 1000, points = [165, 175, 185], draw = "events" }
data.pseudo = 175

[systematics.scale]
up.replace = { x = "1.02 * x", w = "1.02 * w" }
down.replace = { x = "0.98 * x", w = "0.98 * w" }
treatment = { template = "free", discriminant = "profiled" }

[systematics.lopsided]
up.replace = { x = "x + 3" }
down.replace = { x = "x - 1" }
"""


def test_binned_methods_fit_a_scale_and_keep_a_lopsided_shift(folder):
    result = run(folder, BINNED)
    template, discriminant = result.methods.values()
    parameters = template.model.parameters
    assert not parameters.constrained[parameters.index("scale")]
    summary, ideal = template.ensemble.summary, 175 * np.hypot(20 / 175, 10 / 80) / np.sqrt(900)
    # The background and the bins each cost about a tenth.
    assert summary.expected_error.value == pytest.approx(1.2 * ideal, rel=0.15)
    assert abs(summary.systematics["scale"].value) < 0.15 * 0.02 * 175
    assert template.measurement.systematic_sides == pytest.approx((3, 1), rel=0.15)
    assert re.search(r"\+[01]\.\d+ −[23]\.\d+ \(syst\.\)", str(template.measurement))
    (budget,) = (each for each in template.tables if each.title == "Uncertainties of mass")
    cells = {row[0]: row[-1] for row in budget.rows}
    assert re.fullmatch(r"\+[01]\.\d+ −[23]\.\d+", cells["lopsided"])
    assert re.fullmatch(r"\+[12]\.\d+ −[34]\.\d+", cells["total"])
    total, stored = summary.total_error, topstat.Ensemble.load(result.folder / "template").summary
    assert total.below**2 - total.above**2 == pytest.approx(3**2 - 1, rel=0.15)
    assert stored.total_error == total
    assert re.search(r"\(\+[12]\.\d+ −[34]\.\d+\)", str(result.closing_table().rows[0]))
    assert discriminant.ensemble.summary.systematics["scale"].profiled
    assert "scale" in topstat.load(result.folder / "discriminant" / "model.json").start


def test_a_free_scale_in_bins_is_followed_far_from_the_reference(folder):
    text = BINNED.replace("methods.discriminant", "# ").replace(', discriminant = "profiled"', "")
    text = text.replace("1.02", "1.03").replace("0.98", "0.97").replace("toys = 1000", "toys = 50")
    model = topstat.load(run(folder, text).folder / "template" / "model.json")
    z = np.random.default_rng(3).normal(size=(4, 200_000))

    def shift(mass):
        x = np.append(mass + 20 * z[0, :180_000], 150 + 40 * z[2, :20_000])
        w = np.append(80 + 10 * z[1, :180_000], 75 + 18 * z[3, :20_000])
        up, down = (
            topstat.fit(model, {"x": k * x, "w": k * w})["mass"].value for k in (1.03, 0.97)
        )
        return (up - down) / 2

    # A shift that stayed as it is at 175 would make this about 0.4.
    assert shift(185) - shift(165) == pytest.approx(0, abs=0.2)


def test_discriminant_cannot_tell_a_shift_from_the_mass_anywhere(folder):
    text = BINNED[: BINNED.index("[systematics")].replace("methods.template", "# ")
    text += """
[systematics.offset]
samples = "signal"
up.replace = { x = "x + 3" }
down.replace = { x = "x - 3" }
treatment = "profiled"
"""
    out = run(folder, text).folder / "discriminant"
    model, exported = topstat.load(out / "model.json"), topstat.load(out / "workspace.json")
    for mass in (165, 175, 185):
        found = topstat.fit(model, model.asimov({"mass": mass}))
        held = model.with_parameters(model.parameters.with_fixed({"offset": 0}))
        plain = topstat.fit(held, model.asimov({"mass": mass}))["mass"].error
        assert np.ptp(found.interval) / 2 == pytest.approx(np.hypot(3, plain), rel=0.1), mass
        value, error = in_stock_pyhf(exported.with_observations(model.asimov({"mass": mass})))
        # A workspace is within 0.15σ of its model, and keeps its errors to 4%.
        assert value == pytest.approx(mass, abs=0.15 * error)
        assert error == pytest.approx(found["mass"].error, rel=0.04)


def test_discriminants_shift_grows_with_the_mass(folder):
    text = BINNED[: BINNED.index("[systematics")].replace("methods.template", "# ")
    text += """
[systematics.stretch]
samples = "signal"
up.replace = { x = "x + 0.1 * (mass - 145)" }
down.replace = { x = "x - 0.1 * (mass - 145)" }
treatment = "profiled"
"""
    out = run(folder, text.replace("toys = 1000", "toys = 50")).folder / "discriminant"
    model, exported = topstat.load(out / "model.json"), topstat.load(out / "workspace.json")
    for mass in (165, 185):
        data, held = model.asimov({"mass": mass}), model.parameters.with_fixed({"stretch": 0})
        plain = topstat.fit(model.with_parameters(held), data)["mass"].error
        error = topstat.fit(model, data)["mass"].error
        # A shift that stayed as it is at 175 would be 3.
        assert error == pytest.approx(np.hypot(0.1 * (mass - 145), plain), rel=0.1)
        assert in_stock_pyhf(exported.with_observations(data))[1] == pytest.approx(error, rel=0.05)


def test_a_reference_on_a_bound_does_not_narrow_the_expected_error(folder):
    text = ANALYSIS[: ANALYSIS.index("methods.")].replace("reference = 175", "reference = 155")
    text += 'methods.neural-mrec = { observables = "x", networks = 1, nodes = 9 }\n'
    result = run(folder, text + "ensemble = { toys = 500, points = [155, 165, 175] }")
    summary = result.methods["neural-mrec"].ensemble.summary
    assert summary.points[0].width.value < 0.8 * summary.points[1].width.value
    assert summary.expected_error.value == pytest.approx(1.1 * 20 / np.sqrt(180), rel=0.15)


THREE_OBSERVABLES = """
parameter = { name = "mass", reference = 175 }
samples.signal = { role = "signal", files = "signal.parquet" }
subsamples.all = { events = 3000, background_fraction = [0, 0] }
define.other = "sin(1000 * x)"
observables = { x = { range = [60, 300] }, w = { range = [20, 140] }, other = { range = [-1, 1] } }
methods.multiclass = { nodes = 9 }
ensemble = { toys = 500, points = [165, 175, 185] }
data.pseudo = 175
systematics.scale.up.replace = { x = "1.02 * x", w = "1.02 * w" }
systematics.scale.treatment = "free"
"""


def test_a_ratio_measures_a_scale_in_inputs_that_its_summaries_lose(folder):
    measured = run(folder, THREE_OBSERVABLES).methods["multiclass"].measurement
    ideal = 175 * np.hypot(20 / 175, 10 / 80) / np.sqrt(3000)
    assert measured.error == pytest.approx(ideal, rel=0.2)
    assert not measured.poor_fit


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{ surface = "profiled" }', '{ surfac = "profiled" }', "did you mean 'surface'"),
        ('{ surface = "profiled" }', '"fitted"', "treatment"),
        ('{ surface = "profiled" }', '"free"\nsymmetrise = false', "needs bins"),
    ],
)
def test_bad_treatments_are_named(folder, old, new, message):
    with pytest.raises(topstat.InputError, match=message):
        run(folder, ANALYSIS.replace(old, new))


ONE_METHOD = ANALYSIS[: ANALYSIS.index("methods.")] + (
    "methods.surface = { networks = 1, bins = 18, nodes = 9 }\n"
    "ensemble = { toys = 300, points = [165, 175, 185] }\ndata.pseudo = 175\n"
)


def budget_of(folder, systematic, name):
    (folder / f"{name}.toml").write_text(f"{ONE_METHOD}[systematics.it]\n{systematic}")
    result = topstat.run(folder / f"{name}.toml", out=folder / name)
    found = json.loads((folder / name / "surface" / "uncertainties.json").read_text())
    return found, result.methods["surface"]


def test_a_lopsided_systematic_is_not_counted_as_statistical(folder):
    sides = 'up.replace.x = "x + 4"\ndown.replace.x = "x + 3"\ntreatment = "profiled"'
    found, method = budget_of(folder, sides, "lopsided")
    # Without the background, 180 events of width 20 would give 1.49.
    assert 1.4 < found["statistical"] < 2.0
    own = np.hypot(found["statistical"], found["groups"]["it"]["profiled"])
    assert own == pytest.approx(method.measurement.error, rel=0.01)
    assert own > 2.4


def test_a_free_systematic_alone_leaves_a_total(folder):
    sides = 'up.replace = { x = "1.03 * x", w = "1.03 * w" }\ntreatment = "free"'
    found, method = budget_of(folder, sides, "free")
    assert found["statistical"] == pytest.approx(method.measurement.error, rel=0.01)
    assert found["total"] >= found["statistical"]

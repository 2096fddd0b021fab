"""w peaks at 80 (1 + 0.005 θ), which measures θ, and x at mass + 0.5 θ + 0.25 θ²."""

import hist
import numpy as np
import pytest
from regenerated_masses import in_stock_pyhf
from scipy import stats

import topstat

EDGES = {"x": np.linspace(110, 240, 27), "w": np.linspace(40, 120, 21)}


def spectra(mass=172.5, side=0.0, bend=0.25):
    found, peaks = {}, {"x": (mass + 0.5 * side + bend * side**2, 12), "w": (80 + 0.4 * side, 8)}
    for name, peak in peaks.items():
        counts = 10_000 * np.diff(stats.norm(*peak).cdf(EDGES[name]))
        found[name] = hist.Hist.new.Variable(EDGES[name], name=name).Weight()
        found[name][...] = np.column_stack([counts, counts / 1e4])
    return found


def model(truth, *sides, **options):
    morph = topstat.Morph("m", 172.5, {m: spectra(m) for m in (162.5, 167.5, 172.5, 177.5, 182.5)})
    scale = topstat.Uncertainty("scale", *({"s": spectra(side=x)} for x in sides), **options)
    return topstat.build_model({"s": topstat.Sample(morph, "n")}, spectra(side=truth), [scale])


@pytest.mark.parametrize("truth", [-2, 0.5, 2])
def test_it_goes_on_as_a_parabola(truth):
    whole = model(truth, 1, -1)
    found, fitted = topstat.fit(whole)["m"], truth / (1 + 0.2**2)
    # The prior holds θ back, since w measures it to 0.2. A straight line would add 0.5 at ±2.
    expected = 172.5 + 0.5 * (truth - fitted) + 0.25 * (truth**2 - fitted**2)
    assert found.value == pytest.approx(expected, abs=0.25 * found.error)
    value, error = in_stock_pyhf(whole.to_workspace())
    assert value == pytest.approx(found.value, abs=0.15 * found.error)
    assert error == pytest.approx(found.error, rel=0.04)


@pytest.mark.parametrize("truth", [-2, 2])
def test_a_strong_bend_is_followed_to_twice_the_sides(truth):
    morph = topstat.Morph("m", 172.5, {m: spectra(m) for m in (162.5, 167.5, 172.5, 177.5, 182.5)})
    scale = topstat.Uncertainty("scale", *({"s": spectra(side=x, bend=0.75)} for x in (1, -1)))
    whole = topstat.build_model({"s": topstat.Sample(morph, "n")}, None, [scale])
    found = whole.yields(whole.parameters.values({"scale": truth}))["x"]["s"]
    counts = spectra(side=truth, bend=0.75)["x"].values()
    # A peak that moved without its fourth order would be too narrow.
    assert np.sum((found - counts) ** 2 / counts.clip(1)) < 1


def test_a_background_follows_the_same_parabola():
    morph = topstat.Morph("m", 172.5, {m: spectra(m) for m in (162.5, 167.5, 172.5, 177.5, 182.5)})
    sides = [{"s": spectra(side=x), "b": spectra(150, x)} for x in (1, -1)]
    samples = {"s": topstat.Sample(morph, "n"), "b": spectra(150)}
    whole = topstat.build_model(samples, None, [topstat.Uncertainty("scale", *sides)])
    found = whole.yields(whole.parameters.values({"scale": -2}))["x"]["b"]
    # At −2 the peak is back where it began. A straight line would leave it 0.5 lower.
    centres = (EDGES["x"][1:] + EDGES["x"][:-1]) / 2
    means = [np.average(centres, weights=each) for each in (found, spectra(150)["x"].values())]
    assert means[0] == pytest.approx(means[1], abs=0.05)


def test_a_lone_side_still_acts_on_its_own_side_only():
    whole = model(0, 1, symmetrise=False)
    beyond, nominal = (whole.asimov({"scale": x})[0, : whole.bins] for x in (-2, -1))
    assert "scale squared" not in whole.specification.formulas
    assert beyond == pytest.approx(nominal, rel=0.02, abs=0.1)

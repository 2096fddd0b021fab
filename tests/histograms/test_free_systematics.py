"""Systematics with no prior. x peaks at mass × scale, and in other events w peaks at 80 × scale."""

import hist
import numpy as np
import pytest
from regenerated_masses import in_stock_pyhf
from scipy import stats

import topstat
from topstat import Morph, Sample, Uncertainty

EVENTS = 4000
EDGES = {"x": np.linspace(110, 240, 53), "w": np.linspace(40, 120, 41)}


def spectra(mass=172.5, scale=1.0, rate=1.0):
    found = {}
    for name, (peak, width) in {"x": (mass, 12), "w": (80, 8)}.items():
        counts = rate * EVENTS * np.diff(stats.norm(scale * peak, scale * width).cdf(EDGES[name]))
        found[name] = hist.Hist.new.Variable(EDGES[name], name=name).Weight()
        found[name][...] = np.column_stack([counts, counts / 1e4])
    return found


def model(data, channels=("x", "w"), step=0.005):
    def some(histograms):
        return {name: histograms[name] for name in channels}

    morph = Morph("m", 172.5, {m: some(spectra(m)) for m in (162.5, 167.5, 172.5, 177.5, 182.5)})
    up, down = ({"s": some(spectra(scale=1 + k, rate=1 + 4 * k))} for k in (step, -step))
    scale = Uncertainty("scale", up, down, free=True)
    return topstat.build_model({"s": Sample(morph, "n")}, some(data), [scale])


@pytest.mark.parametrize(("mass", "sides"), [(172.5, 0), (174, 2), (170, -1.5)])
def test_nothing_pulls_it_and_it_costs_what_the_w_peak_allows(mass, sides):
    found = topstat.fit(model(spectra(mass, 1 + 0.005 * sides)))
    measured = 1 / np.sqrt(EVENTS * (80**2 / 8**2 + 4))
    assert found["scale"].error == pytest.approx(measured / 0.005, rel=0.04)
    assert found["m"].error == pytest.approx(np.hypot(12 / EVENTS**0.5, mass * measured), rel=0.04)
    assert found["scale"].value == pytest.approx(sides, abs=0.1 * found["scale"].error)
    assert found["m"].value == pytest.approx(mass, abs=0.1 * found["m"].error)


def test_its_workspace_gives_the_same_fit(tmp_path):
    whole = model(spectra(174, 1.01))
    found, workspace = topstat.fit(whole), whole.to_workspace()
    value, error = in_stock_pyhf(workspace)
    assert value == pytest.approx(found["m"].value, abs=0.1 * found["m"].error)
    assert error == pytest.approx(found["m"].error, rel=0.05)
    workspace.save(tmp_path / "workspace.json")
    whole.save(tmp_path / "model.json")
    for name in ("workspace", "model"):
        again = topstat.fit(topstat.load(tmp_path / f"{name}.json"))["scale"]
        assert again.value == pytest.approx(found["scale"].value, abs=0.05 * again.error)


def test_one_that_acts_as_the_mass_does_is_refused():
    with pytest.raises(topstat.InputError, match="scale is free, but the observables do not"):
        model(spectra(), ["x"], step=0.002)

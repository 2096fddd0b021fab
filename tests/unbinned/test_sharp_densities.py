"""Normalised densities that even points would miss are used, and the others are refused."""

import numpy as np
import pytest
from scipy import stats

import topstat
from topstat import Axis, InputError, Mixture

EVENTS = 1000


class Bell(topstat.Density):
    """Normal in each observable, with the same width and centre, times `area`."""

    def __init__(self, observables, width, area=1.0):
        self.names, self.width, self.area = "abcde"[:observables], width, area

    @property
    def axes(self):
        return (Axis("centre", 0.3 - self.width / 2, 0.3 + self.width / 2, 7, 0.3),)

    @property
    def ranges(self):
        return dict.fromkeys(self.names, (0.0, 1.0))

    def log_density(self, events):
        bell = stats.norm(self.axes[0].nodes, self.width)
        return sum(bell.logpdf(events[name][:, None]) for name in self.names) + np.log(self.area)


SHAPES = [(1, 2e-5), (2, 1e-3), (3, 0.01), (5, 0.03)]


@pytest.mark.parametrize(("observables", "width"), SHAPES)
def test_a_narrow_peak_is_sampled_and_exported(observables, width):
    model = Mixture(Bell(observables, width), events=EVENTS)
    error = width / np.sqrt(observables * EVENTS)
    expected = topstat.fit(model, model.asimov(model.parameters.start))["centre"]
    assert expected.value == pytest.approx(0.3, abs=0.1 * error)
    assert expected.error == pytest.approx(error, rel=0.01)

    rng = np.random.default_rng(1)
    data = {name: rng.normal(0.3, width, EVENTS) for name in model.observables}
    binned = topstat.fit(model.to_workspace(data).model())["centre"]
    # Even two bins along each observable keep 2/π of the information.
    assert 0.99 < binned.error / error < np.sqrt(np.pi / 2) * 1.05
    lost = np.sqrt(abs(binned.error**2 - error**2))
    assert binned.value == pytest.approx(np.mean(list(data.values())), abs=4 * lost + 0.1 * error)


@pytest.mark.parametrize("area", [0.95, 1.05])
@pytest.mark.parametrize(("observables", "width"), SHAPES)
def test_a_narrow_peak_of_another_area_is_refused(observables, width, area):
    with pytest.raises(InputError, match=f"'signal' integrates to {area}"):
        Mixture(Bell(observables, width, area), events=EVENTS).to_workspace()


class Quadratic(topstat.Density):
    """An EFT's shape, whose norm makes it a ratio of parabolas."""

    def __init__(self, nodes):
        self.nodes = nodes

    @property
    def axes(self):
        return (Axis("c", -3, 3, self.nodes, 0),)

    @property
    def ranges(self):
        return {"x": (0.0, 1.0)}

    @staticmethod
    def at(x, c):
        return (1 + c * (x - 0.3) + 1.2 * (c * x) ** 2) / (1 + 0.2 * c + 0.4 * c**2)

    def log_density(self, events):
        return np.log(self.at(events["x"][:, None], self.axes[0].nodes))


@pytest.mark.parametrize("truth", [-0.7, 0.3, 1.2])
@pytest.mark.parametrize("events", [100, 3000, 100_000])
def test_a_grid_is_refused_or_else_fine_enough_for_its_data(truth, events):
    x = np.linspace(0, 1, 100_001)
    below = np.cumsum(Quadratic.at(x, truth))
    data = {"x": np.interp((np.arange(events) + 0.5) / events, below / below[-1], x)}
    refused = []
    for nodes in (7, 8, 10, 13, 23):
        try:
            found = topstat.fit(Mixture(Quadratic(nodes)), data)["c"]
        except InputError as error:
            refused.append((nodes, str(error)))
        else:
            ratios = Quadratic.at(data["x"], truth) / Quadratic.at(data["x"], found.value)
            assert 2 * np.log(ratios).sum() < 0.5**2
    assert all(nodes < 23 and "nodes or more" in message for nodes, message in refused)
    assert refused or events == 100


@pytest.mark.parametrize("priors", [None, {"centre": 0.3}])
def test_a_workspace_has_the_mixtures_parameter_of_interest(priors):
    model = Mixture(
        Bell(1, 0.05), yields={"signal": (400, None)}, priors=priors, poi="signal_yield"
    )
    binned = model.to_workspace().model()
    assert binned.parameters.poi == "events_signal_normfactor"
    assert topstat.fit(binned)[binned.parameters.poi].error == pytest.approx(400**-0.5, rel=0.01)

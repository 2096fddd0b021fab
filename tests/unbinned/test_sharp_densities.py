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

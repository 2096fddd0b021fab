"""Calls that a newcomer makes: each gives the right answer or names the mistake."""

import numpy as np
import pyhf
import pytest
from analytic import HIGH, LOW, Falling, Peak, falling, peak
from workspace_examples import counting_spec, normsys

import topstat
from topstat import InputError, Mixture
from topstat.ensembles.user_sources import nuisance_shifts

SPEC = counting_spec([60, 45], [10, 5], [50, 40], normsys("rate", 0.9, 1.1))
DATA = {"x": np.append(peak(175).rvs(70, random_state=1), falling().rvs(30, random_state=2))}


class Doubled(Peak):
    def log_density(self, events):
        return super().log_density(events) + np.log(2)


class Transposed(Peak):
    def log_density(self, events):
        return super().log_density(events).T


class Listed(Peak):
    ranges = {"x": [LOW, HIGH]}


@pytest.mark.parametrize(
    ("density", "message"),
    [
        (Doubled(), "'signal' integrates to 2 "),
        (Transposed(), "Transposed.log_density gives an array of shape"),
        # Its nodes are 2.5 apart, so 111 of them would be one width apart.
        (Peak(width=1.0), r"too fast for 45 hypotheses of mass; give it 11[12] nodes"),
    ],
)
def test_an_unsound_density_is_refused(density, message):
    with pytest.raises(InputError, match=message):
        Mixture(density)


def test_ranges_may_be_lists():
    assert topstat.fit(Mixture(Listed()), DATA) == topstat.fit(Mixture(Peak()), DATA)


def test_a_combination_keeps_what_its_parts_fix_and_bound():
    low, high = (
        Mixture(Peak(), Falling(), background_fraction=(0.3, None), name=name, cut=cut)
        for name, cut in (("low", "x < 170"), ("high", "x >= 170"))
    )
    low = low.with_parameters(low.parameters.with_fixed({"low_background_fraction": 0.9}))
    high = high.with_parameters(high.parameters.with_bounds({"mass": (200, 210)}))
    found = topstat.fit(Mixture.combine([low, high]), DATA)
    assert (found["low_background_fraction"].value, found["mass"].value) == (0.9, 200)
    priors = [Mixture(Peak(), priors={"mass": (m, 1)}, name=str(m)) for m in (170, 180)]
    with pytest.raises(InputError, match="disagree on the prior of mass"):
        Mixture.combine(priors)


def test_a_yield_can_be_the_poi():
    yields = {"signal": (50, None), "background": (50, None)}
    model = Mixture(Peak(), Falling(), yields=yields, priors={"mass": 175}, poi="signal_yield")
    low, high = topstat.fit(model, DATA).interval
    assert low - 10 < 70 < high + 10


def test_values_go_by_name_and_data_as_pyhf_gives_them():
    model, workspace = topstat.Workspace(SPEC).model(), pyhf.Workspace(SPEC)
    assert model.expected({"mu": 2})[:2] == pytest.approx([70, 50])
    assert topstat.fit(model, workspace.data(workspace.model())) == topstat.fit(model)
    mixture = Mixture(Peak(), events=100)
    assert topstat.fit(mixture, mixture.asimov({"mass": 160}))["mass"].value == pytest.approx(
        160, abs=0.05
    )


def test_a_fixed_nuisance_still_shifts_by_its_own_width():
    model = topstat.Workspace(SPEC).model()
    shift = nuisance_shifts(
        model.with_parameters(model.parameters.with_fixed({"rate": 1})), "rate", {}
    )[0]
    assert [each.at["rate"] for each in (shift.nominal, shift.up, shift.down)] == [1, 2, 0]


def test_a_workspace_s_pool_holds_its_background():
    binned = Mixture(Peak(), Falling(), background_fraction=0.3, events=100).to_workspace().model()
    signal = {"x": peak(175).rvs(7000, random_state=1), "weight": np.full(7000, 0.01)}
    background = {"x": falling().rvs(3000, random_state=2), "weight": np.full(3000, 0.01)}
    (pool,) = topstat.pools(binned, signal, background)
    result = topstat.ensemble(binned, pool, toys=400, keep_data=True)
    counts = np.array(result.toys["data"].to_pylist())[:, : binned.bins].sum(axis=1)
    assert counts.mean() == pytest.approx(100, abs=4 * 10 / 20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: topstat.fit("workspace.json"), "expected a topstat model, not a str"),
        (lambda model: topstat.ensemble(model.workspace), "not a Workspace"),
        (lambda model: topstat.ranking(pyhf.Workspace(SPEC).model()), "not a Model"),
        (lambda model: topstat.interval(model, "mu"), "mu stands where the data belong"),
        (lambda model: topstat.ensemble(model, toys=1e3), "toys must be a whole number"),
        (lambda model: topstat.ensemble(model, seed=None), "seed must be a whole number"),
        (lambda model: topstat.ensemble(model, tolerances={"bais": 1}), "did you mean 'bias'"),
        (lambda model: topstat.fit(model)["Mu"], "did you mean 'mu'"),
        (lambda model: topstat.ensemble(model, toys=10).column("pulls"), "did you mean 'pull'"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(topstat.Workspace(SPEC).model())

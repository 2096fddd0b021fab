import numpy as np
import pyhf
import pytest
from analytic import MASS, Falling, FlatInW, Peak, ScaledPeaks, falling, mixed_events, peak
from iminuit import Minuit

import topstat
from topstat import InputError, Mixture, Workspace

EVENTS = mixed_events(np.random.default_rng(1), 120, 80)
TWO = {"soft": Falling(50.0), "hard": Falling(200.0)}
SIMPLE = Mixture(Peak(), Falling(), background_fraction=(0.4, 0.1), events=76)
MODELS = {
    "constrained fraction": SIMPLE,
    "free fraction": Mixture(Peak(), Falling(), background_fraction=(0.3, None)),
    "fixed fraction": Mixture(Peak(), Falling(), background_fraction=0.3),
    "no background": Mixture(Peak(60.0)),
    "two fractions": Mixture(
        Peak(), TWO, background_fraction={"soft": (0.2, 0.05), "hard": (0.15, 0.05)}
    ),
    "yields and acceptance": Mixture(
        Peak(),
        TWO,
        yields={"signal": (110, 10), "soft": (40, None), "hard": (40, 8)},
        acceptance=1 + 0.01 * (MASS.nodes - 175),
    ),
    "two subsamples": Mixture.combine(
        [
            Mixture(Peak(), Falling(), background_fraction=(0.3, 0.1), name="low", cut="w < 80"),
            Mixture(Peak(30.0), Falling(), background_fraction=0.5, name="high", cut="w >= 80"),
        ]
    ),
    **{
        f"{kind} scale": Mixture(
            ScaledPeaks(), FlatInW(), background_fraction=(0.4, 0.1), priors={"scale": prior}
        )
        for kind, prior in {"free": (1, None), "constrained": (1, 0.02), "fixed": 1.02}.items()
    },
}


@pytest.fixture(autouse=True)
def restore_pyhf():
    yield
    pyhf.set_backend("numpy", "scipy")


def stock_fit(workspace, optimiser="minuit", observed=None):
    """The physical parameter's value, and its error from Minuit, as stock pyhf finds them."""
    stock = pyhf.Workspace(workspace.spec)
    model, poi = stock.model(), workspace.binning.poi
    data = stock.data(model) if observed is None else [*observed, *model.config.auxdata]
    if optimiser == "scipy":
        pyhf.set_backend("numpy", "scipy")
        value, error = pyhf.infer.mle.fit(data, model)[model.config.poi_index], np.nan
    else:
        pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(tolerance=0.01))
        minuit = pyhf.infer.mle.fit(data, model, return_result_obj=True)[1].minuit
        # Minuit's `errors` shrink near bounds, and its covariance does not.
        value = minuit.values[poi.parameter]
        error = np.sqrt(minuit.covariance[poi.parameter, poi.parameter])
    return poi.reference + poi.unit * value, poi.unit * error


def exact_counts(workspace, mass, fraction=0.4, size=76):
    """SIMPLE's expected events, from the closed forms."""
    edges = workspace.binning.channels["events"].edges["x"]
    return size * np.diff((1 - fraction) * peak(mass).cdf(edges) + fraction * falling().cdf(edges))


def exact_error(workspace, mass):
    """The Cramér-Rao error in those bins, with the fraction constrained."""
    slopes = np.array(
        [
            (exact_counts(workspace, mass + 0.01) - exact_counts(workspace, mass - 0.01)) / 0.02,
            exact_counts(workspace, mass, 1) - exact_counts(workspace, mass, 0),
        ]
    )
    information = slopes / exact_counts(workspace, mass) @ slopes.T + np.diag([0, 0.1**-2])
    return np.sqrt(np.linalg.inv(information)[0, 0])


@pytest.fixture(scope="module")
def asimov():
    return SIMPLE.to_workspace()


@pytest.mark.parametrize("optimiser", ["scipy", "minuit"])
@pytest.mark.parametrize("sigmas", [-3, -2, -1, 0, 1, 2, 3])
def test_stock_pyhf_recovers_exact_asimov_masses(asimov, optimiser, sigmas):
    mass = 175 + sigmas * exact_error(asimov, 175)
    value, error = stock_fit(asimov, optimiser, exact_counts(asimov, mass))
    assert value == pytest.approx(mass, abs=0.15 * exact_error(asimov, mass))
    if optimiser == "minuit" and abs(sigmas) <= 2:
        assert error == pytest.approx(exact_error(asimov, mass), rel=0.05)


def test_the_files_state_the_reference_the_range_and_the_observations(asimov, tmp_path):
    asimov.save(tmp_path / "mass.json")
    loaded = Workspace.load(tmp_path / "mass.json")
    config = pyhf.Workspace(loaded.spec).model().config
    assert config.poi_name == loaded.binning.poi.parameter == "mass_minus_175_over_1000"
    assert loaded.measurements == ["mass_asimov"]
    assert loaded.binning.provenance["observations"] == "Asimov data at mass = 175"
    bounds = 175 + 1000 * np.array(config.suggested_bounds()[config.poi_index])
    assert bounds == pytest.approx(loaded.binning.provenance["valid_range"]["mass"])
    assert loaded.spec["observations"][0]["data"] == pytest.approx(exact_counts(asimov, 175), 1e-4)


@pytest.mark.parametrize("size", [5, 76, 100_000])
def test_templates_hold_over_the_whole_stated_range(size):
    model = Mixture(Peak(), Falling(), background_fraction=(0.4, 0.1), events=size)
    workspace = model.to_workspace(reference=172.5)
    assert workspace.binning.poi.parameter.startswith("mass_minus_172p5_over_")
    assert min(workspace.spec["observations"][0]["data"]) >= 0.2
    stock = pyhf.Workspace(workspace.spec).model()
    values = stock.config.suggested_init()
    for mass in np.linspace(*workspace.binning.provenance["valid_range"]["mass"], 15):
        values[stock.config.poi_index] = (mass - 172.5) / workspace.binning.poi.unit
        exact = exact_counts(workspace, mass, size=size)
        assert np.sum((stock.expected_actualdata(values) - exact) ** 2 / exact) < 0.15**2
        by_sample = stock.main_model.expected_data(values, return_by_sample=True)
        assert by_sample[[name != "background" for name in stock.config.samples]].sum(0).min() > 0


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_to_data_agrees_with_the_unbinned_one(name):
    model = MODELS[name]
    unbinned = Minuit(model.cost(EVENTS), **model.start)
    unbinned.fixed = model.parameters.fixed
    mass, error = unbinned.migrad().values["mass"], unbinned.hesse().errors["mass"]
    workspace = model.to_workspace(EVENTS, bins=60)
    assert workspace.binning.provenance["observations"] == "data"
    assert sum(sum(entry["data"]) for entry in workspace.spec["observations"]) == len(EVENTS)
    # Bins that lose 5% of the information move a fit by √0.05 of its error, at random.
    assert stock_fit(workspace, "scipy")[0] == pytest.approx(mass, abs=0.6 * error)
    assert stock_fit(workspace)[0] == pytest.approx(mass, abs=0.6 * error)
    assert stock_fit(workspace)[1] == pytest.approx(error, rel=0.07)


@pytest.mark.parametrize("pull", [-1, 1])
def test_a_constraint_keeps_its_width(asimov, pull):
    model = pyhf.Workspace(asimov.spec).model()
    values = model.config.suggested_init()
    nominal = model.expected_actualdata(values)
    values[model.config.par_names.index("background_fraction")] = pull
    exact = exact_counts(asimov, 175, 0.4 + 0.1 * pull) - exact_counts(asimov, 175)
    assert model.expected_actualdata(values) - nominal == pytest.approx(exact, abs=0.005)


def test_the_reference_moves_to_data_that_lie_far_from_it():
    events = mixed_events(np.random.default_rng(2), 600, 400, mass=210)
    mass, error = stock_fit(SIMPLE.to_workspace(events))
    assert mass == pytest.approx(210, abs=3 * error)
    assert error < 2
    assert SIMPLE.to_workspace(events, reference=175).binning.poi.reference == 175


def test_one_workspace_per_node_is_exact_and_scans_to_the_truth():
    workspaces = SIMPLE.to_workspaces(values=[150, 170, 175, 180])
    scan = {}
    for mass, workspace in workspaces.items():
        stock = pyhf.Workspace(workspace.spec)
        model = stock.model()
        expected = model.expected_actualdata(model.config.suggested_init())
        assert expected == pytest.approx(exact_counts(workspace, mass), rel=1e-4)
        assert workspace.binning.provenance["hypothesis"] == {"mass": mass}
        scan[mass] = pyhf.infer.mle.fit(stock.data(model), model, return_fitted_val=True)[1]
    error = 5 / np.sqrt((scan[170] + scan[180]) / 2 - scan[175])
    assert error == pytest.approx(exact_error(workspaces[175], 175), rel=0.02)
    assert list(SIMPLE.to_workspaces(bins=2)) == MASS.nodes.tolist()


def test_a_parameter_fixed_afterwards_stays_fixed():
    fixed = SIMPLE.with_parameters(SIMPLE.parameters.with_fixed({"background_fraction": 0.2}))
    workspace = fixed.to_workspace()
    assert "background_fraction" not in pyhf.Workspace(workspace.spec).model().config.parameters
    observed = workspace.spec["observations"][0]["data"]
    assert observed == pytest.approx(exact_counts(workspace, 175, 0.2), rel=1e-4)


@pytest.mark.parametrize("start", [1, 20])
def test_free_yields_are_built_where_the_data_put_them(start):
    events = mixed_events(np.random.default_rng(3), 400, 300)
    model = Mixture(
        Peak(), Falling(), yields={"signal": (start, None), "background": (start, None)}
    )
    unbinned, workspace = topstat.fit(model, events), model.to_workspace(events, bins=60)
    error = unbinned["mass"].error
    assert stock_fit(workspace)[0] == pytest.approx(unbinned["mass"].value, abs=0.4 * error)
    assert stock_fit(workspace)[1] == pytest.approx(error, rel=0.05)
    stock = pyhf.Workspace(workspace.spec)
    pdf = stock.model()
    fitted = pyhf.infer.mle.fit(stock.data(pdf), pdf)
    assert pdf.expected_actualdata(fitted).sum() == pytest.approx(700, abs=1)


@pytest.mark.parametrize("error", [None, 0.1])
def test_changed_bounds_are_kept(error):
    model = Mixture(Peak(), Falling(), background_fraction=(0.3, error), events=200)
    bounds = {"mass": (170, 178), "background_fraction": (0.25, 0.4)}
    workspace = model.with_parameters(model.parameters.with_bounds(bounds)).to_workspace()
    assert workspace.binning.provenance["valid_range"] == {"mass": [170, 178]}
    pdf = pyhf.Workspace(workspace.spec).model()
    name = "background_fraction" if error else "events_background_normfactor"
    place, values = pdf.config.par_names.index(name), pdf.config.suggested_init()
    for bound, fraction in zip(pdf.config.suggested_bounds()[place], (0.25, 0.4), strict=True):
        values[place] = bound
        samples = pdf.main_model.expected_data(values, return_by_sample=True).sum(axis=1)
        background = samples[pdf.config.samples.index("background")]
        assert background / samples.sum() == pytest.approx(fraction, abs=1e-3)


def test_a_free_fraction_does_not_lend_its_name_to_a_factor():
    names = MODELS["free fraction"].to_workspace(EVENTS).model().parameters.names
    assert set(names) == {"mass", "events_total", "events_background_normfactor"}


@pytest.mark.parametrize("error", [None, 0.1])
def test_the_factors_true_values_are_those_of_the_pool(error):
    rng = np.random.default_rng(4)
    model = Mixture(Peak(), Falling(), background_fraction=(0.4, error))
    binned = model.to_workspace(mixed_events(rng, 140, 37)).model()
    events = topstat.Events.concatenate([mixed_events(rng, 600, 0), mixed_events(rng, 0, 400)])
    processes, start = np.repeat([0, 1], [600, 400]), binned.parameters.values({"mass": 175})
    truth = binned.pool_truth(binned.encode(events), np.full(1000, 0.188), processes, start)
    samples = {name: each.sum() for name, each in binned.yields(truth)["events"].items()}
    assert sum(samples.values()) == pytest.approx(188)
    assert samples["background"] == pytest.approx(0.4 * 188, rel=1e-3)


class Unnormalised(Peak):
    def log_density(self, events):
        return super().log_density(events) + 1


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Mixture(Peak()).to_workspace(), "give data, or set `events`"),
        (lambda: SIMPLE.to_workspace(reference=300), "outside its bounds"),
        (lambda: SIMPLE.to_workspaces(values=[300]), "outside its bounds"),
        (lambda: SIMPLE.to_workspace(bins=1), "at least 2"),
        (lambda: Mixture(Peak(), priors={"mass": 175}, events=9).to_workspace(), "to_workspaces"),
        (lambda: Mixture(Unnormalised(), events=9).to_workspace(), "integrates to 2.72"),
        (lambda: Mixture(Peak(), events=0.1).to_workspace(), "do not depend on mass"),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()

import numpy as np
import pyhf
import pytest
from scipy.stats import norm

import topstat
from topstat import Events, Histogram, InputError, Morph, Sample, Uncertainty, build_workspace
from topstat.histograms.histogram import as_binning
from topstat.histograms.nuisances import nuisances_of
from topstat.methods.morphing_test import leave_one_out

EDGES = np.linspace(130, 220, 19)
BINS = as_binning({"x": EDGES})
MASSES = (169.5, 171.5, 172.5, 173.5, 175.5)


def exact(values):
    return Histogram(BINS, values, 1e-3 * np.abs(values))


def peak(mass, events=20_000):
    return exact(events * np.diff(norm.cdf(EDGES, mass, 15)))


def simulated(rng, mass, size=20_000):
    return Histogram.fill(Events({"x": rng.normal(mass, 15, size)}), BINS)


FLAT = exact(np.full(18, 300.0))
TILT = np.linspace(-1, 1, 18)


def varied(relative, channels="a"):
    return {"s": {channel: exact(FLAT.values * (1 + relative)) for channel in channels}}


def changes(uncertainty, channels="a"):
    """In stock pyhf: each parameter's relative change of the expected counts at +1 and −1."""
    samples = {"s": Sample(dict.fromkeys(channels, FLAT), "mu", statistics=False)}
    model = pyhf.Workspace(build_workspace(samples, None, [uncertainty], poi="mu").spec).model()
    start, found = np.array(model.config.suggested_init()), {}
    for name, step in zip(model.config.par_names, np.eye(len(start)), strict=True):
        found[name] = [model.expected_actualdata(start + s * step) / 300 - 1 for s in (1, -1)]
    del found["mu"]
    return found


UP, DOWN = 0.1 + 0.2 * TILT, -0.04 - 0.1 * TILT


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"u": [UP, DOWN]}),
        ({"symmetrise": True}, {"u": [(UP - DOWN) / 2, (DOWN - UP) / 2]}),
        ({"down": None}, {"u": [UP, -UP]}),
        ({"down": None, "symmetrise": False}, {"u": [UP, 0 * UP]}),
        ({"confidence": 90}, {"u": [UP / 1.6448536, DOWN / 1.6448536]}),
        ({"prune": 0.15}, {"u": [0.2 * TILT / 1.1, -0.1 * TILT / 0.96]}),
        ({"prune": 0.5}, {}),
        ({"part": "rate"}, {"u": [0.1 + 0 * UP, -0.04 + 0 * UP]}),
        (
            {"part": "split"},
            {
                "u_rate": [0.1 + 0 * UP, -0.04 + 0 * UP],
                "u_shape": [0.2 * TILT / 1.1, -0.1 * TILT / 0.96],
            },
        ),
        ({"reference": varied(UP)}, {"u": [0 * UP, (1 + DOWN) / (1 + UP) - 1]}),
    ],
)
def test_the_options_of_an_uncertainty(options, expected):
    found = changes(Uncertainty("u", **{"up": varied(UP), "down": varied(DOWN)} | options))
    assert found.keys() == expected.keys()
    for name, sides in expected.items():
        np.testing.assert_allclose(found[name], sides, atol=1e-7)


def test_decorrelated_channels_move_alone():
    found = changes(Uncertainty("u", varied(UP, "ab"), decorrelate=True), "ab")
    np.testing.assert_allclose(found["u_a"][0], np.append(UP, 0 * UP), atol=1e-9)
    np.testing.assert_allclose(found["u_b"][0], np.append(0 * UP, UP), atol=1e-9)


def test_replicas_become_a_few_parameters_with_their_covariance():
    replicas = np.random.default_rng(0).normal(0.01, 0.02, (100, 3)) @ [TILT**0, TILT, TILT**2]
    found = changes(Uncertainty("pdf", members=list(map(varied, replicas)), combine="replicas"))
    assert list(found) == ["pdf_1", "pdf_2", "pdf_3"]
    ups = np.array([up for up, _ in found.values()])
    np.testing.assert_allclose(ups.T @ ups, np.cov(replicas.T), atol=1e-10)


def test_other_families():
    members = [varied(size * TILT) for size in (0.1, -0.06, 0.02, -0.03)]
    hessian, symmetric, envelope = (
        changes(Uncertainty("f", members=members, combine=kind))
        for kind in ("hessian", "symmetric-hessian", "envelope")
    )
    np.testing.assert_allclose(hessian["f_2"], [0.02 * TILT, -0.03 * TILT], atol=1e-9)
    np.testing.assert_allclose(symmetric["f_4"], [-0.03 * TILT, 0.03 * TILT], atol=1e-9)
    np.testing.assert_allclose(envelope["f"], [0.1 * TILT, -0.06 * TILT], atol=1e-9)
    with pytest.raises(InputError, match="come in pairs"):
        Uncertainty("f", members=members[:3], combine="hessian")


def test_independent_copies_are_noise_and_real_variations_are_not():
    rng, named, p_values = np.random.default_rng(1), [], []
    for _ in range(60):
        events = Events({"x": rng.normal(172, 15, 20_000)})
        nominal = {"s": {"a": Histogram.fill(events, BINS)}}
        tilted = events.with_columns({"weight": 1 + (events["x"] - 172) / 2000})
        sides = {"copy": simulated(rng, 172), "moved": simulated(rng, 176)}
        sides["tilt"] = Histogram.fill(tilted, BINS)
        found = nuisances_of([Uncertainty(n, {"s": {"a": h}}) for n, h in sides.items()], nominal)
        named.append([each.name for each in found if each.noise.dominates])
        p_values.append(found[0].noise.p_value)
    assert named.count(["copy"]) >= 59
    assert np.mean(p_values) == pytest.approx(0.5, abs=3 * (12 * 60) ** -0.5)


@pytest.mark.parametrize("observables", ["x", "xy"])
def test_smoothing_comes_nearer_the_truth_and_keeps_the_rate(observables):
    rng, bins = np.random.default_rng(2), {"x": np.linspace(0, 1, 25), "y": np.linspace(0, 1, 5)}
    bins = {name: bins[name] for name in observables}
    first, second = (Events({n: rng.uniform(size=30_000) for n in "xy"}) for _ in range(2))
    nominal = {"s": {"a": Histogram.fill(first, bins)}}
    up = Histogram.fill(second.with_columns({"weight": 1 + 0.2 * second["x"]}), bins)
    truth = Histogram.fill(first.with_columns({"weight": 0.2 * first["x"]}), bins).values
    raw, smooth = (
        Uncertainty("u", {"s": {"a": up}}, smooth=each).components(nominal)["u"][0]["s", "a"][0]
        for each in (False, True)
    )
    assert np.sum((smooth - truth) ** 2) < np.sum((raw - truth) ** 2) / 3
    assert smooth.sum() == pytest.approx(raw.sum())


def mass_samples(nodes, **options):
    morph = Morph("mtop", 172.5, {mass: {"a": each} for mass, each in nodes.items()}, **options)
    return {"signal": Sample(morph, "norm"), "background": {"a": FLAT}}


@pytest.mark.parametrize("optimiser", ["scipy", "minuit"])
def test_stock_pyhf_fits_a_morphed_mass(optimiser):
    samples = mass_samples({mass: peak(mass, 20_000 * mass / 172.5) for mass in MASSES})
    scale = Uncertainty("scale", *({"signal": {"a": peak(172.5 + s)}} for s in (0.2, -0.2)))
    workspace = build_workspace(samples, {"a": peak(174.1) + FLAT}, [scale])
    ours = topstat.fit(workspace.model())["mtop"]
    assert ours.value == pytest.approx(174.1, abs=0.05 * ours.error)
    assert workspace.binning.provenance["valid_range"] == {"mtop": [169.5, 175.5]}
    stock, unit = pyhf.Workspace(workspace.spec), workspace.binning.poi.unit
    model = stock.model()
    pyhf.set_backend("numpy", optimiser)
    try:
        options = {"return_uncertainties": True} if optimiser == "minuit" else {}
        found = np.atleast_1d(
            pyhf.infer.mle.fit(stock.data(model), model, **options)[model.config.poi_index]
        )
    finally:
        pyhf.set_backend("numpy", "scipy")
    assert 172.5 + unit * found[0] == pytest.approx(ours.value, abs=0.05 * ours.error)
    if options:
        assert unit * found[1] == pytest.approx(ours.error, rel=0.02)


def test_workspaces_by_mass_form_a_scan():
    samples = mass_samples({mass: peak(mass) for mass in MASSES})
    each = topstat.build_workspaces(samples, {"a": peak(173.1) + FLAT})
    minima = [topstat.fit(workspace.model()).twice_nll for workspace in each.values()]
    a, b, _ = np.polyfit(list(each), minima, 2)
    assert -b / (2 * a) == pytest.approx(173.1, abs=0.02)


def test_leaving_a_mass_out_shows_when_a_line_fails():
    curved = {mass: peak(mass + 0.1 * (mass - 172.5) ** 2) for mass in MASSES}
    assert leave_one_out(mass_samples(curved, degree=1)).holds is False
    assert leave_one_out(mass_samples({mass: peak(mass) for mass in MASSES})).holds
    three = {mass: peak(mass) for mass in MASSES[1:4]}
    assert leave_one_out(mass_samples(three, degree=2)).holds is None


def test_left_out_biases_scatter_by_their_errors():
    rng, pulls = np.random.default_rng(5), []
    for _ in range(40):
        test = leave_one_out(mass_samples({mass: simulated(rng, mass) for mass in MASSES}))
        pulls += [point.bias.value / point.bias.error for point in test.points]
    # The three points of a test share their events, which leaves about 80 independent pulls.
    assert np.sqrt(np.mean(np.square(pulls))) == pytest.approx(1, abs=3 / np.sqrt(2 * 80))


def test_mistakes_are_named():
    other = Histogram(as_binning({"x": [0, 1]}), [1.0], [1.0])
    with pytest.raises(InputError, match=r"sample 'b': channel 'a': the binnings differ"):
        build_workspace({"s": {"a": FLAT}, "b": {"a": other}})
    with pytest.raises(InputError, match="no normfactor 'mu'"):
        build_workspace({"s": {"a": FLAT}}, poi="mu")
    with pytest.raises(InputError, match="already has a parameter 'mu'"):
        build_workspace({"s": Sample({"a": FLAT}, "mu")}, None, [Uncertainty("mu", {"s": 1.1})])

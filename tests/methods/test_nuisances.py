"""Nuisance parameters of a mixture, against closed forms.

The signal's x peaks at mass × scale, and its w at 80 × scale.
"""

import json
from dataclasses import replace

import numpy as np
import pyhf
import pytest
from iminuit import Minuit
from scipy import stats

import topstat
from topstat import Systematic
from topstat.fitting.batch import fit_batch
from topstat.fitting.responses import Responses
from topstat.methods.nuisances.regression import inverse
from topstat.model.base import Draws
from topstat.model.evaluator import Evaluator

RANGES = {"x": (60.0, 300.0), "w": (20.0, 140.0)}
MASSES, SIZE, EVENTS = (165.0, 170.0, 175.0, 180.0, 185.0), 30_000, 400


class Peak(topstat.Density):
    axes, ranges = (topstat.Axis("mass", 145, 205, 13, 175),), RANGES

    def log_density(self, events):
        along = stats.norm(self.axes[0].nodes, 20).logpdf(events["x"][:, None])
        return along + stats.norm(80, 10).logpdf(events["w"])[:, None]


class Broad(topstat.Density):
    axes, ranges = (), RANGES

    def log_density(self, events):
        return stats.norm(170, 30).logpdf(events["x"]) + stats.norm(78, 16).logpdf(events["w"])


def signal(seed, masses=MASSES, scale=1.0, width=1.0, size=SIZE, tail=0.0):
    rng, mass = np.random.default_rng(seed), np.repeat(masses, size)
    z, in_tail = rng.normal(size=(2, len(mass))), rng.random(len(mass)) < tail
    x, w = mass + 20 * z[0] - 10 * in_tail, 80 + 10 * width * z[1] + 25 * in_tail
    numbers = 10**7 * seed + np.arange(len(mass))
    return {"mass": mass, "x": scale * x, "w": scale * w, "event_id": numbers}


def background(seed, shift=0.0):
    z = np.random.default_rng([seed, 1]).normal(size=(2, 2 * SIZE))
    return {"x": 170 + shift + 30 * z[0], "w": 78 + 16 * z[1]}


def at_reference(model, seed, shift=0.0, mass=175, **changes):
    others = background(seed, shift) if model.subsamples[0].backgrounds else None
    return topstat.pools(model, signal(seed, **changes), others, at={"mass": mass})[0]


def nominal(model, seed):
    others = background(seed) if model.subsamples[0].backgrounds else None
    return topstat.pools(model, signal(seed), others)


def systematics(model, seed):
    def pool(**changes):
        return at_reference(model, seed, **changes)

    return [
        Systematic("scale", pool(scale=1.02), pool(scale=0.98)),
        Systematic("width", pool(width=1.15), pool(width=0.85)),
        Systematic("tail", pool(tail=0.1)),
        Systematic("shape", pool(shift=4.0), pool(shift=-4.0)),
    ]


def scale_at(model, mass, size=0.02):
    return Systematic(
        "scale", *(at_reference(model, 1, mass=mass, scale=1 + k) for k in (size, -size))
    )


@pytest.fixture(scope="module", params=["fractions", "yields"])
def model(request):
    if request.param == "yields":
        sizes = {"yields": {"signal": (0.7 * EVENTS, None), "background": (0.3 * EVENTS, 20)}}
    else:
        sizes = {"background_fraction": (0.3, 0.05), "events": EVENTS}
    plain = topstat.Mixture(Peak(), Broad(), **sizes)
    own = [*systematics(plain, 1), scale_at(plain, 185)]
    return topstat.with_systematics(plain, nominal(plain, 1), own)


@pytest.fixture(scope="module")
def alone():
    return topstat.Mixture(Peak(), events=EVENTS)


def expected_fit(model, pool):
    return topstat.fit(model, pool.supply(model).asimov())


def test_derivatives_are_those_of_the_value(model):
    rng = np.random.default_rng(0)
    assert {term.power for term in model.subsamples[0].tilts} == {1, 2}
    data = Evaluator(model, model.generate(model.start, 1, rng))
    x = model.parameters.start + model.parameters.scale * rng.uniform(-0.8, 0.8, len(model.start))
    steps = np.diag(1e-5 * model.parameters.scale)
    for lower, higher in ((data.value, data.gradient), (data.gradient, data.hessian)):
        numeric = [(lower(x + step) - lower(x - step)) / (2 * step.sum()) for step in steps]
        assert higher(x) == pytest.approx(np.array(numeric), rel=1e-5, abs=1e-5)


def test_a_free_scale_costs_what_the_w_peak_allows(alone):
    def pool(scale):
        return at_reference(alone, 1, scale=scale)

    scale = Systematic("k", pool(1.02), pool(0.98))
    options = {"priors": {"k": None}, "values": {"k": (1, 1.02, 0.98)}}
    model = topstat.with_systematics(alone, nominal(alone, 1), [scale], **options)
    found = expected_fit(model, at_reference(alone, 2, scale=1.02))
    # The scale is measured by w's mean, and by both widths.
    error = 1 / np.sqrt(EVENTS * (8**2 + 2 + 2))
    assert found["k"].error == pytest.approx(error, rel=0.06)
    assert found["mass"].error == pytest.approx(
        np.hypot(20 / np.sqrt(EVENTS), 175 * error), rel=0.06
    )
    noise = np.sqrt(2 * EVENTS / SIZE)
    assert found["k"].value == pytest.approx(1.02, abs=3.5 * noise * error)
    assert found["mass"].value == pytest.approx(175, abs=3.5 * noise * found["mass"].error)


def test_a_scales_shift_grows_with_the_mass(alone):
    own = [scale_at(alone, mass, 0.05) for mass in (170, 175, 180)]
    model = topstat.with_systematics(alone, nominal(alone, 1), own, priors={"scale": None})
    for mass in (165, 185):
        centre = expected_fit(model, at_reference(model, 2, mass=mass))["mass"].value
        up, down = (
            expected_fit(model, at_reference(model, 2, mass=mass, scale=k))["mass"].value - centre
            for k in (1.05, 0.95)
        )
        # A shift that stayed as it is at 175 would miss by 0.5.
        assert (up - down) / 2 == pytest.approx(0, abs=0.2)


class NarrowPeak(Peak):
    axes = (topstat.Axis("mass", 172, 178, 7, 175),)


def test_a_shift_is_followed_beyond_the_hypotheses():
    plain, masses = topstat.Mixture(NarrowPeak(), events=4000), [172.5, 175, 177.5]

    def pool(scale, seed=1):
        return topstat.pools(plain, signal(seed, [175.0], scale), at={"mass": 175})[0]

    pools, scale = topstat.pools(plain, signal(1, masses)), Systematic("k", pool(1.02), pool(0.98))
    model = topstat.with_systematics(plain, pools, [scale], priors={"k": None})
    assert (model.parameters.lower[0], model.parameters.upper[0]) == (172, 178)
    events = topstat.read(signal(3, [175.0], size=50))
    wider = model.subsamples[0].signal
    exact = stats.norm(wider.axes[0].nodes, 20).logpdf(events["x"][:, None])
    assert wider.log_density(events) - stats.norm(80, 10).logpdf(events["w"])[:, None] == (
        pytest.approx(exact, abs=2e-3)
    )
    centre = expected_fit(model, pool(1, 2))["mass"]
    for k in (0.96, 1.04):
        found = expected_fit(model, pool(k, 2))["mass"]
        assert found.value == pytest.approx(centre.value, abs=0.1 * 0.04 * 175)
        assert found.error == pytest.approx(centre.error, rel=0.1)
    with pytest.raises(topstat.InputError, match="too far beyond its hypotheses"):
        topstat.with_systematics(plain, pools, [scale], priors={"k": 5})


def with_false_trend(peak, trend):
    """As a learned density, which has taken noise for a trend of w with the mass."""

    class Noisy(peak):
        def log_density(self, events):
            masses = self.axes[0].nodes
            along = stats.norm(masses, 20).logpdf(events["x"][:, None])
            return along + stats.norm(80 + trend(masses - 175), 10).logpdf(events["w"][:, None])

    return topstat.Mixture(Noisy(), events=4000)


def misses_of_a_free_scale(plain, masses, sides_at, tested):
    """At ±2σ. Both samples are paired with their nominal, so a miss has 1/√SIZE of 7 as noise."""

    def pool(seed, mass, scale):
        return topstat.pools(plain, signal(seed, [mass], scale), at={"mass": mass})[0]

    pools = [pool(seed, mass, 1) for seed, mass in enumerate(masses)]
    own = [
        Systematic("k", *(pool(masses.index(mass), mass, k) for k in (1.02, 0.98)))
        for mass in sides_at
    ]
    model = topstat.with_systematics(plain, pools, own, priors={"k": None})
    centre, *fits = (expected_fit(model, pool(9, tested, k))["mass"].value for k in (1, 0.96, 1.04))
    return np.subtract(fits, centre)


def test_a_shift_that_bends_with_the_fitted_value_is_followed():
    plain = with_false_trend(Peak, lambda away: 1e-4 * away**3)
    masses = (155.0, 165.0, 175.0, 185.0, 195.0)
    misses = misses_of_a_free_scale(plain, masses, masses[1:-1], 183.0)
    assert misses == pytest.approx(0, abs=5 * 7 / np.sqrt(SIZE))


def test_noise_in_close_hypotheses_is_not_continued():
    plain, masses = with_false_trend(NarrowPeak, lambda away: 0.03 * away**2), (172.0, 175.0, 178.0)
    misses = misses_of_a_free_scale(plain, masses, masses, 175.0)
    assert misses == pytest.approx(0, abs=5 * 7 / np.sqrt(SIZE))


def test_an_events_rate_says_how_it_moves_the_fit(model):
    supply = at_reference(model, 2).supply(model)
    rows, asimov = supply.rows(), supply.asimov()
    error, moves, _ = Responses(model, rows.encoded, asimov, supply.truth).of(0)
    for name, cut in (("x", 200), ("w", 95)):
        more = 0.02 * rows.expected * (rows.encoded.events[name] > cut)
        more -= rows.expected * more.sum() / rows.expected.sum()
        fits = [
            fit_batch(model, replace(asimov, draws=Draws.whole(len(more), rows.expected + each)))
            for each in (more, -more)
        ]
        moved = (fits[0].values[0, 0] - fits[1].values[0, 0]) / 2
        assert error * moves @ more == pytest.approx(moved, rel=0.02), name


def test_each_injected_side_is_found(model):
    free = dict.fromkeys(
        ["scale", "width", "tail", "shape"], model.priors["tail"]._replace(error=1e3)
    )
    loose = model.with_subsamples(list(model.subsamples), free)
    centre = expected_fit(loose, at_reference(model, 2))
    for each in systematics(model, 2):
        for side, sign in zip(filter(None, (each.up, each.down)), (1, -1), strict=False):
            found = expected_fit(loose, side)
            for name in ("mass", each.name):
                wanted = sign * (name != "mass")
                moved = found[name].value - centre[name].value
                assert moved == pytest.approx(wanted, abs=0.5 * found[name].error), (
                    each.name,
                    name,
                )


def test_intervals_cover_when_the_truths_follow_the_priors(model):
    rng, pulls = np.random.default_rng(3), []
    for seed in range(300):
        scale, width, shape = rng.normal(size=3)
        tail = rng.uniform(0, 1.5)
        fraction = np.clip(rng.normal(0.3, 0.05), 0, 1)
        sizes = rng.poisson([EVENTS * (1 - fraction), EVENTS * fraction])
        own = signal(10 + seed, [178.0], 1 + 0.02 * scale, 1 + 0.15 * width, sizes[0], 0.1 * tail)
        z = rng.normal(size=(2, sizes[1]))
        x, w = np.append(own["x"], 170 + 4 * shape + 30 * z[0]), np.append(own["w"], 78 + 16 * z[1])
        found = topstat.fit(model, {"x": x, "w": w})["mass"]
        pulls.append((found.value - 178) / found.error)
    assert np.mean(pulls) == pytest.approx(0, abs=0.25)
    assert np.std(pulls) == pytest.approx(1, abs=3.5 / np.sqrt(600))


@pytest.mark.parametrize("curvature", [1.5, 3])
def test_a_curved_variation_from_small_samples_is_covered(alone, curvature):
    def pool(seed, amount, size):
        events = signal(seed, [175.0], size=size)
        events["x"] += curvature * amount**2
        events["w"] += 4 * amount
        return topstat.pools(alone, events, at={"mass": 175})[0]

    truths, misses, noises = [pool(1, amount, 20_000) for amount in (0, -1.2, 1.2)], [], []
    for seed in range(10, 130, 3):
        pools = topstat.pools(alone, signal(seed, [170.0, 175, 180], size=2000))
        own = Systematic("curved", pool(seed + 1, 1, 2000), pool(seed + 2, -1, 2000))
        model = topstat.with_systematics(alone, pools, [own])
        centre, *fits = (expected_fit(model, each)["mass"].value for each in truths)
        misses.append(np.mean(np.square(np.subtract(fits, centre))))
        noises.append(model.subsamples[0].tilts[-1].shift ** 2)
    # The square is measured to 0.55, so the smaller one is mostly taken for noise.
    assert np.sqrt(np.mean(misses) / np.mean(noises)) == pytest.approx(1, abs=3 / np.sqrt(2 * 40))


def test_an_independent_copy_is_not_constrained_and_lowers_no_total(alone):
    pools, tested = nominal(alone, 1), nominal(alone, 2)
    copies = [Systematic(f"copy_{n}", at_reference(alone, 20 + n, size=1000)) for n in range(4)]
    model = topstat.with_systematics(alone, pools, copies)
    found = expected_fit(model, tested[2])
    assert sorted(found[each.name].error for each in copies)[1] > 0.999
    shifts = [
        Systematic(each.name, at_reference(alone, 30 + n, size=1000), parameters=[each.name])
        for n, each in enumerate(copies)
    ]
    before = topstat.ensemble(alone, tested, toys=3000).summary.total_error
    after = topstat.ensemble(model, tested, toys=3000, systematics=shifts).summary.total_error
    assert after.value > before.value - 2 * before.error


def test_the_total_adds_the_shift_to_the_spread_at_nominal(alone):
    def sides(seed, **options):
        up, down = (at_reference(alone, seed, scale=scale) for scale in (1.005, 0.995))
        return [Systematic("scale", up, down, **options)]

    model = topstat.with_systematics(alone, nominal(alone, 1), sides(1))
    tested = sides(2, parameters=["scale"])
    summary = topstat.ensemble(model, nominal(alone, 2), toys=6000, systematics=tested).summary
    measured = 1 / np.sqrt(EVENTS * 68)
    through_prior = measured**2 / (measured**2 + 0.005**2)
    assert summary.systematics["scale"].value == pytest.approx(0.875 * through_prior, rel=0.12)
    assert summary.systematics["scale"].profiled
    assert summary.systematic_total is None
    whole = np.sqrt(20**2 / EVENTS + 0.875**2 * through_prior)
    assert summary.expected_error.value == pytest.approx(whole, rel=0.05)
    assert summary.total_error.value == pytest.approx(whole, rel=0.05)


@pytest.mark.parametrize(
    ("combine", "steps", "names"),
    [
        ("hessian", [0.6, -0.6, 0.8, -0.8], ["pdf_1", "pdf_2"]),
        ("symmetric-hessian", [0.6, 0.8], ["pdf_1", "pdf_2"]),
        ("replicas", [-1, 0, 1], ["pdf_1"]),
        ("envelope", [0.3, -1], ["pdf"]),
    ],
)
def test_a_family_adds_its_size_to_the_error(alone, combine, steps, names):
    def member(step):
        events = signal(1, [175.0])
        weights = 1 + step * (events["x"] - 175) / 20**2
        return topstat.pools(alone, events | {"weight": weights})[0]

    family = Systematic("pdf", members=list(map(member, steps)), combine=combine, nominal=member(0))
    model = topstat.with_systematics(alone, nominal(alone, 1), [family])
    assert list(model.start) == ["mass", *names]
    found = topstat.fit(model, model.asimov(model.start))
    assert found["mass"].error == pytest.approx(np.hypot(20 / np.sqrt(EVENTS), 1), rel=0.03)


def test_both_ways_of_a_variation_that_changes_the_sensitivity_are_followed():
    """Signal events in the tails look like background, so the fit sees less of the mass."""
    plain = topstat.Mixture(Peak(), Broad(), background_fraction=0.3, events=10 * EVENTS)

    def pool(seed, side):
        events = signal(seed, [175.0], size=200_000)
        z, w = (events["x"] - 175) / 20, (events["w"] - 80) / 10
        change = 0.3 * np.tanh(z) + 0.3 * np.tanh(z**2 - 1) + 0.3 * np.tanh(w)
        return topstat.pools(plain, events | {"weight": 1 + side * change}, background(seed))[0]

    one_sided = Systematic("strays", pool(1, 1), nominal=pool(1, 0))
    model = topstat.with_systematics(plain, nominal(plain, 1), [one_sided])
    before, after = (
        np.array([expected_fit(each, pool(2, side))["mass"].value for side in (1, 0, -1)])
        for each in (plain, model)
    )
    bend = before[0] + before[2] - 2 * before[1]
    assert abs(bend) > 1
    assert after[[0, 2]] == pytest.approx(after[1], abs=0.2 * abs(bend))


def test_the_error_holds_the_unknown_mirror_image_of_a_single_side():
    """The side shifts w, which the data measure well, and the more so where x is high."""
    plain = topstat.Mixture(Peak(), events=10 * EVENTS)

    def pool(seed, amount):
        events = signal(seed, [175.0], size=100_000)
        response = 0.4 * (1 + 0.4 * np.tanh((events["x"] - 175) / 20)) * (events["w"] - 80) / 10
        return topstat.pools(plain, events | {"weight": np.exp(amount * response)})[0]

    side = Systematic("strays", pool(1, 1), nominal=pool(1, 0))
    model = topstat.with_systematics(plain, nominal(plain, 1), [side])
    mirror, centre, given = (expected_fit(model, pool(2, x))["mass"] for x in (-1, 0, 1))
    # Where there is simulation, the error is that of the data: 20/√4000.
    assert (centre.error, given.error) == pytest.approx((0.32, 0.32), rel=0.2)
    miss = abs(mirror.value - centre.value)
    assert miss > 3 * centre.error
    # The error is set by guesses like this mirror image, so the miss is about one error.
    assert miss / mirror.error == pytest.approx(1, abs=0.5)


def test_a_lopsided_systematic_is_no_bias(alone):
    def lopsided(seed, **options):
        events = signal(seed, [175.0])
        sides = (topstat.pools(alone, events | {"x": events["x"] + k})[0] for k in (3, -0.6))
        return [Systematic("lopsided", *sides, nominal=topstat.pools(alone, events)[0], **options)]

    model = topstat.with_systematics(alone, nominal(alone, 1), lopsided(1))
    tested = lopsided(2, parameters=["lopsided"])
    summary = topstat.ensemble(model, nominal(alone, 2), toys=3000, systematics=tested).summary
    assert summary.points[2].median.value < 175 - 0.3
    assert summary.calibration.offset.value == pytest.approx(0, abs=0.25)
    assert not [c.name for c in summary.checks if "bias" in c.name and c.outcome == "fail"]
    # The pool's error on a width is about that of a standard deviation of so many events.
    assert summary.points[2].width.pool_error < 0.02 * summary.points[2].width.value


def test_a_direction_without_information_stays_out_of_the_inverse():
    root = np.random.default_rng(0).normal(size=(6, 9)) * np.array([[1], [0], [0], [1], [1], [1]])
    found = inverse(root @ root.T)
    assert found == pytest.approx(np.linalg.pinv(root @ root.T))


def test_iminuit_finds_the_same_fit(model):
    data = model.generate(model.start | {"scale": 1}, 1, np.random.default_rng(4))
    found = topstat.fit(model, data)
    minuit = Minuit(model.cost(data), **model.start).migrad().hesse()
    for name in model.start:
        assert minuit.values[name] == pytest.approx(found[name].value, abs=0.03 * found[name].error)
        assert minuit.errors[name] == pytest.approx(found[name].error, rel=0.02)
    assert next(iter(topstat.ranking(model, data).impacts)) == "scale"


def test_its_own_expectation_gives_back_the_truth(model):
    truth = model.start | {"mass": 180, "scale": 0.5, "width": -0.5}
    found = topstat.fit(model, model.asimov(truth))
    for name, value in truth.items():
        assert found[name].value == pytest.approx(value, abs=0.15 * found[name].error), name


def test_stock_pyhf_fits_the_workspace_alike(model):
    data = {
        n: np.append(signal(5, [177.0], 1.01, size=280)[n], background(5)[n][:120]) for n in RANGES
    }
    found, workspace = topstat.fit(model, data)["mass"], model.to_workspace(data, bins=60)
    stock, poi = pyhf.Workspace(workspace.spec), workspace.binning.poi
    assert {"scale", "width", "tail", "shape"} <= {name for name, _ in stock.modifiers}
    pyhf.set_backend("numpy", "minuit")
    try:
        pdf = stock.model()
        best = pyhf.infer.mle.fit(stock.data(pdf), pdf, return_uncertainties=True)
    finally:
        pyhf.set_backend("numpy", "scipy")
    value, error = poi.unit * best[pdf.config.poi_index]
    # Bins lose some information, and the two fits differ by what they lose.
    assert found.error * 0.97 < error < found.error * 1.2
    assert abs(poi.reference + value - found.value) < 3 * np.sqrt(1.2**2 - 1) * found.error


def test_a_saved_model_keeps_its_responses(tmp_path):
    surface = topstat.NeuralSurface(list(RANGES), ranges=RANGES, networks=1, nodes=5)
    plain = topstat.Mixture(surface.fit(signal(6, size=3000), "mass"), events=EVENTS)
    scale = Systematic("scale", at_reference(plain, 1, scale=1.02))
    model = topstat.with_systematics(plain, nominal(plain, 1), [scale], priors={"scale": 2})
    model.save(path := tmp_path / "model.json")
    data = signal(7, [176.0], size=EVENTS)
    assert topstat.fit(topstat.load(path), data).values == pytest.approx(
        topstat.fit(model, data).values, abs=1e-3
    )
    content = json.loads(path.read_text())
    assert content["format"] == 3
    content["subsamples"][0]["responses"]["means"].pop()
    path.write_text(json.dumps(content))
    with pytest.raises(topstat.InputError, match="responses"):
        topstat.load(path)


def test_mistakes_are_named(alone):
    pools, same = nominal(alone, 1), at_reference(alone, 1)
    shifted = {name: each + 2 * (name == "x") for name, each in signal(1).items()}
    offset = Systematic("offset", topstat.pools(alone, shifted, at={"mass": 175})[0])
    cases = {
        "do not measure it": (pools, [offset], {"priors": {"offset": None}}),
        "did you mean 'offset'": (pools, [offset], {"priors": {"ofset": None}}),
        "two or more values of mass": (pools[:1], [offset], {}),
        "already has a parameter 'mass'": (pools, [Systematic("mass", same)], {}),
        "two systematics are named": (pools, [offset, offset], {}),
        "as a Pool": (pools, [Systematic("own", topstat.OwnModel())], {}),
    }
    for message, (given, own, options) in cases.items():
        with pytest.raises(topstat.InputError, match=message):
            topstat.with_systematics(alone, given, own, **options)


@pytest.mark.parametrize(("scale", "is_straight"), [(1.03, True), (1.01, False)])
def test_a_narrow_range_is_straightened_only_if_likely_shifts_leave_it(scale, is_straight):
    class Narrow(Peak):
        axes = (topstat.Axis("mass", 168, 182, 7, 175),)

    plain = topstat.Mixture(Narrow(), events=EVENTS)
    pools = topstat.pools(plain, signal(1, [168.0, 175.0, 182.0]))
    sides = (at_reference(plain, 1, scale=each) for each in (scale, 2 - scale))
    model = topstat.with_systematics(plain, pools, [Systematic("scale", *sides)])
    assert (model.subsamples[0].signal.chord == 1) == is_straight

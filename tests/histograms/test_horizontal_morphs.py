"""Horizontal morphing, against distributions that are known exactly."""

from dataclasses import replace

import hist
import numpy as np
import pytest
from regenerated_masses import in_stock_pyhf
from scipy import stats

import topstat
from topstat import Histogram, Morph, Sample, Uncertainty
from topstat._support.errors import InputError

EDGES, FINE = np.linspace(110, 240, 27), np.linspace(110, 240, 131)
WIDE, CLOSE = (160, 172.5, 185), (170.5, 171.5, 172.5, 173.5, 174.5)
SHAPES = {
    "gaussian": lambda mass: stats.norm(mass, 10),
    "skewed": lambda mass: stats.exponnorm(1.5, mass - 10, 7),
    "scaled": lambda mass: stats.lognorm(0.08, scale=mass),
}


def exact(counts, simulation=100.0, edges=EDGES):
    """These counts, with the errors of so many times more simulated events."""
    stored = hist.Hist.new.Variable(edges, name="x").Weight()
    stored[...] = np.column_stack([counts, np.abs(counts) / simulation])
    return {"a": stored}


def counts(shape, mass, events=20_000, edges=EDGES):
    return events * np.diff(SHAPES[shape](mass).cdf(edges))


def filled(values, weights=1.0, edges=EDGES):
    events = {"x": values, "weight": np.broadcast_to(weights, np.shape(values))}
    return {"a": Histogram.fill(events, {"x": edges})}


def signal(nodes, **options):
    return {"s": Sample(Morph("m", 172.5, nodes, **options), "n")}


def measured(model):
    found = topstat.fit(model)
    return found["m"].value, np.ptp(found.interval) / 2


@pytest.mark.parametrize("shape", SHAPES)
def test_a_peak_is_followed_between_distant_samples(shape):
    nodes, data = {m: exact(counts(shape, m)) for m in WIDE}, exact(counts(shape, 178.2), 1)
    value, error = measured(topstat.build_model(signal(nodes), data))
    assert abs(value - 178.2) < 0.1 * error
    assert not topstat.fit(topstat.build_model(signal(nodes), data)).poor_fit
    assert topstat.fit(topstat.build_model(signal(nodes, degree=2), data)).poor_fit


def test_a_peak_that_the_range_cuts_is_followed():
    edges = np.linspace(165, 200, 15)
    nodes = {m: exact(counts("gaussian", m, edges=edges), edges=edges) for m in WIDE}
    data = exact(counts("gaussian", 178.2, edges=edges), 1, edges)
    value, error = measured(topstat.build_model(signal(nodes), data))
    assert abs(value - 178.2) < 0.1 * error


def correlated(mass, size, rng):
    z = rng.normal(size=(2, size))
    return {"x": mass + 12 * z[0], "y": 1.6 * mass + 24 * z[0] + 32 * z[1]}


def test_two_correlated_observables_move_together():
    rng, edges = np.random.default_rng(0), {"x": EDGES[::2], "y": np.linspace(130, 430, 11)}
    nodes = {m: {"a": Histogram.fill(correlated(m, 200_000, rng), edges)} for m in WIDE}
    found = Morph("m", 172.5, nodes).at(179)["a"]
    true = Histogram.fill(correlated(179, 200_000, rng), edges)
    full = true.values > 30
    pulls = (found.values - true.values)[full] / np.sqrt((found.variances + true.variances)[full])
    assert np.mean(pulls**2) == pytest.approx(1, abs=4 * np.sqrt(2 / full.sum()))


def test_rebinning_may_reorder_the_axes():
    rng, edges = np.random.default_rng(0), {"x": EDGES[::2], "y": np.linspace(130, 430, 11)}
    nodes = {m: {"a": Histogram.fill(correlated(m, 20_000, rng), edges)} for m in WIDE}
    morph, wider = Morph("m", 172.5, nodes), {"x": edges["x"][[0, 5, 8, 13]], "y": edges["y"][::5]}
    one, other = (morph.rebinned({"a": bins}) for bins in (wider, dict(reversed(wider.items()))))
    expected = one.at(180)["a"].values.reshape(3, 2)
    assert pytest.approx(expected, rel=1e-6) == other.at(180)["a"].values.reshape(2, 3).T


@pytest.mark.parametrize("ready_made", [False, True])
@pytest.mark.parametrize("reweighted", [False, True])
def test_the_simulation_counts_once(reweighted, ready_made):
    """Five samples of their own are five times the events. One, reweighted, is not."""
    rng, size, nodes = np.random.default_rng(1), 20_000, {}
    shared = rng.normal(172.5, 10, size)
    for m in CLOSE:
        ratios = stats.norm(m, 10).pdf(shared) / stats.norm(172.5, 10).pdf(shared)
        nodes[m] = filled(shared, ratios) if reweighted else filled(rng.normal(m, 10, size))
        nodes[m] = {"a": nodes[m]["a"].to_hist()} if ready_made else nodes[m]
    _, error = measured(topstat.build_model(signal(nodes)))
    binned = np.hypot(10, 5 / np.sqrt(12)) / np.sqrt(size)
    assert error == pytest.approx(binned * np.sqrt(2 if reweighted else 1.2), rel=0.05)


def test_the_error_grows_where_the_slope_is_noisy():
    """A line through three points is known to 1/3 at their centre, and 1/3 + t²/2 at t."""
    rng, ratios = np.random.default_rng(2), []
    for _ in range(20):
        nodes = {m: filled(rng.normal(m, 10, 5000), 16.0) for m in (170.5, 172.5, 174.5)}
        found = [
            topstat.build_model(signal(nodes), exact(counts("gaussian", m, 80_000), 1))
            for m in (172.5, 174.1)
        ]
        ratios.append((measured(found[1])[1] / measured(found[0])[1]) ** 2)
    assert np.mean(ratios) == pytest.approx(1 + 0.32 / (1 / 3 + 1 / 16), rel=0.15)


@pytest.mark.parametrize("shape", ["gaussian", "skewed"])
@pytest.mark.parametrize("sides", [2, 1])
def test_a_systematic_that_moves_the_peak_is_not_constrained(shape, sides):
    nodes = {m: exact(counts(shape, m, 50_000)) for m in WIDE}
    shift = Uncertainty(
        "jes", *[{"s": exact(counts(shape, 172.5 + d, 50_000))} for d in (1, -1)][:sides]
    )
    for seed in range(3):
        data = exact(np.random.default_rng(seed).poisson(counts(shape, 180, 50_000)), 1)
        value, error = measured(topstat.build_model(signal(nodes), data, [shift]))
        assert error == pytest.approx(1, rel=0.1)
        assert value == pytest.approx(180, abs=0.4)


def test_a_variations_noise_does_not_constrain_it():
    rng = np.random.default_rng(3)
    events = {m: rng.normal(m, 10, 20_000) for m in CLOSE}
    sides = ({"s": filled(events[172.5] + d)} for d in (0.5, -0.5))
    samples = signal({m: filled(each) for m, each in events.items()})
    _, error = measured(topstat.build_model(samples, None, [Uncertainty("jes", *sides)]))
    assert error == pytest.approx(np.hypot(0.5, 0.08), rel=0.1)


def test_a_real_change_of_shape_is_kept():
    nominal = counts("gaussian", 172.5)
    ripple = 1 + 0.05 * np.cos(np.arange(26) * 2.0)
    samples = signal({m: exact(counts("gaussian", m), 1e4) for m in CLOSE})
    sides = ({"s": exact(nominal * ripple**power, 1e4)} for power in (1, -1))
    model = topstat.build_model(samples, None, [Uncertainty("ripple", *sides)])
    change = model.expected({"ripple": 1})[:26] / model.expected({})[:26]
    assert change[6:19] == pytest.approx(ripple[6:19], abs=1e-3)


@pytest.mark.parametrize(("masses", "truth"), [(WIDE, 179), (CLOSE, 173.6)])
def test_stock_pyhf_and_the_saved_model_give_the_same_interval(masses, truth, tmp_path):
    rng = np.random.default_rng(4)
    events = {m: rng.normal(m, 10, 3000) for m in masses}
    samples = signal({m: filled(each, 2.0) for m, each in events.items()})
    samples["b"] = filled(rng.uniform(110, 240, 2000))
    shift = Uncertainty(
        "jet  scale #1", *({"s": filled(events[172.5] + d, 2.0)} for d in (0.8, -0.8))
    )
    data = filled(np.append(rng.normal(truth, 10, 6000), rng.uniform(110, 240, 2000)))
    model = topstat.build_model(samples, data, [shift])
    assert model.specification.formulas
    value, error = measured(model)
    model.save(tmp_path / "model.json")
    assert measured(topstat.load(tmp_path / "model.json")) == pytest.approx((value, error))
    found = in_stock_pyhf(model.to_workspace())
    assert abs(found[0] - value) < 0.1 * error
    assert found[1] == pytest.approx(error, rel=0.1)


def test_a_workspace_of_many_events_holds_around_distant_data():
    nodes = {m: exact(counts("skewed", m, 1e8)) for m in WIDE}
    model = topstat.build_model(signal(nodes), exact(counts("skewed", 182, 1e8), 1))
    value, error = measured(model)
    again = measured(model.to_workspace().model())
    assert abs(again[0] - value) < 0.15 * error
    assert again[1] == pytest.approx(error, rel=0.05)


def bent(mass):
    return mass + 0.01 * (mass - 172.5) ** 2 + 0.001 * (mass - 172.5) ** 3


def test_three_samples_say_what_they_could_not_test():
    straight = topstat.leave_one_out(signal({m: exact(counts("gaussian", m)) for m in WIDE}))
    assert straight.holds
    assert "cannot be seen" in str(straight)
    samples = signal({m: exact(counts("gaussian", bent(m))) for m in WIDE})
    test = topstat.leave_one_out(samples)
    assert test.holds is None
    assert "add a fourth" in str(test)
    # The outer two put the middle one 0.01 × 12.5² too high, and move 1.156 times too fast.
    bias = -1.5625 / 1.156
    assert test.points[0].bias.value == pytest.approx(bias, rel=0.02)
    part = topstat.breakdown(topstat.build_model(samples)).groups["morphing"]
    assert part.additive == pytest.approx(abs(bias) / 4, rel=0.1)


def test_more_samples_correct_a_bend():
    nodes = {m: exact(counts("gaussian", bent(m))) for m in np.linspace(160, 185, 7)}
    value, error = measured(
        topstat.build_model(signal(nodes), exact(counts("gaussian", bent(178.6)), 1))
    )
    assert abs(value - 178.6) < 0.1 * error


def test_bins_too_wide_to_show_the_peak_do_not_pass():
    edges = np.linspace(110, 240, 8)
    nodes = {m: exact(counts("gaussian", m, edges=edges), edges=edges) for m in WIDE}
    test = topstat.leave_one_out(signal(nodes))
    assert test.holds is None
    assert "too wide" in str(test)


@pytest.mark.parametrize("values", [(-2, 0, 2), (-2, -1, 0, 2)])
def test_an_eft_coefficient_gets_its_polynomial(values):
    x = np.linspace(0, 1, 26)

    def spectrum(c):
        return 5000 * np.exp(-3 * x) * (1 + c * (0.1 + 0.2 * x) + c**2 * (0.05 + 0.3 * x**2))

    morph = Morph("c", 0, {c: exact(spectrum(c)) for c in values}, rate=True)
    assert not morph.is_horizontal
    assert morph.at(1.3)["a"].values == pytest.approx(spectrum(1.3))


def test_a_mass_that_changes_the_rate_still_moves():
    def spectrum(m):
        return counts("gaussian", m) * (172.5 / m) ** 4

    morph = Morph("m", 172.5, {m: exact(spectrum(m)) for m in WIDE}, rate=True)
    assert morph.at(178)["a"].values[8:19] == pytest.approx(spectrum(178)[8:19], rel=0.01)


def with_useless(mass, size, rng):
    return {"x": rng.normal(mass, 10, size)} | {n: rng.normal(size=size) for n in ("u", "v", "w")}


def test_automatic_bins_go_where_the_information_is():
    rng, edges = np.random.default_rng(5), {"x": EDGES} | dict.fromkeys("uvw", (-9, -0.5, 0.5, 9))
    nodes = {m: {"a": Histogram.fill(with_useless(m, 40_000, rng), edges)} for m in CLOSE[::2]}
    morph = Morph("m", 172.5, nodes)
    bins = topstat.informative_bins(morph, bins=20)
    assert bins["a"].bins <= 20
    sample = Sample(morph.rebinned(bins), "n", statistics=False)
    _, error = measured(topstat.build_model({"s": sample}))
    # The slope is measured to 2%, and equal shares would leave x two bins and cost 25%.
    assert error == pytest.approx(10 / np.sqrt(40_000), rel=0.08)
    with pytest.raises(InputError, match="positive"):
        topstat.informative_bins(morph, bins=0)
    with pytest.raises(InputError, match="no channel 'b'"):
        morph.rebinned({"b": bins["a"]})


def test_every_automatic_bin_keeps_its_simulated_events():
    rng, edges = np.random.default_rng(6), np.linspace(110, 240, 131)
    morph = Morph("m", 172.5, {m: filled(rng.normal(m, 10, 20_000), 1.0, edges) for m in WIDE})
    background = filled(rng.uniform(110, 240, 300), 100.0, edges)
    bins = topstat.informative_bins(morph, [background])["a"]
    assert 2 < bins.bins <= 300 / 15
    assert background["a"].rebinned(bins).values.min() > 0


def test_the_totals_noise_is_the_reference_samples():
    rng = np.random.default_rng(7)
    nodes = {m: filled(rng.normal(m, 10, 2500), 40.0) for m in CLOSE}
    model = topstat.build_model(
        {"s": replace(signal(nodes)["s"], normfactors="mu")}, poi=["m", "mu"]
    )
    assert topstat.fit(model)["mu"].error == pytest.approx(1 / np.sqrt(2500), rel=0.2)


def test_a_shape_that_the_density_misses_is_not_taken_for_a_change():
    """A narrow ridge on a broad combinatorial part."""
    rng, edges = np.random.default_rng(8), {"x": np.linspace(100, 300, 41), "y": EDGES}

    def events(mass, size):
        z = rng.normal(size=(2, size))
        x = np.where(rng.random(size) < 0.6, mass + 8 * z[0], 100 + rng.gamma(3, 30, size))
        return Histogram.fill({"x": x, "y": mass + 6.4 * z[0] + 4.8 * z[1]}, edges)

    morph = Morph(
        "m", 172.5, {m: {"a": 0.2 * events(m, 50_000)} for m in np.linspace(166.5, 178.5, 5)}
    )
    bins = topstat.informative_bins(morph)
    data = {"a": events(174, 10_000).rebinned(bins["a"])}
    value, error = measured(topstat.build_model({"s": Sample(morph.rebinned(bins), "n")}, data))
    assert error == pytest.approx(8 / np.sqrt(10_000), rel=0.12)
    assert abs(value - 174) < 4 * error


def test_samples_that_number_their_events_alike_have_independent_totals():
    rng, pulls = np.random.default_rng(9), []
    for _ in range(30):
        sizes = {m: rng.poisson(5000 * (172.5 / m) ** 5) for m in np.linspace(166.5, 178.5, 5)}
        nodes = {m: filled(rng.normal(170, 10, size)) for m, size in sizes.items()}
        found = Morph("m", 172.5, nodes, rate=True).at(174)["a"]
        error = np.linalg.norm(found.spread.sum(axis=1))
        pulls.append((found.total - 5000 * (172.5 / 174) ** 5) / error)
    assert np.sqrt(np.mean(np.square(pulls))) == pytest.approx(1, abs=3 / np.sqrt(60))


def test_a_move_too_large_to_follow_is_refused():
    samples = signal({m: exact(counts("gaussian", m)) for m in WIDE})
    shift = Uncertainty("jes", *({"s": exact(counts("gaussian", 172.5 + d))} for d in (6, -6)))
    with pytest.raises(InputError, match="jes moves the peak much as m does"):
        topstat.build_model(samples, None, [shift])


def test_moves_that_cancel_leave_the_peak_as_it_was():
    def at(mass):
        return {"s": exact(counts("gaussian", mass, 200_000))}

    samples = signal({m: at(m)["s"] for m in CLOSE})
    shifts = [Uncertainty(name, at(173.2), at(171.8)) for name in "ab"]
    model = topstat.build_model(samples, None, shifts)
    for each in (model, model.to_workspace().model()):
        nominal, moved = (each.expected(point)[:26] for point in ({}, {"a": 1.5, "b": -1.5}))
        # Each one's own second order would give a χ² of 50.
        assert np.sum((moved - nominal) ** 2 / nominal) < 0.05


def over_wrong_assignments(mass, share=0.6, width=10):
    """A peak that moves, on a broad part that does not."""
    peak, broad = stats.norm(mass, width), stats.gamma(4, 90, 22)
    return 20_000 * np.diff(share * peak.cdf(FINE) + (1 - share) * broad.cdf(FINE))


@pytest.mark.parametrize(("share", "width"), [(0.6, 10), (0.1, 3)])
def test_a_peak_moves_over_a_part_that_stays(share, width):
    def at(mass, simulation=100.0):
        return exact(over_wrong_assignments(mass, share, width), simulation, FINE)

    masses = 172.5 + width * np.linspace(-1.25, 1.25, 5)
    truth = 172.5 + 0.95 * width
    model = topstat.build_model(signal({m: at(m) for m in masses}), at(truth, 1))
    value, error = measured(model)
    assert abs(value - truth) < 0.15 * error
    assert not topstat.fit(model).poor_fit


def test_a_variation_of_the_part_that_stays_does_not_move():
    def at(mass, share=0.6, simulation=100.0):
        return exact(over_wrong_assignments(mass, share), simulation, FINE)

    samples = signal({m: at(m) for m in np.linspace(160, 185, 5)})
    share = Uncertainty("share", {"s": at(172.5, 0.66)}, {"s": at(172.5, 0.54)})
    model = topstat.build_model(samples, at(182, 0.66, 1), [share])
    value, error = measured(model)
    assert abs(value - 182) < 0.2 * error
    assert topstat.fit(model)["share"].value == pytest.approx(1, abs=0.1)


def test_an_independent_variation_that_mimics_the_mass_keeps_its_error():
    """It shifts the peak by 25 statistical errors, and fills bins that the nominal leaves empty."""
    rng, errors = np.random.default_rng(10), []
    for _ in range(15):
        samples = signal({m: filled(rng.normal(m, 10, 20_000)) for m in WIDE})
        varied = filled(rng.normal(174.3, 10, 20_000))["a"].to_hist()
        other = Uncertainty("other", {"s": {"a": varied}}, independent=True)
        errors.append(measured(topstat.build_model(samples, None, [other]))[1])
    # Each shift is known to 0.1.
    assert np.median(errors) == pytest.approx(1.8, abs=0.13)


def test_python_adds_the_error_that_a_noisy_variation_hides():
    rng = np.random.default_rng(11)
    nominal, varied = (filled(rng.normal(172.5, 10, n), 20_000 / n) for n in (200_000, 2000))
    other = Uncertainty("other", {"s": {"a": 1.1 * varied["a"]}}, independent=True)
    for build in (topstat.build_model, lambda *a, **k: topstat.build_workspace(*a, **k).model()):
        model = build({"s": Sample(nominal, "mu")}, None, [other], poi="mu")
        assert "noise_of_variations" in model.parameters.names


def two_parts(rng, size, mass, scale=1.0, width=4.0, skewed=False):
    z = 2 - rng.gamma(4, size=size) / 2 if skewed else rng.normal(size=size)
    broad = 100 + 17.5 * rng.gamma(4, size=size)
    return scale * np.where(rng.random(size) < 0.3, mass + width * z, broad)


def of_two_parts(seed, size, **varied):
    """The samples, and the reference's own events with each of the `varied` settings."""
    edges, masses = np.linspace(100, 300, 101), np.linspace(166.5, 178.5, 5)
    common = varied.pop("common", {})

    def fill(index, **changes):
        values = two_parts(
            np.random.default_rng([seed, index]), size, masses[index], **common | changes
        )
        return filled(values, 10_000 / size, edges)

    morph = Morph("m", 172.5, {m: fill(i) for i, m in enumerate(masses)})
    bins = topstat.informative_bins(morph)["a"]
    ((key, values),) = varied.items()
    sides = [{"s": {"a": fill(2, **{key: each})["a"].rebinned(bins)}} for each in values]
    return {"s": Sample(morph.rebinned({"a": bins}), "n")}, sides, bins


def test_a_scale_follows_a_narrow_peak_away_from_the_reference():
    samples, sides, bins = of_two_parts(0, 400_000, scale=(1.008, 0.992))
    size, misses = 2_000_000, []
    for mass in (170, 172.5, 175):
        values = two_parts(np.random.default_rng(1), size, mass, 1.012)
        data = {"a": filled(values, 10_000 / size, np.linspace(100, 300, 101))["a"].rebinned(bins)}
        value, error = measured(topstat.build_model(samples, data, [Uncertainty("jes", *sides)]))
        misses.append((value - mass) / error)
    assert np.ptp(misses) < 0.4


def test_a_scale_that_is_measured_but_too_large_is_refused():
    samples, sides, _ = of_two_parts(0, 50_000, scale=(1.02, 0.98))
    with pytest.raises(InputError, match="too far to be profiled"):
        topstat.build_model(samples, None, [Uncertainty("jes", *sides)])


def test_a_narrower_peak_brings_nothing_into_its_empty_tail():
    for seed in range(12):
        samples, sides, _ = of_two_parts(
            seed, 50_000, width=(5.4, 4.6), common={"width": 5, "skewed": True}
        )
        model = topstat.build_model(samples, sides[0]["s"], [Uncertainty("width", *sides)])
        assert topstat.fit(model)["width"].value == pytest.approx(0.9, abs=0.3)


def test_ready_made_histograms_show_their_own_noise():
    rng, errors = np.random.default_rng(12), []
    for _ in range(9):
        events = {m: rng.normal(m, 10, 20_000) for m in WIDE}
        samples = signal({m: {"a": filled(each)["a"].to_hist()} for m, each in events.items()})
        sides = ({"s": {"a": filled(events[172.5] + d)["a"].to_hist()}} for d in (1, -1))
        errors.append(measured(topstat.build_model(samples, None, [Uncertainty("jes", *sides)]))[1])
    assert np.median(errors) == pytest.approx(1, abs=0.1)


def test_a_measured_variation_brings_its_noise_into_the_error():
    """The data find the wider peak. Its 2,000 events leave its position open by 11/√2000."""
    rng, errors = np.random.default_rng(13), []
    for _ in range(9):
        samples = signal({m: filled(rng.normal(m, 10, 200_000), 0.1) for m in WIDE})
        varied = filled(rng.normal(172.5, 11, 2000), 10.0)["a"].to_hist()
        wider = Uncertainty("wider", {"s": {"a": varied}}, independent=True)
        errors.append(measured(topstat.build_model(samples, None, [wider]))[1])
    assert np.median(errors) == pytest.approx(np.hypot(11 / np.sqrt(2000), 0.07), rel=0.25)


def test_a_scale_carries_a_change_of_resolution_along():
    def peak(mass=172.5, scale=0, resolution=0):
        """The resolution widens the core alone, so it is no stretch of the whole."""
        edges = EDGES / (1 + 0.02 * scale)
        core = stats.norm(mass, 10 * (1 + 0.1 * resolution)).cdf(edges)
        return exact(20_000 * np.diff(0.7 * core + 0.3 * stats.norm(mass, 25).cdf(edges)))

    morph = topstat.Morph("m", 172.5, {m: peak(m) for m in (160, 166, 172.5, 179, 185)})
    varied = [
        topstat.Uncertainty(name, *({"s": peak(**{name: x})} for x in (0.5, -0.5)))
        for name in ("scale", "resolution")
    ]
    model = topstat.build_model({"s": topstat.Sample(morph, "n")}, None, varied)
    found, true = 0, 0
    for a, b in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        values = model.parameters.values({"m": 176, "scale": a, "resolution": b})
        (own,) = model.yields(values).values()
        (seen,) = peak(176, a / 2, b / 2).values()
        found, true = found + a * b * own["s"], true + a * b * seen.values()
    # Added up one by one, the systematics would give none of it.
    assert np.linalg.norm(found - true) < 0.2 * np.linalg.norm(true)


@pytest.mark.parametrize("seed", range(4))
def test_a_variation_along_a_flat_axis_is_kept_at_every_mass(seed):
    rng, size = np.random.default_rng(seed), 10_000
    bins = {"x": np.linspace(60, 300, 11), "w": np.linspace(20, 140, 9), "c": np.linspace(-1, 1, 6)}
    events = {
        mass: {"x": rng.normal(mass, 20, size), "w": rng.normal(80, 10, size)}
        | {"c": rng.uniform(-1, 1, size), "weight": np.full(size, 0.03)}
        for mass in (155, 165, 175, 185, 195)
    }

    def spectra(own, slope=0.0):
        tilted = own | {"weight": own["weight"] * (1 + slope * own["c"])}
        return {"all": topstat.Histogram.fill(tilted, bins)}

    morph = topstat.Morph("m", 175, {mass: spectra(own) for mass, own in events.items()})
    tilt = topstat.Uncertainty("tilt", *({"s": spectra(events[175], x)} for x in (0.2, -0.2)))
    model = topstat.build_model({"s": morph}, None, [tilt])
    for mass in (160, 175, 190):
        flat, tilted = (
            model.yields(model.parameters.values({"m": mass, "tilt": x}))["all"]["s"]
            .reshape(-1, 5)
            .sum(axis=0)
            for x in (0, 1)
        )
        assert tilted / flat == pytest.approx(1 + 0.2 * np.linspace(-0.8, 0.8, 5), abs=0.02)

import numpy as np
import pytest
from scipy.stats import norm

import topstat
from topstat import Events, Histogram, Morph, OwnModel, Sample, Systematic
from topstat.ensembles.counts import ExpectedCounts
from topstat.fitting.template_noise import TemplateNoise
from topstat.histograms.histogram import as_binning

EDGES = np.linspace(-4, 4, 17)
BINS = as_binning({"x": EDGES})


def peak(centre):
    return 10_000 * np.diff(norm.cdf(EDGES, centre))


def model_of(nodes):
    morph = Morph("m", 0.0, {value: {"a": each} for value, each in nodes.items()}, degree=2)
    workspace = topstat.build_workspace({"s": Sample(morph, "norm", statistics=False)})
    return morph, workspace.model()


@pytest.fixture(scope="module")
def model():
    return model_of({value: Histogram(BINS, peak(value)) for value in (-0.2, 0.0, 0.2)})[1]


def moved(shift):
    return ExpectedCounts({"a": peak(shift)})


SHIFTS = np.array([0.012, -0.008, 0.003, -0.02])
FAMILIES = {
    "replicas": SHIFTS.std(ddof=1),
    "hessian": np.hypot(0.01, 0.0115),
    "symmetric-hessian": np.linalg.norm(SHIFTS),
    "envelope": 0.02,
}


def test_asimov_shifts_are_the_injected_ones_and_the_toys_medians(model):
    members = list(map(moved, SHIFTS))
    systematics = [Systematic(k, nominal=moved(0), members=members, combine=k) for k in FAMILIES]
    systematics.append(Systematic("sides", moved(0.03), moved(-0.01), moved(0), confidence=90))
    asimov, toys = (
        topstat.ensemble(model, systematics=systematics, toys=1000, asimov=mode).summary
        for mode in (True, False)
    )
    for name, size in (FAMILIES | {"sides": 0.02 / 1.645}).items():
        assert asimov.systematics[name].value == pytest.approx(size, rel=0.02)
        found = toys.systematics[name]
        assert found.value == pytest.approx(asimov.systematics[name].value, abs=3 * found.error)
        assert found.error < 0.05 * size
    width = toys.points[0].width
    assert asimov.expected_error.value == pytest.approx(width.value, abs=3 * width.error)


@pytest.mark.parametrize("paired", [True, False])
def test_a_shift_scatters_by_its_bootstrap_error(model, paired):
    rng, systematics = np.random.default_rng(0), []
    for index in range(150):
        x = rng.normal(size=5000)
        other = (x if paired else rng.normal(size=5000)) + 0.02
        nominal, varied = (2 * Histogram.fill(Events({"x": each}), BINS) for each in (x, other))
        counts = {"a": peak(0) + varied.values - nominal.values}
        source = ExpectedCounts(counts, spread={"a": varied.spread - nominal.spread})
        systematics.append(Systematic(str(index), source, nominal=moved(0), at_least_error=True))
    summary = topstat.ensemble(model, systematics=systematics, toys=8, asimov=True).summary
    shifts = summary.systematics.values()
    pulls = [(shift.value - 0.02) / shift.error for shift in shifts]
    assert np.sqrt(np.mean(np.square(pulls))) == pytest.approx(1, abs=3 / np.sqrt(300))
    assert all(shift.quoted == max(abs(shift.value), shift.error) for shift in shifts)
    assert summary.systematic_total.value == pytest.approx(
        np.linalg.norm([s.quoted for s in shifts])
    )


def test_the_share_of_noise_is_what_noisy_templates_add_to_the_information(model):
    def error(of):
        return topstat.ensemble(of, OwnModel(), toys=8, asimov=True).summary.expected_error.value

    rng, predicted, information = np.random.default_rng(1), [], []
    for _ in range(30):
        samples = {v: Events({"x": rng.normal(v, 1, 1000)}) for v in (-0.2, 0.0, 0.2)}
        bins = {"x": np.linspace(-2, 2, 41)}
        morph, noisy = model_of({v: 10 * Histogram.fill(e, bins) for v, e in samples.items()})
        spread = {"a": morph.slopes(0.0)["a"][1:]}
        found, share = TemplateNoise.of(noisy, {"m": spread}).shares()["m"]
        assert found == pytest.approx(error(noisy), rel=0.01)
        predicted.append((1 - share) / found**2)
        information.append(1 / found**2)
    # A unit Gaussian cut at ±2 has this much information on its centre.
    true = 10_000 * (norm.cdf(2) - norm.cdf(-2) - 4 * norm.pdf(2))
    assert np.mean(information) > 1.4 * true
    assert np.mean(predicted) == pytest.approx(true, abs=3 * np.std(predicted) / np.sqrt(30))

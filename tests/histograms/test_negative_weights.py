import numpy as np
import pyhf
import pytest

import topstat
from topstat import Histogram, Morph, Sample, Uncertainty

BINS = {"x": np.linspace(60, 100, 9)}


def filled(x, weights):
    return Histogram.fill({"x": x, "weight": weights}, BINS)


def test_a_fifth_of_negative_weights_gives_the_positive_samples_answer():
    rng = np.random.default_rng(0)
    z, surplus = rng.normal(0, 8, 30_000), rng.uniform(-30, 30, 10_000)
    data = {"a": filled(rng.normal(81, 8, 1000), np.ones(1000))}

    def fit(offsets, signs):
        nodes = {m: {"a": filled(m + offsets, signs / 30)} for m in (76.0, 80.0, 84.0)}
        scaled = [{"s": {"a": filled(k * (80 + offsets), signs / 30)}} for k in (1.002, 0.998)]
        samples = {"s": Sample(Morph("mass", 80, nodes), "norm")}
        workspace = topstat.build_workspace(samples, data, [Uncertainty("scale", *scaled)])
        return topstat.fit(workspace.model())["mass"]

    positive = fit(z, np.ones(len(z)))
    # The surplus is flat, so ignoring or dropping the signs would change the shape.
    signed = fit(
        np.hstack([z, surplus, surplus]), np.repeat([1.0, 1, -1], [30_000, 10_000, 10_000])
    )
    assert signed.value == pytest.approx(positive.value, abs=0.05 * positive.error)
    assert positive.error < signed.error < 1.05 * positive.error


def with_last_bin(signal, background, observed):
    def histogram(last, rest):
        values = np.append(np.full(7, rest), last)
        return {"a": Histogram(filled([70.0], [1.0]).binning, values, np.full(8, 0.04))}

    samples = {"s": Sample(histogram(signal, 10.0), "mu"), "b": histogram(background, 5.0)}
    return topstat.build_workspace(samples, histogram(observed, 15.0), poi="mu")


def test_one_samples_negative_bin_is_kept_as_pyhf_keeps_it():
    workspace = with_last_bin(3.0, -0.5, 2)
    result, peer = topstat.fit(workspace.model()), pyhf.Workspace(workspace.spec)
    best = pyhf.infer.mle.fit(peer.data(model := peer.model()), model)
    assert result["mu"].value == pytest.approx(best[model.config.poi_index], abs=2e-3)


@pytest.mark.parametrize("observed", [0, 1])
def test_a_bin_whose_weights_add_up_to_less_than_nothing_is_refused(observed):
    with pytest.raises(topstat.InputError, match=r"bin 7 of channel 'a'.*negative weights"):
        topstat.fit(with_last_bin(0.1, -0.5, observed).model())


@pytest.mark.parametrize("part", ["both", "rate"])
@pytest.mark.parametrize("term", [[-3, -2, -1], [-3, 1, 2], [-1, 4, 4]])
def test_a_rate_scales_negative_bins_like_the_others(term, part):
    binning = Histogram.fill({"x": [0.5]}, {"x": np.arange(4.0)}).binning
    base, term = np.full(3, 1e6), 1e5 * np.array(term)
    samples = {
        "base": Sample({"a": Histogram(binning, base)}, statistics=False),
        "term": Sample({"a": Histogram(binning, term)}, "mu", statistics=False),
    }
    rate = Uncertainty("rate", {"term": 1.1}, {"term": 1 / 1.1}, part=part)
    model = topstat.build_model(samples, None, [rate], poi="mu")
    assert model.expected({"mu": 1, "rate": 1})[:3] == pytest.approx(base + 1.1 * term)
    statistical = np.sum(term**2 / (base + term)) ** -0.5
    assert topstat.fit(model)["mu"].error == pytest.approx(
        np.hypot(statistical, np.log(1.1)), rel=0.02
    )

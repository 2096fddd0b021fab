"""Working points, the flavour fit and tagged events, on jets of known distributions."""

import itertools

import numpy as np
import pyhf
import pytest

import topstat
from topstat import Cuts, Events, FlavourFit, InputError
from topstat.tagging import Measured, compound, efficiencies, tagged_events, tagged_templates

CUTS = Cuts({"tag_light": (0.5, np.inf)})
EXPECTED = {"b": 8000, "charm": 2000, "light": 1000}
BINS = {"mass": [0, 0.5, 1, 1.5, 2, 3]}


def make_jets(size, seed, b_efficiency=0.875):
    """Outputs are uniform, but for a b jet's two and a charm jet's first, whose density is 3x²."""
    random = np.random.default_rng(seed)
    flavour = np.repeat([5, 4, 0], size)
    light, charm = random.random((2, 3 * size))
    power = np.log(0.5) / np.log(1 - b_efficiency)
    return Events(
        {
            "event_id": np.arange(3 * size) + (seed << 32),
            "flavour": flavour,
            "tag_light": light ** np.repeat([power, 1 / 3, 1], size),
            "tag_charm": charm ** np.repeat([1 / 3, 1, 1], size),
            "mass": random.gamma(np.repeat([8, 4, 1.5], size), 0.3),
        }
    )


def test_a_working_point_cuts_on_the_output_that_rejects_its_background():
    jets = make_jets(40_000, 1)
    cuts = topstat.working_point(jets, 0.875, charm_share=1)
    # With 1 − x³ of b jets above x on either output, only tag_charm tells charm apart.
    assert cuts.ranges["tag_charm"][0] == pytest.approx(0.5, abs=0.02)
    found = efficiencies(make_jets(40_000, 2), cuts)
    first, second = (low for low, _ in cuts.ranges.values())
    truths = [
        (1 - first**3) * (1 - second**3),
        (1 - first**3) * (1 - second),
        (1 - first) * (1 - second),
    ]
    for (value, error), truth in zip(found.values(), truths, strict=True):
        assert error == pytest.approx(np.sqrt(truth * (1 - truth) / 40_000), rel=0.05)
        assert value == pytest.approx(truth, abs=4 * error)
    assert efficiencies(jets, cuts)["b"].value >= 0.875


def as_expected(jets):
    sizes = np.repeat(list(EXPECTED.values()), len(jets) // 3)
    return jets.with_columns({"weight": sizes * 3 / len(jets)})


def test_the_fit_finds_the_ratio_of_two_known_efficiencies_as_pyhf_does():
    method = FlavourFit(make_jets(100_000, 1), CUTS, EXPECTED, BINS)
    workspace = method.workspace(as_expected(make_jets(100_000, 2, b_efficiency=0.8)))
    fit = topstat.fit(workspace.model())
    noise = np.sqrt(2) * method.template_error()
    assert fit["scale_factor"].value == pytest.approx(0.8 / 0.875, abs=4 * noise)
    assert noise < 0.004

    stock = pyhf.Workspace(workspace.spec)
    model = stock.model()
    best, twice_nll = pyhf.infer.mle.fit(stock.data(model), model, return_fitted_val=True)
    physical = workspace.binning.poi
    found = physical.reference + physical.unit * best[model.config.poi_index]
    assert found == pytest.approx(fit["scale_factor"].value, abs=0.1 * fit["scale_factor"].error)
    assert twice_nll == pytest.approx(fit.twice_nll, abs=0.02)


def test_the_templates_error_is_the_spread_over_new_templates():
    data, repeats = as_expected(make_jets(100_000, 99)), 40
    methods = [FlavourFit(make_jets(5000, seed), CUTS, EXPECTED, BINS) for seed in range(repeats)]
    values = [topstat.fit(each.workspace(data).model())["scale_factor"].value for each in methods]
    assert np.std(values) == pytest.approx(
        methods[0].template_error(), rel=3 / np.sqrt(2 * repeats)
    )


def test_the_b_templates_keep_their_own_noise():
    jets = make_jets(5000, 1)
    channels = FlavourFit(jets, CUTS, EXPECTED, BINS).workspace().spec["channels"]
    for sample in (each for channel in channels for each in channel["samples"]):
        (errors,) = (each["data"] for each in sample["modifiers"] if each["type"] == "staterror")
        weight = EXPECTED[sample["name"]] / 5000
        assert np.square(errors) == pytest.approx(weight * np.array(sample["data"]), rel=1e-3)


def test_a_pool_has_the_injected_efficiency():
    jets = make_jets(5000, 1)
    b = FlavourFit(jets, CUTS, EXPECTED, BINS).pool(jets, 0.97).components[0].events
    injected = np.average(CUTS.passes(b), weights=b.weights)
    assert injected == pytest.approx(0.97 * efficiencies(jets, CUTS)["b"].value)


def test_scale_factors_compound():
    assert compound(Measured(0.9, 0.036), Measured(2, 0.06)) == pytest.approx((1.8, 0.09))


JETS = Events(
    {
        "event_id": [7, 3, 7, 7],
        "flavour": [5, 5, 4, 0],
        "tag_probability": [1, 1, 0.5, 0.25],
        "weight": [2, 3, 1, 0.5],
        "tag_light": [0.9, 0.9, 0.9, 0.1],
        "jets": [4, 3, 4, 4],
    }
)


def test_an_events_weight_is_its_chance_of_a_tag():
    chances = [0.8, 0.5, 0.25 * 2]
    outcomes = [each for each in itertools.product([0, 1], repeat=3) if any(each)]
    any_tag = sum(np.prod(np.where(each, chances, np.subtract(1, chances))) for each in outcomes)
    events = tagged_events(JETS, {"b": 0.8, "light": 2})
    assert events.weights == pytest.approx([3 * 0.8, 2 * any_tag])
    assert tagged_events(JETS, {"b": 0.8}, cuts=CUTS).weights == pytest.approx([2.4, 2 * 0.9])


def test_a_scale_factor_becomes_an_uncertainty():
    channels = {"all": {"jets": [3, 4, 5]}}
    samples, (varied,) = tagged_templates(
        {"tt": JETS}, {"b": Measured(0.8, 0.1)}, channels, cuts=CUTS
    )
    assert samples["tt"]["all"].values == pytest.approx([2.4, 1.8])
    assert varied.name == "b_tag"
    assert varied.up["tt"]["all"].values == pytest.approx([2.7, 1.9])
    assert varied.down["tt"]["all"].values == pytest.approx([2.1, 1.7])


FEW = make_jets(200, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: topstat.working_point(FEW, 90), "at most 1"),
        (lambda: topstat.working_point(FEW.take(slice(400)), 0.9), "no light jets"),
        (lambda: tagged_events(JETS.with_columns({"flavour": [5, 5, 4, 21]}), {}), "holds 21"),
        (lambda: tagged_events(JETS, {"c": 1}), "no flavour 'c'"),
        (lambda: FlavourFit(FEW, CUTS, {"b": 1}, BINS), "for each of b, charm, light"),
        (lambda: FlavourFit(FEW, Cuts({"mass": (0, 99)}), EXPECTED, BINS).workspace(), "all b"),
        (lambda: FlavourFit(FEW, CUTS, EXPECTED, BINS).pool(FEW, 1.4), "between 0 and 1"),
        (lambda: compound(Measured(0, 1)), "must be positive"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()

import awkward as ak
import numpy as np
import pytest
from scipy import stats

from topstat import Events, InputError
from topstat.events.expressions import passes
from topstat.events.identity import split, uniform
from topstat.events.selection import keep_jets
from topstat.events.tag_rates import expand_tags
from topstat.events.variations import scale_jets

TAGGERS = {"jet_svx": "p_svx", "jet_slt": "p_slt"}


def test_kept_jets_are_ordered_in_every_column():
    events = Events(
        {
            "jet_n": [3, 0, 1],
            "jet_pt": ak.Array([[20.0, 5.0, 40.0], [], [7.0]]),
            "jet_label": ak.Array([[1, 2, 3], [], [4]]),
        }
    )
    kept = keep_jets(events, "jet_pt > 10")
    assert kept["jet_pt"].tolist() == [[40, 20], [], []]
    assert kept["jet_label"].tolist() == [[3, 1], [], []]
    with pytest.raises(InputError, match="for each jet"):
        keep_jets(events, "jet_n > 1")


def test_missing_energy_follows_scaled_jets():
    events = Events(
        {
            "jet_pt": ak.Array([[100.0, 50.0]]),
            "jet_phi": ak.Array([[0.0, np.pi / 2]]),
            "jet_mass": ak.Array([[10.0, 0.0]]),
            "met": [22.0],
            "met_phi": [0.0],
        }
    )
    scaled = scale_jets(events, 1.1)
    np.testing.assert_allclose(scaled["jet_pt"].tolist(), [[110, 55]])
    np.testing.assert_allclose(scaled["jet_mass"].tolist(), [[11, 0]])
    np.testing.assert_allclose([scaled["met"], scaled["met_phi"]], [[13], [np.arctan2(-5, 12)]])


def test_streams_are_uniform_and_independent():
    first, second = (uniform(np.arange(50_000), stream) for stream in (0, 1))
    assert stats.kstest(first, "uniform").pvalue > 1e-3
    for other in (second, np.roll(first, 1)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / np.sqrt(50_000)


def test_split_depends_on_identity_alone():
    events = Events({"event_id": np.arange(-5000, 5000)})
    training, test = split(events, 0.2)
    assert len(training) + len(test) == 10_000
    assert abs(len(test) - 2000) < 4 * 40
    _, test_of_part = split(events.take(slice(None, None, -2)), 0.2)
    assert set(test_of_part.identifiers) == {i for i in test.identifiers if i % 2}


@pytest.fixture(scope="module")
def taggable():
    random = np.random.default_rng(1)
    counts = random.integers(0, 7, 40_000)
    svx, slt = random.choice([0, 0.02, 0.4, 1], (2, counts.sum()), p=[0.2, 0.5, 0.28, 0.02])
    flavour = random.choice([0, 4, 5], counts.sum())
    jets = {"jet_pt": 30 + 0 * svx, "p_svx": svx, "p_slt": slt / 2, "jet_flavour": flavour}
    columns = {name: ak.unflatten(values, counts) for name, values in jets.items()}
    return Events({**columns, "weight": random.uniform(0.5, 1.5, len(counts))})


def test_tag_rate_weights_agree_with_random_tagging(taggable):
    expanded = expand_tags(taggable, TAGGERS)
    assert len(expanded) <= 4 * len(taggable)
    totals = np.bincount(expanded.identifiers, expanded.weights)
    np.testing.assert_allclose(totals, taggable.weights)
    random, tags = np.random.default_rng(2), {}
    for tag, rate in TAGGERS.items():
        p = ak.to_numpy(ak.flatten(taggable[rate]))
        tags[tag] = ak.unflatten(random.random(len(p)) < p, ak.num(taggable[rate]))
    brute = taggable.with_columns(tags)
    for cut in (
        "count(jet_svx[:4] > 0) == 1",
        "count(jet_svx > 0) == 3",
        "not any(jet_svx[:4] > 0) and count(jet_slt[:4] > 0) == 2",
        "not any(jet_svx > 0 or jet_slt > 0)",
        "jet_svx[0] > 0 and jet_slt[2] > 0",
        "jet_svx[-1] > 0 and jet_svx[0] == 0",
    ):
        expected = brute.weights * passes(cut, brute)
        found = np.bincount(expanded.identifiers, expanded.weights * passes(cut, expanded))
        difference = found - expected
        assert abs(difference.sum()) < 4 * np.sqrt(np.sum(difference**2)), cut


def test_drawn_tags_are_labelled_and_reproducible(taggable):
    events = taggable.with_columns({"event_id": taggable.identifiers}).take(slice(500))
    expanded = expand_tags(events, TAGGERS)
    rules = "jet_btag == (jet_svx > 0 or jet_slt > 0) and jet_svx != where(jet_flavour > 0, 2, 1)"
    assert passes(f"all({rules})", expanded).all()
    part = expand_tags(events.take(slice(100, None)), TAGGERS)
    assert part["jet_svx"].tolist() == expanded["jet_svx"][expanded.identifiers >= 100].tolist()

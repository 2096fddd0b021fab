import awkward as ak
import numpy as np
import pytest
from small_studies import rates, trained, write_root, written

import topstat

TEXT = """
[parameter]
name = "m"
reference = 172
[samples.tt]
role = "signal"
files = "tt.root:events"
[define]
ht = "sum(jet_pt)"
scaled = "stored / 2"
mixed = "HT / 2 + met"
[selection]
cuts = ["jet_pt[0] > 60", "tagged > 0.2"]
[observables]
OBSERVABLES
[methods.template]
bins = 4
[ensemble]
draw = "DRAW"
[systematics.it]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng, size = tmp_path_factory.mktemp("reach"), np.random.default_rng(0), 6000
    mass = rng.choice([160.0, 172, 184], size)
    jets = ak.from_regular(rng.normal(mass[:, None] / 2, 15, (size, 2)))
    table = {"m": mass, "jet_pt": jets, "jet_phi": jets % 3, "jet_mass": jets / 10}
    table |= {"stored": ak.sum(jets, axis=1), "lepton_pt": rng.normal(mass, 20)}
    table |= {name: rng.random(size) for name in ("met", "met_phi", "tagged", "unused")}
    table |= {"ones": np.ones(size), "HT": table["stored"], "Jet_pt": jets}
    write_root(folder / "tt.root", events=table, same=table)
    return folder


def analysis(folder, observables, systematic, draw="bins"):
    ranges = "\n".join(f"{name} = {{ range = [0, 400] }}" for name in observables.split())
    return written(folder, TEXT.replace("OBSERVABLES", ranges).replace("DRAW", draw) + systematic)


@pytest.mark.parametrize("draw", ["bins", "events"])
@pytest.mark.parametrize(
    ("observables", "systematic", "message"),
    [
        ("stored", "up.jet_scale = 1.03", "jet_scale does not move the fitted stored"),
        ("scaled", "up.jet_scale = 1.03", 'replace = { stored = "stored_up" }'),
        ("ht stored", "up.jet_scale = 1.03", "does not move the fitted stored"),
        ("stored", 'up.replace.jet_pt = "jet_pt * 1.03"', "replacing jet_pt does not move"),
        ("mixed", "up.jet_scale = 1.03", "does not move HT, which is stored"),
        ("ht", 'up.replace.unused = "unused * 2"', "reads unused"),
        ("ht", 'up.jet_scale = 1.03\ndown.replace.unused = "0"', "reads unused"),
        ("ht", 'up.weight = "ones"', "changes no fitted observable"),
        ("ht", 'up.weight = "ones"\ntreatment = "profiled"', "changes no fitted observable"),
        ("ht", 'up.tree = "same"', "changes no fitted observable"),
        ("ht", 'up.cut = "tagged > 0.1"', "changes no fitted observable"),
        ("stored", 'up.replace.stored = "stored * ones"', "changes no fitted observable"),
    ],
)
def test_a_variation_that_reaches_nothing_is_refused(
    folder, observables, systematic, message, draw
):
    (problem,) = topstat.check(analysis(folder, observables, systematic, draw)).problems
    assert problem.startswith("systematics.it: ")
    assert message in problem


@pytest.mark.parametrize("draw", ["bins", "events"])
@pytest.mark.parametrize(
    ("observables", "systematic"),
    [
        ("ht", "up.jet_scale = 1.03"),
        ("lepton_pt", "up.jet_scale = 1.03"),
        ("scaled", 'up = { jet_scale = 1.03, replace.stored = "stored * 1.03" }'),
        ("stored", 'up.jet_scale = 1.03\nunaffected = "stored"'),
        ("stored", 'up.replace.tagged = "tagged * 1.1"'),
        ("stored", 'up.replace.stored = "stored + 1e-9"'),
        ("stored", 'up.cut = "tagged > 0.3"'),
        ("stored", 'up.weight = "1.1 * ones"\ndown.weight = "ones"'),
        ("stored", "up = 1.1"),
    ],
)
def test_sound_variations_pass(folder, observables, systematic, draw):
    assert topstat.check(analysis(folder, observables, systematic, draw)).problems == ()


def test_a_change_of_acceptance_alone_has_its_true_size(folder):
    path = analysis(folder, "stored", 'up.jet_scale = 1.03\npart = "rate"\ntreatment = "profiled"')
    events = topstat.read(f"{folder}/tt.root:events").at("m", 172)
    leading = np.asarray(events["jet_pt"][:, 0])[events["tagged"] > 0.2]
    truth = np.sum(1.03 * leading > 60) / np.sum(leading > 60)
    assert rates(trained(path), "it")["tt", "all"][0] == pytest.approx(truth)


@pytest.mark.parametrize(("cut", "name"), [("HT > 170", "HT"), ("Jet_pt[1] > 80", "Jet_pt")])
def test_a_cut_on_stored_jets_is_refused(folder, cut, name):
    path = analysis(folder, "ht", "up.jet_scale = 1.03\n")
    text = path.read_text().replace("tagged > 0.2", cut)
    (problem,) = topstat.check(written(folder, text)).problems
    assert f"does not move {name}," in problem
    assert not topstat.check(written(folder, text + f'unaffected = "{name}"')).problems

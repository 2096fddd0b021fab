"""What `topstat combine` prints, hides and refuses."""

import json
import math
from dataclasses import replace
from pathlib import Path

import analytic
import numpy as np
import pytest
from combined_inputs import channel, counting, cross_section, mass_model, peak, result
from workspace_examples import normfactor, normsys

import topstat
from topstat.blinding import hidden_offsets
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.morphing_checks import model_with_morphing_checks, morphing_checks
from topstat.ensembles.verdict import VerdictCheck
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.model.binned.morphing import Basis, Morphing
from topstat.model.binned.specification import Channel, Specification, Template

BOTH = "combine", "ee.json", "mm.json", "--out", "both.json"


@pytest.fixture
def command(topstat_command):
    cross_section({"ee": channel(1, normsys("b_tag", 0.9, 1.1))}).save("ee.json")
    cross_section({"mm": channel(2, normsys("BTag", 0.9, 1.1))}).save("mm.json")
    return topstat_command


def with_notes(model, **changes):
    return HistogramModel(replace(model.as_set(), **changes))


def test_it_says_what_is_shared(command):
    done = command(*BOTH, "--plot", "agreement.png", "--style", "CMS")
    assert done.status == 0
    assert "b_tag (ee) and BTag (mm) are not shared" in done.out
    assert Path("agreement.png").stat().st_size
    Path("rules.toml").write_text('separate = ["k"]\n[models.mm]\nrename = { BTag = "b_tag" }')
    found = json.loads(command(*BOTH, "--rules", "rules.toml", "--json", "--overwrite").out)
    assert set(found["shared"]) == {"mu", "jes", "lumi", "rate", "b_tag"}
    assert found["separated"]["k"]["names"] == {"ee": "k_ee", "mm": "k_mm"}
    assert not found["warnings"]


def test_values_are_shown_only_when_asked_for(command):
    blind, shown = (
        json.loads(command(*BOTH, "--json", "--overwrite", *more).out)["agreements"]["mu"]
        for more in ([], ["--unblind"])
    )
    value = result(topstat.load("both.json"))[0]
    assert (blind["combined"]["value"], blind["p_value"]) == (0, shown["p_value"])
    assert shown["combined"]["value"] == pytest.approx(value, abs=1e-3)
    assert blind["inputs"]["ee"]["value"] == pytest.approx(
        shown["inputs"]["ee"]["value"] - value, abs=1e-3
    )


def test_no_new_name_shows_the_best_fit(tmp_path):
    """A workspace follows a narrow peak only near the data, and is named after that place."""
    masses = np.linspace(150, 190, 81)
    basis = Basis("mass", 155.0, tuple(np.pad(masses[::4], 3, "edge").tolist()), 3)
    inputs = []
    for name, width in (("ee", 3), ("mm", 4)):
        yields = np.array([peak(mass, width, 1e5).values for mass in masses])
        morphing = Morphing.through([basis], masses[:, None], yields)
        top = Template("top", yields[10] + 1000, morphing=morphing)
        seen = peak(176.5, width, 1e5).values + 1000
        inputs.append(HistogramModel(Specification([Channel(name, [top], seen)], pois=("mass",))))
    both = topstat.combine(inputs, tmp_path / "x.json", to="pyhf", accept=True)
    assert "mass_minus_176" in (tmp_path / "x.json").read_text()
    assert "176" not in str(both).replace(str(tmp_path), "")


def test_a_value_on_a_bound_is_not_shown():
    inputs = {"a": counting("x", 0, 10), "b": counting("y", 30, 10)}
    agreement = topstat.combine(inputs).agreements["mu"]
    assert (agreement.inputs, agreement.combined) == ({}, None)
    assert agreement.chi2 == pytest.approx(60 * math.log(2), abs=0.01)
    assert "does not say which" in agreement.warning
    assert "on a bound" in topstat.combine(inputs, unblind=True).agreements["mu"].warning


def test_no_blinding_phrase_is_carried_over(command):
    steps = {"blinding": {"phrase": "published", "scale": 10.0}}
    first = with_notes(topstat.load("ee.json"), notes={"preparation": steps})
    topstat.combine([first, "mm.json"], "both.json", test=False)
    both = topstat.load("both.json")
    assert hidden_offsets(both) != hidden_offsets(first)
    assert "published" not in Path("both.json").read_text()
    with pytest.raises(topstat.InputError, match="combines analyses"):
        topstat.fit(both, {"x": [1.0]})


def test_a_second_signal_stays_hidden(command):
    cross_section({"mm": channel(2, normfactor("nu"))}, poi="nu").save("mm.json")
    assert command(*BOTH, "--to", "pyhf", "--no-test").status == 0
    assert "would show the true nu" in command("fit", "both.json", "--blind").err


def test_asimov_data_are_never_mixed_with_real_ones(command):
    with_notes(topstat.load("ee.json"), asimov="Asimov data").save("ee.json")
    assert "ee holds Asimov data" in command(*BOTH).err
    assert command(*BOTH, "--asimov").status == 0
    assert topstat.load("both.json").specification.asimov
    assert result(topstat.load("both.json"))[0] == pytest.approx(1, abs=1e-3)


def test_asimov_data_of_two_references_are_made_again():
    inputs = [
        with_notes(mass_model((name,), reference), asimov="Asimov data")
        for name, reference in (("ee", 170), ("mm", 175))
    ]
    agreement = topstat.combine(inputs).agreements["mass"]
    assert [each.value for each in agreement.inputs.values()] == pytest.approx([170] * 2, abs=0.01)


def test_one_morphing_test_does_not_vouch_for_another(tmp_path):
    passed = VerdictCheck("morphing bias", Estimate(0.0, 0.01), -0.1, 0.1, "pass")
    inputs = {
        "a": model_with_morphing_checks(mass_model(("ee",)), [passed]),
        "b": mass_model(("mm",)),
    }
    topstat.combine(inputs, tmp_path / "both.json", test=False)
    checks = morphing_checks(topstat.load(tmp_path / "both.json"), own_toys=True)
    assert [(each.name, each.outcome) for each in checks] == [
        ("morphing bias in a", "pass"),
        ("morphing in b", "inconclusive"),
    ]


def test_groups_follow_their_members():
    inputs = [
        with_notes(counting(name, 100, 100, x=1.1, y=1.1).model(), groups={"theory": ["x", "y"]})
        for name in "pq"
    ]
    both = topstat.combine(inputs, rules={"separate": "x", "correlations": {"y": 0.5}}, test=False)
    assert len(both.model.named_sets["theory"]) == 4


def test_labels_come_from_what_tells_files_apart(command):
    for name in ("ee", "mm"):
        topstat.Workspace.load(f"{name}.json").save(f"{name}/template/workspace.json")
    files = [f"{name}/template/workspace.json" for name in ("ee", "mm")]
    assert list(topstat.combine(files, test=False).inputs) == ["ee", "mm"]
    done = command("combine", f"one={files[0]}", files[1], "--out", "x.json", "--json", "--no-test")
    assert list(json.loads(done.out)["inputs"]) == ["one", "mm"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ('separate = ["jez"]', "did you mean 'jes'"),
        ('seperate = ["jes"]', "did you mean 'separate'"),
        ('share = ["b_tag"]', "only ee has b_tag"),
        ('share = ["jes"]\nseparate = ["jes"]', "two rules"),
        ("[correlations]\njes = 50", "between −1 and 1"),
        ("[correlations]\nk = 0.5", "needs a Gaussian constraint"),
        ("[models.mmm]", "did you mean 'mm'"),
        ('[models.mm]\nrename = { jes = "rate" }', "would be called 'rate'"),
        ('[models.mm]\nrename = { k = "b_tag" }', "0 ± 1 in ee, and free in mm"),
        ('[models.mm]\nrename = { mu = "xs" }', "ee measures mu, and mm measures xs"),
    ],
)
def test_bad_rules(command, rules, message):
    Path("rules.toml").write_text(rules)
    done = command(*BOTH, "--rules", "rules.toml")
    assert (done.status, message in done.err, Path("both.json").exists()) == (2, True, False)


@pytest.mark.parametrize("name", ["all_total", "all_signal", "all_background", "all_w_normfactor"])
def test_a_subsample_keeps_its_own_amounts(name):
    inputs = [cross_section({"all": channel(seed, normfactor(name))}) for seed in (1, 2)]
    assert list(topstat.combine(inputs, test=False).separated) == [name]


def test_roots_prefix_makes_no_other_systematic():
    inputs = [counting("x", 90, 100, jes=1.1), counting("y", 110, 100, alpha_jes=1.1, alpha_s=1.1)]
    both = topstat.combine(inputs, test=False)
    assert set(both.model.parameters.names) == {"mu", "jes", "alpha_s"}


def test_two_methods_of_one_run_are_refused(command):
    files = [f"run/{name}/workspace.json" for name in ("template", "surface")]
    for seed, file in enumerate(files):
        cross_section({"all": channel(seed)}).save(file)
    Path("run/run.json").write_text("{}")
    assert "methods of one run" in command("combine", *files, "--out", "x.json").err


def test_bad_inputs(command):
    assert "count twice" in command("combine", "ee.json", "ee.json", "--out", "x.json").err
    assert "is the input" in command(*BOTH[:-1], "mm.json", "--overwrite").err
    with pytest.raises(topstat.InputError, match=r"unbinned.*workspace\.json.*iminuit costs"):
        topstat.combine([topstat.Mixture(analytic.Peak()), "ee.json"])

"""The sizes of the systematics that `init --from` finds in CMS's and ATLAS's weights.

Each analysis counts events in one bin, so a variation moves the strength by its change of the
selected yield. The tests work that out from the branches with numpy.
"""

import awkward as ak
import numpy as np
import pytest
import uproot
from drafts import PATH, answer, choices, draft, edit, write_trees
from small_studies import contents, trained

import topstat

EVENTS = 3000
GRID = [(r, f) for r in (0.5, 1, 2) for f in (0.5, 1, 2)]
SEVEN_POINT = [0, 1, 3, 5, 7, 8]
SHOWERS = {
    "up first": (
        "PS weights (w_var / w_nominal);   [0] is ISR=2 FSR=1; [1] is ISR=1 FSR=2"
        "[2] is ISR=0.5 FSR=1; [3] is ISR=1 FSR=0.5;"
    ),
    "down first": (
        "PS weights (w_var / w_nominal); [0] is ISR=0.5 FSR=1; [1] is ISR=1 FSR=0.5; "
        "[2] is ISR=2 FSR=1; [3] is ISR=1 FSR=2 "
    ),
    "Run 3": (
        "PS weights (w_var / w_nominal) [0] isr.murfac=2.0; [1] fsr.murfac=2.0; "
        "[2] isr.murfac=0.5; [3] fsr.murfac=0.5; "
    ),
}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


def lists(rows):
    return ak.from_regular(ak.Array(np.asarray(rows)))


def scale_title(form="muR={r:.5E} muF={f:.5E} ", points=GRID):
    entries = (f"[{i}] is {form.format(r=r, f=f)}" for i, (r, f) in enumerate(points))
    return "LHE scale variation weights (w_var / w_nominal); " + "; ".join(entries)


def pdf_title(first, last):
    return f"LHE pdf variation weights (w_var / w_nominal) for LHA IDs {first} - {last}"


def generated(members=103):
    """Weights that change both the cross-section and the share of events with MET above 40."""
    rng = np.random.default_rng(1)
    met = rng.uniform(0, 100, EVENTS)
    tilt = met[:, None] / 50 - 1

    def varied(sizes):
        return (1 + np.asarray(sizes) / 2) * (1 + tilt * sizes)

    events = {"MET_pt": met, "MET_phi": 0 * met, "event": np.arange(EVENTS)}
    events |= {name: np.ones(EVENTS, int) for name in ("run", "luminosityBlock")}
    kinds = {
        "Muon": {"charge": 1, "looseId": True, "pfRelIso04_all": 0.0},
        "Electron": {"charge": 1, "cutBased": 0},
        "Jet": {"mass": 5.0, "btagDeepFlavB": 0.9, "jetId": 6},
    }
    for phi, (kind, fields) in enumerate(kinds.items()):
        for name, value in (fields | {"pt": 50.0, "eta": 0.5, "phi": float(phi)}).items():
            events[f"{kind}_{name}"] = lists(np.full((EVENTS, 1), value))
    sizes = np.r_[0, rng.normal(0, 0.01, 100), -0.06, 0.05][-members:]
    prefiring = 1 - met / 500
    events |= {
        "genWeight": rng.choice([70.0, -70.0], EVENTS, p=[0.9, 0.1]),
        "LHEWeight_originalXWGTUP": np.full(EVENTS, 70.0),
        "LHEPdfWeight": lists(varied(sizes)),
        "LHEScaleWeight": lists(varied([0.12, 0.08, 0.5, 0.03, 0, -0.02, -0.4, -0.07, -0.1])),
        "LHEReweightingWeight": lists(varied([0.3, 0.6])),
        "PSWeight": lists(1 + tilt * [0.02, 0.1, -0.03, -0.14]),
    }
    for part, share in {"": 1, "ECAL_": 0.7, "Muon_": 0.3}.items():
        events[f"L1PreFiringWeight_{part}Nom"] = prefiring**share
        for source in ("Stat", "Syst") if part == "Muon_" else ("",):
            events[f"L1PreFiringWeight_{part}{source}Up"] = prefiring ** (1.2 * share)
            events[f"L1PreFiringWeight_{part}{source}Dn"] = prefiring ** (0.8 * share)
    return events


def write_nanoaod(path, events, titles=(), kept=slice(None), runs=True):
    """Two runs, each with its own sums."""
    halves, weight = np.array_split(np.arange(EVENTS), [1000]), events["genWeight"]
    sums = {"genEventSumw": np.array([weight[half].sum() for half in halves])}
    for name in ("LHEScale", "LHEPdf"):
        factors = ak.to_numpy(events[f"{name}Weight"])
        sums[f"{name}Sumw"] = lists([weight[h] @ factors[h] / weight[h].sum() for h in halves])
    usual = {
        "LHEPdfWeight": pdf_title(306000, 306102),
        "LHEScaleWeight": scale_title(),
        "PSWeight": SHOWERS["up first"],
    }
    trees = {"Events": {name: column[kept] for name, column in events.items()}}
    write_trees(path, usual | dict(titles), **trees, **({"Runs": sums} if runs else {}))


def count_events(low=40):
    edit(
        (r"^\[reconstruction\]\n.*\n", ""),
        (r"^mrec = .*", f"met = {{ range = [{low}, 1000] }}"),
        (r"^bins = 20", "edges = { met = 1 }"),
    )


def shifts():
    summary = topstat.run(PATH, toys=16).methods["template"].ensemble.summary
    return {name: shift.value for name, shift in summary.systematics.items()}


def change(factors, weight, passes, generator=None):
    """Of the selected yield; with the generator's weights, of the acceptance alone."""
    factors = np.asarray(factors, float)
    total = 1 if generator is None else generator @ factors / generator.sum()
    return weight[passes] @ factors[passes] / weight[passes].sum() / total - 1


@pytest.mark.parametrize("skimmed", [False, True])
def test_each_systematic_of_run_2_has_its_true_size(topstat_command, skimmed):
    events = generated()
    write_nanoaod("ttbar.root", events, kept=events["MET_pt"] > 35 * skimmed)
    draft(topstat_command, "ttbar.root")
    assert choices() == ["luminosity", "cross_section"]
    assert topstat_command("check", PATH).status == 2
    answer(luminosity=100, cross_section=800)
    count_events()

    generator, prefiring = events["genWeight"], events["L1PreFiringWeight_Nom"]
    selection = generator * prefiring, events["MET_pt"] >= 40
    pdf, scale = (change(events[f"LHE{n}Weight"], *selection, generator) for n in ("Pdf", "Scale"))
    shower = change(events["PSWeight"], *selection)
    up, down = (change(prefiring**power, *selection) for power in (0.2, -0.2))
    truth = {
        "pdf": np.linalg.norm(pdf[1:101]),
        "alphas": (pdf[102] - pdf[101]) / 2,
        "scale": np.abs(scale[SEVEN_POINT]).max(),
        "isr": (shower[0] - shower[2]) / 2,
        "fsr": (shower[1] - shower[3]) / 2,
        "L1PreFiringWeight": (up - down) / 2,
    }
    assert shifts() == pytest.approx(truth, rel=2e-3)
    expected = 100 * 800 * selection[0][selection[1]].sum() / generator.sum()
    assert contents(trained(PATH))["all"]["ttbar"] == pytest.approx([expected])


@pytest.mark.parametrize("public", [False, True])
def test_the_public_file_and_its_twin(topstat_command, request, public):
    """Replicas that lack their central member, a dummy PSWeight, and no Runs tree."""
    source = "ttbar.root"
    if public:
        source = request.getfixturevalue("public_data") / "events/cms_nanoaod_ttbar.root"
    else:
        events = {k: v for k, v in generated(102).items() if not k.startswith("L1")}
        titles = {"LHEPdfWeight": pdf_title(292201, 292302), "PSWeight": "dummy PS weight (1.0) "}
        write_nanoaod(
            source, events | {"PSWeight": lists(np.ones((EVENTS, 1)))}, titles, runs=False
        )
    draft(topstat_command, source)
    answer(luminosity=100, cross_section=800, generator_weight='"genWeight"', renormalise="true")
    count_events(20)

    with uproot.open(source) as file:
        raw = file["Events"].arrays(["genWeight", "MET_pt", "LHEPdfWeight", "LHEScaleWeight"])
    weight = np.asarray(raw.genWeight, float)
    selection = weight, np.asarray(raw.MET_pt) >= 20, weight
    pdf, scale = change(raw.LHEPdfWeight, *selection), change(raw.LHEScaleWeight, *selection)
    up, down = pdf[101], pdf[100]
    truth = {
        "pdf": pdf[:100].std(ddof=1),
        "alphas": (up - down) / 2 if up * down < 0 else max(up, down, key=abs),
        "scale": np.abs(scale[SEVEN_POINT]).max(),
    }
    assert shifts() == pytest.approx(truth, rel=2e-3)


def systematics_with(topstat_command, branch, title, entries=slice(None)):
    events = generated()
    write_nanoaod("ttbar.root", events | {branch: events[branch][:, entries]}, {branch: title})
    return draft(topstat_command, "ttbar.root")["systematics"]


def entry_of(variation):
    return int(variation["weight"].partition("[")[2].partition("]")[0])


@pytest.mark.parametrize(
    ("first", "last", "combine", "indices", "alphas", "confidence"),
    [
        (325300, 325402, "symmetric-hessian", [1, 100], (102, 101), None),
        (325500, 325600, "symmetric-hessian", [1, 100], None, None),
        (91400, 91432, "symmetric-hessian", [1, 30], (32, 31), None),
        (260001, 260100, "replicas", [0, 99], None, None),
        (13000, 13056, "hessian", [1, 56], None, 90),
        (25300, 25350, "hessian", [1, 50], None, None),
    ],
)
def test_the_title_names_the_pdf_set(
    topstat_command, first, last, combine, indices, alphas, confidence
):
    entries = slice(last - first + 1)
    found = systematics_with(topstat_command, "LHEPdfWeight", pdf_title(first, last), entries)
    pdf = found["pdf"]
    assert (pdf["combine"], pdf["indices"], pdf.get("confidence")) == (combine, indices, confidence)
    sides = found.get("alphas")
    assert (sides and (entry_of(sides["up"]), entry_of(sides["down"]))) == alphas


@pytest.mark.parametrize("title", [pdf_title(999000, 999102), pdf_title(91400, 91432), "x"])
def test_an_unknown_or_inconsistent_set_is_a_choice(topstat_command, title):
    assert "pdf" not in systematics_with(topstat_command, "LHEPdfWeight", title)
    assert {"combine", "indices"} <= {*choices()}


def test_members_are_compared_with_their_own_centre(topstat_command):
    events = generated()
    other_set = ak.to_numpy(events["LHEPdfWeight"]) * (0.7 + events["MET_pt"][:, None] / 200)
    write_nanoaod("ttbar.root", events | {"LHEPdfWeight": lists(other_set)})
    draft(topstat_command, "ttbar.root")
    answer(luminosity=100, cross_section=800)
    count_events()
    weight = events["genWeight"] * events["L1PreFiringWeight_Nom"]
    pdf = change(other_set, weight, events["MET_pt"] >= 40, events["genWeight"])
    truth = np.linalg.norm((1 + pdf[1:101]) / (1 + pdf[0]) - 1)
    assert shifts()["pdf"] == pytest.approx(truth, rel=2e-3)


EIGHT = [0, 1, 2, 3, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("title", "stored", "members"),
    [
        (scale_title("renscfact={r:g}d0 facscfact={f:g}d0 "), range(9), SEVEN_POINT),
        (scale_title("muR={r} muF={f} hdamp=mt=272.7225 "), range(9), SEVEN_POINT),
        ("lost", range(9), SEVEN_POINT),
        (
            scale_title('MUF="{f:.1f}" MUR="{r:.1f}"', [GRID[i] for i in EIGHT]),
            EIGHT,
            [0, 1, 3, 4, 6, 7],
        ),
        (scale_title(points=[(1, 1), *(GRID[i] for i in EIGHT)]), range(9), [1, 2, 4, 5, 7, 8]),
        (scale_title(), EIGHT, None),
        (scale_title(points=GRID * 2), [*range(9)] * 2, None),
    ],
)
def test_the_envelope_leaves_out_opposite_scales(topstat_command, title, stored, members):
    found = systematics_with(topstat_command, "LHEScaleWeight", title, list(stored))
    assert ("scale" in found and sorted(map(entry_of, found["scale"]["members"]))) == (
        members or False
    )
    assert ("combine" in choices()) == (members is None)


def test_each_sample_has_its_own_order_of_shower_weights(topstat_command):
    for name, order in {"ttbar": "up first", "dy": "Run 3", "wjets": "down first"}.items():
        write_nanoaod(f"{name}.root", generated(), {"PSWeight": SHOWERS[order]})
    found = draft(topstat_command, "*.root")["systematics"]
    entries = {
        (name[:3], sample): (entry_of(each["up"]), entry_of(each["down"]))
        for name, each in found.items()
        for sample in each.get("samples", ())
    }
    assert entries == {
        **{("isr", sample): (0, 2) for sample in ("ttbar", "dy")},
        **{("fsr", sample): (1, 3) for sample in ("ttbar", "dy")},
        ("isr", "wjets"): (2, 0),
        ("fsr", "wjets"): (3, 1),
    }
    found = systematics_with(topstat_command, "PSWeight", "lost")
    assert found["isr"]["up"]["weight"].startswith("CHOOSE:")


def test_nanoaod_without_a_generator_weight_is_data(topstat_command):
    write_nanoaod("TTToSemiLeptonic.root", events := generated())
    write_trees("SingleMuon.root", Events={k: v for k, v in events.items() if "Weight" not in k})
    found = draft(topstat_command, "*.root")
    assert (list(found["samples"]), found["data"]) == (
        ["TTToSemiLeptonic"],
        {"files": "SingleMuon.root:Events"},
    )


def atlas_weights():
    """Labels as Powheg and Pythia give them, and each weight over the nominal."""
    rng = np.random.default_rng(2)
    sizes = {" nominal ": 0.0}
    for r, f in (point for point in GRID if point != (1, 1)):
        sizes[f" muR = {r:.1f}, muF = {f:.1f} "] = 0.05 * np.log2(r**2 * f) + 0.4 * (r * f == 1)
    sizes |= {f" PDF set = {90900 + i} ": rng.normal(0, 0.01) * (i > 0) for i in range(31)}
    sizes |= {"Var3cUp": 0.02, "Var3cDown": -0.03, "isr:muRfac=2.0_fsr:muRfac=2.0": 0.3}
    sizes |= {"isr:muRfac=1.0_fsr:muRfac=2.0": 0.1, "isr:muRfac=1.0_fsr:muRfac=0.5": -0.12}
    met = rng.uniform(0, 100, EVENTS)
    factors = 1 + (met[:, None] / 50 - 0.8) * np.array(list(sizes.values()))
    return met, rng.normal(700, 100, EVENTS), list(sizes), factors


def test_analysis_top_weights_have_their_true_size(topstat_command):
    met, generator, labels, factors = atlas_weights()
    pileup, lepton, tag = 0.5 + met / 100, 0.9 + met / 2000, 1.1 - met / 500
    events = {"mrec": met, "weight_mc": generator, "weight_bTagSF_DL1r_77": tag}
    events["mc_generator_weights"] = lists(generator[:, None] * factors)
    events |= {"weight_pileup": pileup, "weight_leptonSF": lepton, "weight_indiv_SF_EL_ID": lepton}
    for side, sign in ("UP", 1), ("DOWN", -1):
        events[f"weight_pileup_{side}"] = pileup * (1 + 0.04 * sign)
        events[f"weight_leptonSF_EL_SF_ID_{side}"] = lepton * (1 + 0.01 * sign)
        events[f"weight_indiv_SF_EL_ID_{side}"] = lepton * (1 + 0.01 * sign)
        eigenvectors = tag[:, None] * (1 + sign * np.array([0.02, -0.005]))
        events[f"weight_bTagSF_DL1r_77_eigenvars_B_{side.lower()}"] = lists(eigenvectors)
    sums = {
        "totalEventsWeighted": generator.sum(keepdims=True),
        "totalEventsWeighted_mc_generator_weights": lists([generator @ factors]),
        "names_mc_generator_weights": ak.Array([labels]),
    }
    write_trees("ttbar.root", nominal={name: each[met > 35] for name, each in events.items()})
    with uproot.update("ttbar.root") as file:
        # uproot writes lists of texts only into an RNTuple.
        file.mkrntuple("sumWeights", sums)
    draft(topstat_command, "ttbar.root")
    assert answer(luminosity=100, cross_section=800) == 2
    edit((r"^mrec = .*", "mrec = { range = [40, 100] }"), ("^bins = 20", "edges = { mrec = 1 }"))
    moved = change(factors, generator * pileup * lepton * tag, met >= 40, generator)
    truth = {
        "scale": np.abs(moved[[1, 2, 4, 5, 7, 8]]).max(),
        "pdf": np.linalg.norm(moved[10:40]),
        "isr": (moved[40] - moved[41]) / 2,
        "fsr": (moved[43] - moved[44]) / 2,
        "weight_pileup": 0.04,
        "weight_leptonSF_EL_SF_ID": 0.01,
        "weight_bTagSF_DL1r_77_eigenvars_B_0": 0.02,
        "weight_bTagSF_DL1r_77_eigenvars_B_1": -0.005,
    }
    assert shifts() == pytest.approx(truth, rel=2e-3)


def test_weights_in_branches_of_their_own_have_their_true_size(topstat_command):
    met, generator, labels, factors = atlas_weights()
    pileup = 0.5 + met / 100
    events = {"mrec_NOSYS": met, "weight_mc_NOSYS": generator, "weight_pileup_NOSYS": pileup}
    events["pass_ljets_NOSYS"] = (met >= 40).astype(np.int8)
    for label, factor in list(zip(labels, factors.T, strict=True))[1:]:
        name = label.strip().replace(" set = ", "_").replace(" = ", "").replace(" ", "_")
        events["weight_mc_GEN_" + name.translate(dict.fromkeys(b",.:="))] = generator * factor
    for side, sign in ("up", 1), ("down", -1):
        events[f"weight_pileup_PRW_DATASF__1{side}"] = pileup * (1 + 0.04 * sign)
    write_trees("ttbar.root", reco=events)
    draft(topstat_command, "ttbar.root")
    answer(
        luminosity=1, cross_section=8e4, generator_weight='"weight_mc_NOSYS"', renormalise="true"
    )
    edit(
        (r"^mrec_NOSYS = .*", "mrec_NOSYS = { range = [0, 100] }"),
        ("^bins = 20", "edges = { mrec_NOSYS = 1 }"),
    )
    moved = change(factors, generator * pileup, met >= 40, generator)
    showers = change(factors, generator * pileup, met >= 40)
    truth = {
        "scale": np.abs(moved[[1, 2, 4, 5, 7, 8]]).max(),
        "pdf": np.linalg.norm(moved[10:40]),
        "isr": (showers[40] - showers[41]) / 2,
        "fsr": (showers[43] - showers[44]) / 2,
        "PRW_DATASF": 0.04,
    }
    assert shifts() == pytest.approx(truth, rel=2e-3)


def test_two_working_points_are_not_both_applied(topstat_command):
    met = np.linspace(0, 100, EVENTS)
    events = {"mrec": met, "weight_mc": 1 + met}
    for name in ("weight_bTagSF_DL1r_70", "weight_bTagSF_DL1r_77"):
        events |= {name + end: 1 + 0 * met for end in ("", "_extrapolation_up")}
    write_trees("ttbar.root", nominal=events)
    assert not draft(topstat_command, "ttbar.root")["systematics"]
    assert "weight" in choices()


@pytest.mark.parametrize("nominal", [1.0, 0.01])
def test_a_varied_weight_is_told_from_a_factor(topstat_command, nominal):
    rng = np.random.default_rng(3)
    weight = nominal * rng.normal(1, 0.1, EVENTS)
    events = {"mrec": rng.normal(172, 20, EVENTS), "weight": weight}
    for side, factor in ("up", 1.03), ("down", 0.97):
        events |= {f"weight_a_{side}": weight * factor, f"weight_b_{side}": 0 * weight + factor}
        events[f"weight_c_{side}"] = 0 * weight + 50 * factor
    write_trees("ttbar.root", events=events)
    found = draft(topstat_command, "ttbar.root")["systematics"]
    assert "weight_a_up / weight" in found["weight_a"]["up"]["weight"]
    assert found["weight_b"]["up"]["weight"] == "weight_b_up"
    assert found["weight_c"]["up"]["weight"].startswith("CHOOSE:")


def test_atlas_open_data_give_their_own_cross_section(topstat_command):
    ones = np.ones(EVENTS)
    events = {"eventNumber": np.arange(EVENTS), "runNumber": ones, "channelNumber": 410000 * ones}
    events |= {"met_et": np.linspace(5e4, 9e4, EVENTS), "met_phi": ones, "mcWeight": 2 * ones}
    events |= {"XSection": 450 * ones, "SumWeights": 1e6 * ones}
    for name in ("PILEUP", "ELE", "MUON", "LepTRIGGER", "BTAG"):
        events[f"scaleFactor_{name}"] = 0.9 * ones
    particles = {"lep_pt": 4e4, "lep_charge": 1, "lep_type": 13, "jet_pt": 5e4, "jet_E": 9e4}
    for name in ("lep_eta", "lep_phi", "jet_eta", "jet_phi", "jet_MV2c10", *particles):
        events[name] = lists(np.full((EVENTS, 1), particles.get(name, 0.5)))
    write_trees("ttbar.root", mini=events)
    assert not draft(topstat_command, "ttbar.root")["systematics"]
    assert answer(luminosity=10_000) == 1
    count_events()
    expected = 450 * 10_000 * 2 * 0.9**5 * EVENTS / 1e6
    assert contents(trained(PATH))["all"]["ttbar"] == pytest.approx([expected])

"""The channels, samples and signal that `init --from` finds among files."""

from pathlib import Path

import hist
import numpy as np
import pytest
import uproot
from drafts import PATH, answer, choices, draft, edit, write_trees
from iminuit import Minuit
from small_studies import contents, trained

import topstat

BACKGROUNDS = ["mcDYhmReco", "mcDYlmReco", "mcSigOtherReco", "mcSingleTopReco", "mcWjetsReco"]
CHANNELS = ["c1", "c2", "c3"]


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


def write_histograms(path, values, *names):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    stored = hist.Hist.new.Regular(len(values), 0, 400).Weight()
    stored[...] = np.column_stack([values, values / (1 if "data" in str(path) else 50)])
    with uproot.recreate(path) as file:
        for name in names:
            file[name] = stored


@pytest.fixture(params=["twin", "public"])
def dilepton(request, topstat_command):
    if request.param == "public":
        return request.getfixturevalue("public_data") / "histograms/cms_2011_dilepton"
    rng = np.random.default_rng(1)
    for channel in CHANNELS:
        parts = {name: rng.uniform(5, 60, 5) for name in BACKGROUNDS}
        signal = rng.uniform(200, 800, 5)
        data = rng.poisson(0.9 * signal + sum(parts.values())) * 1.0
        for name, values in (parts | {"mcSigReco": signal, "mcSigGen": 4 * signal}).items():
            write_histograms(f"in/{name}-{channel}.root", values, "h_ptt", "h_ptt_cs")
        write_histograms(f"in/data-{channel}.root", data, "h_ptt", "h_ptt_cs")
    return Path("in")


def poisson_fit(folder, channels):
    def values(name):
        return np.concatenate(
            [uproot.open(folder / f"{name}-{c}.root")["h_ptt_cs"].values() for c in channels]
        )

    data, signal, rest = values("data"), values("mcSigReco"), sum(map(values, BACKGROUNDS))
    fit = Minuit(lambda mu: 2 * np.sum(mu * signal - data * np.log(mu * signal + rest)), mu=1)
    return fit.migrad().hesse().values["mu"], fit.errors["mu"]


def fitted():
    return topstat.run(PATH, toys=16, unblind=True).methods["template"]


def test_channels_in_separate_files_give_a_cross_section(topstat_command, dilepton):
    found = draft(topstat_command, dilepton / "*.root")
    assert sorted(found["samples"]) == sorted([*BACKGROUNDS, "mcSigReco"])
    refusal = topstat_command("check", PATH)
    assert (refusal.status, refusal.err.count("CHOOSE:")) == (2, 4)
    assert answer(role='"signal"', histogram='"h_ptt_cs"') == 4
    edit((r"^# inference = .*", "inference = { cross_section = 165 }"))
    result = fitted()
    assert list(result.model.yields(result.model.parameters.start)) == CHANNELS
    value, error = poisson_fit(dilepton, CHANNELS)
    # The simulation's own errors change how the bins are weighted, and only widen the interval.
    assert result.measurement.value == pytest.approx(value, abs=error)
    assert error < result.measurement.fit["mu"].error < 1.5 * error


def test_one_channel_with_fixed_backgrounds(topstat_command, dilepton):
    draft(topstat_command, dilepton / "*.root")
    answer(role='"signal"', histogram='"h_ptt_cs"')
    edit(
        (r"^c[12]\b.*\n", ""),
        (r"^(\w+)\.role = .*", r"\g<0>\n\1.statistics = false")
        if dilepton.is_absolute()
        else (r'role = "\w+",', r"\g<0> statistics = false,"),
    )
    mu = fitted().measurement.fit["mu"]
    assert (mu.value, mu.error) == pytest.approx(poisson_fit(dilepton, ["c3"]), abs=2e-4)
    if dilepton.is_absolute():
        assert (round(mu.value, 3), round(mu.error, 3)) == (0.891, 0.023)


TUTORIAL = ["data", "dy", "qcd", "single_top", "ttbar", "wjets", "ww", "wz", "zz"]


def roles(found):
    return {name: each["role"].partition(":")[0] for name, each in found["samples"].items()}


def write_events(*names):
    rng = np.random.default_rng(1)
    for name in names:
        columns = {"mrec": rng.normal(172, 20, 400), "EventWeight": np.ones(400)}
        write_trees(f"{name}.root", events=columns)


@pytest.mark.parametrize("public", [False, True])
def test_the_tutorial_histograms_leave_the_signal_to_the_user(topstat_command, request, public):
    folder = (
        request.getfixturevalue("public_data") / "histograms/cms_tutorial" if public else Path()
    )
    for size, name in enumerate(() if public else TUTORIAL, 1):
        names = "nocuts/NbJets", "our_hists/NbJets"
        write_histograms(f"output_{name}.root", np.full(5, 10.0 * size), *names)
    found = draft(topstat_command, folder / "*.root")
    assert roles(found) == dict.fromkeys(TUTORIAL[1:], "background") | {"ttbar": "CHOOSE"}
    assert answer(role='"signal"', histogram='"our_hists/NbJets"') == 2
    stored = uproot.open(folder / "output_ttbar.root")["our_hists/NbJets"].values().sum()
    assert contents(trained(PATH))["all"]["ttbar"].sum() == pytest.approx(stored)


@pytest.mark.parametrize(
    ("names", "asked", "signal"),
    [
        (TUTORIAL, ["ttbar"], []),
        (["data", "qcd", "wjets", "ww"], ["qcd", "wjets", "ww"], []),
        (["qcd", "TTTo2L2Nu", "TTToSemiLeptonic"], ["TTTo2L2Nu", "TTToSemiLeptonic"], []),
        (["qcd_pt100", "qcd_pt200", "qcd_pt300", "ttbar"], ["ttbar"], []),
        (["qcd_pt100", "qcd_pt200", "qcd_pt300", "tt_m170", "tt_m175"], [], ["tt"]),
        (["dy_m10", "dy_m50", "ttbar"], ["ttbar"], []),
        (["dy_m10", "dy_m50", "qcd"], ["dy"], []),
        (["signal", "qcd"], [], ["signal"]),
    ],
)
def test_a_guessed_signal_is_never_taken(topstat_command, names, asked, signal):
    write_events(*names)
    found = roles(draft(topstat_command, "*.root"))
    assert [name for name in found if found[name] == "CHOOSE"] == asked
    assert [name for name in found if found[name] == "signal"] == signal


def test_only_masses_are_taken_for_masses(topstat_command):
    write_events("ttbar_2016", "ttbar_410470", "TT_mtop1715", "TT_mtop1735")
    found = draft(topstat_command, "TT_*.root")
    assert (list(found["samples"]["TT"]["files"]), choices()) == (["171.5", "173.5"], [])
    write_events("top_172.0", "top_172.5", "top_173.0")
    assert len(draft(topstat_command, "top_*.root")["samples"]["top"]["files"]) == 3
    draft(topstat_command, "ttbar_2016.root", "ttbar_410470.root")
    assert choices() == ["name"]


def test_a_background_counts_once(topstat_command):
    write_events(
        "tt_m170", "tt_m175", "st_m170", "st_m175", "w", "w_q2_up", "w_q2_down", "tt_herwig"
    )
    write_events("dy_m10", "dy_m50")
    found = draft(topstat_command, "*.root")
    assert list(found["samples"]) == ["tt", "dy_m10", "dy_m50", "st_m175", "w"]
    assert found["systematics"]["q2"]["samples"] == ["w"]
    assert choices() == ["treatment"]


def test_parts_and_folders_make_samples(topstat_command):
    uuids = [f"{n}0EF179E-F3E5-4E5B-8B3C-0123456789AB" for n in "12"]
    write_events(
        "ttbar/tree_1", "ttbar/tree_2", "data/tree_1", "data/tree_2", *(f"dy/{u}" for u in uuids)
    )
    found = draft(topstat_command, "*/*.root")
    assert [len(each["files"]) for each in (*found["samples"].values(), found["data"])] == [2, 2, 2]


def test_channels_of_events_in_folders(topstat_command):
    write_events(
        *(f"{c}/{s}" for c in ("ee", "mumu", "all") for s in ("signal", "data")), "ee/fakes"
    )
    found = draft(topstat_command, "*/*.root")
    assert (list(found["subsamples"]), choices()) == (["ee", "mumu"], [])
    assert found["samples"]["fakes"]["subsamples"] == ["ee"]
    edit((r"^mrec = .*", "mrec = { range = [0, 400] }"))
    totals = {c: {n: v.sum() for n, v in s.items()} for c, s in contents(trained(PATH)).items()}
    assert totals["ee"] == pytest.approx({"signal": 400, "fakes": 400, "data": 400})
    assert sum(totals["mumu"].values()) == pytest.approx(800)


def test_unusual_channels_may_overlap(topstat_command):
    write_events(*(f"{s}_{c}" for c in ("loose", "tight") for s in ("signal", "data")))
    draft(topstat_command, "*.root")
    assert choices() == ["key", "key"]


def test_channels_in_the_folders_of_one_file(topstat_command):
    rng = np.random.default_rng(1)
    with uproot.recreate("all.root") as file:
        for path in ("e/signal", "e/fakes", "e/data", "mu/signal", "mu/data", "mu/signal_jesUp"):
            file[path] = np.histogram(rng.uniform(0, 1, 500), 4, (0, 1))
    draft(topstat_command, "all.root")
    found = trained(PATH)
    assert contents(found)["e"]["fakes"].sum() == 500
    assert sum(map(np.sum, contents(found)["mu"].values())) == 1000
    assert "jes" in found.model.parameters.names


def write_tables(*names, **columns):
    for seed, name in enumerate(names):
        table = {"mrec": np.random.default_rng(seed).normal(170, 20, 300)}
        write_trees(
            f"in/{name}.root", events=table | {k: np.full(300, v) for k, v in columns.items()}
        )


@pytest.mark.parametrize("name", ["weights", "wgt", "evtWgt", "final_weight"])
def test_a_weight_of_a_usual_name_is_written(topstat_command, name):
    write_tables("signal", **{name: 0.05})
    assert draft(topstat_command, "in/*.root")["samples"]["signal"]["weight"] == name


@pytest.mark.parametrize("name", ["xsec_weight", "lumiWgt", "wt"])
def test_a_possible_weight_is_a_choice(topstat_command, name):
    write_tables("signal", **{name: 0.05})
    draft(topstat_command, "in/*.root")
    assert choices() == ["weight"]


@pytest.mark.parametrize(
    ("names", "sure"),
    [
        (["data15", "data16"], True),
        (["data_Run2016B", "data_Run2016C"], True),
        (["data", "fakes_from_data"], False),
        (["data", "data_sideband"], False),
        (["qcd_data"], False),
    ],
)
def test_only_periods_are_surely_the_data(topstat_command, names, sure):
    write_tables("signal", *names)
    draft(topstat_command, "in/*.root")
    assert choices() == ([] if sure else ["files"])


def test_samples_follow_the_processes_that_files_record(topstat_command):
    write_tables("signal_mc16a", "signal_mc16d", mcChannelNumber=410470)
    write_tables("top_1", "top_2", mcChannelNumber=410658)
    write_tables("top_3", "tw", mcChannelNumber=410659)
    samples = draft(topstat_command, "in/*.root")["samples"]
    sizes = {name: np.size(each["files"]) for name, each in samples.items()}
    assert sizes == {"signal": 2, "top_1": 2, "top_3": 1, "tw": 1}
    assert "record the process of top_3" in samples["tw"]["role"]


def test_the_mass_of_a_sample_that_names_none_is_a_choice(topstat_command):
    write_tables("TT", "TT_mtop1695", "TT_mtop1755")
    draft(topstat_command, "in/*.root")
    assert "reference" in choices()

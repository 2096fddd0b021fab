import json
import math

import numpy as np
import pytest
import uproot
from generated_cards import write_histograms

import topstat

COUNTING = """A title
imax 2 channels
jmax 2
kmax *
------------
bin          el  mu
observation  30  44
------------
bin       el   el   mu   mu   mu
process   sig  top  sig  top  qcd
process   0    1    0    1    2
rate      10   20   12   25   5
------------
lumi  lnN  1.1  1.1       1.1  1.1  -    a remark
xs    lnN  -    0.9/1.2   -    1.2  -    # another
"""
SHAPES = """shapes * * h.root $PROCESS $PROCESS_$SYSTEMATIC
shapes sig * h.root sig$MASS sig$MASS_$SYSTEMATIC
bin a
observation 36
bin a a
process sig top
process 0 1
rate 10 25.1
jes shape? 1.1 1
"""
HISTOGRAMS = {"data_obs": [20, 16], "sig172.5": [2, 8], "top": [15, 10]}
HISTOGRAMS |= {"top_jesUp": [18, 12], "top_jesDown": [14, 6]}


@pytest.fixture
def card(tmp_path):
    write_histograms(tmp_path / "h.root", HISTOGRAMS)

    def load(text, **options):
        (tmp_path / "card.txt").write_text(text, newline="")
        mass = 172.5 if "$MASS" in text else None
        return topstat.load(tmp_path / "card.txt", **{"mass": mass} | options)

    return load


def rates(model):
    channels = model.specification.channels
    return {
        (name, f"{channel.name}/{template.name}"): pytest.approx(pair)
        for channel in channels
        for template in channel.templates
        for name, pair in template.rates.items()
    }


def test_shapes_are_scaled_to_the_rate_and_a_missing_one_is_a_log_normal(card):
    yields = card(SHAPES).yields({"jes": 1})["a"]
    assert yields["sig"] == pytest.approx([2.2, 8.8])
    assert yields["top"] == pytest.approx(np.array([18, 12]) * 25.1 / 25)
    assert card(SHAPES + "* autoMCStats 0").yields({})["a"]["top"] == pytest.approx([15, 10])


def test_of_two_cycles_the_first_listed_is_read(card, tmp_path):
    with uproot.update(tmp_path / "h.root") as file:
        file["sig172.5"] = np.array([7.0, 3.0]), np.arange(3.0)
    with uproot.open(tmp_path / "h.root") as file:
        first = file[next(key for key in file if key.startswith("sig"))].values()
    assert card(SHAPES).yields({})["a"]["sig"] == pytest.approx(first)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.replace("  ", "\t").replace(" ", "\xa0"),
        lambda text: text.replace("observation", "Observation").replace("- ", "--- "),
        lambda text: text.replace("process   0    1    0    1    2\n", "").replace(
            "process ", "process 0 1 0 1 2\nprocess "
        ),
        lambda text: text.replace("bin          el  mu\n", "shapes * * FAKE\n"),
    ],
)
def test_other_spellings_give_the_same_model(card, change):
    assert topstat.fit(card(change(COUNTING))).to_dict() == topstat.fit(card(COUNTING)).to_dict()


def test_a_card_without_observations_has_asimov_data(card):
    model = card(SHAPES.replace("bin a\nobservation 36\n", ""))
    assert model.specification.asimov
    assert topstat.fit(model)["r"].value == pytest.approx(1, abs=1e-3)


LUMI = {("lumi", c): (1.1, 1 / 1.1) for c in ("el/sig", "el/top", "mu/sig", "mu/top")}
XS = {("xs", "el/top"): (1.2, 0.9), ("xs", "mu/top"): (1.2, 1 / 1.2)}
BOTH = math.exp(math.hypot(math.log(1.1), math.log(1.2)))


@pytest.mark.parametrize(
    ("edit", "changes"),
    [
        ("add qcd * new lnN 2", {("new", "mu/qcd"): (2, 0.5)}),
        ("add top mu lumi lnN 1.2 addq", {("lumi", "mu/top"): (BOTH, 1 / BOTH)}),
        ("add top mu lumi lnN 2 overwrite", {("lumi", "mu/top"): (2, 0.5)}),
        ("drop (sig|qcd) e. l.*", {("lumi", "el/sig"): None}),
        ("drop * * nothing ifexists", {}),
        ("rename top el xs own", {("xs", "el/top"): None, ("own", "el/top"): (1.2, 0.9)}),
        ("rename xs own", dict.fromkeys(XS) | {("own", c): pair for (_, c), pair in XS.items()}),
        ("merge top mu lumi xs", {("xs", "mu/top"): None, ("lumi", "mu/top"): (BOTH, 1 / BOTH)}),
        (
            "split top mu xs a b 2 4",
            {("xs", "mu/top"): None, ("a", "mu/top"): (2, 0.5), ("b", "mu/top"): (4, 0.25)},
        ),
        ("flip top el xs p2n", {("xs", "el/top"): (1 / 1.2, 1 / 0.9)}),
        ("flip top el xs n2p", {}),
    ],
)
def test_edits(card, edit, changes):
    wanted = {key: pair for key, pair in (LUMI | XS | changes).items() if pair}
    assert rates(card(f"{COUNTING}nuisance edit {edit}")) == wanted


def test_edits_of_kinds_names_and_freedom(card):
    model = card(COUNTING + "nuisance edit changepdf lumi trG\nnuisance edit freeze x.")
    assert model.yields({"lumi": 2})["el"]["sig"] == pytest.approx(10 * (1 + 2 * math.log(1.1)))
    assert [*np.compress(model.parameters.fixed, model.parameters.names)] == ["xs"]
    renamed = card(SHAPES + "nuisance edit rename * * jes scale")
    assert renamed.yields({"scale": -1})["a"]["top"] == pytest.approx(np.array([14, 6]) * 1.004)


def test_formulas_read_arguments_nuisances_and_the_mass(card):
    lines = "c extArg 2 [const]\nf rateParam m* q* TMath::Power(@0,2)*exp(lumi)+@2^2 c,lumi,MH"
    model = card(COUNTING + lines, mass=3)
    assert model.yields({"lumi": 1})["mu"]["qcd"] == pytest.approx(5 * (4 * math.e + 9))
    assert model.parameters.fixed[model.parameters.index("c")]


def test_a_rate_parameter_without_a_range_may_go_negative(card):
    text = COUNTING.replace("30  44", "30  27") + "q rateParam mu qcd 1"
    assert topstat.fit(card(text))["q"].value == pytest.approx(-2, abs=0.01)
    assert topstat.fit(card(text + " [0, 5]"))["q"].value == 0


def test_signals_get_strengths_of_their_own(card, topstat_command):
    model = card(COUNTING, signals={"sig": "r_mu", "el/s*": "r_el"})
    assert model.parameters.pois == ("r_mu", "r_el")
    outcome = topstat_command("fit", "card.txt", "--signal", "mu/sig=a", "--json")
    fitted = json.loads(outcome.out)
    assert list(fitted["intervals"]) == ["a", "r"]
    assert fitted["parameters"]["a"]["value"] == pytest.approx(14 / 12, abs=1e-3)
    both = topstat_command("cls", "card.txt", "--signal", "sig=a", "--signal", 2, "--asymptotic")
    assert "a = 2" in both.out
    with pytest.raises(topstat.InputError, match="no process 'sgi'; did you mean 'sig'"):
        card(COUNTING, signals={"sgi": "a"})


def test_a_run_is_another_once_its_histograms_change(card, topstat_command, tmp_path):
    card(SHAPES)
    command = (
        "ensemble",
        "card.txt",
        "--mass",
        172.5,
        "--toys",
        20,
        "--out",
        "toys",
        "--shard",
        "1/2",
    )
    assert topstat_command(*command).status == 0
    write_histograms(tmp_path / "h.root", HISTOGRAMS | {"top_jesUp": [17, 12]})
    assert topstat_command(*command).status == 2


def test_inspect_tells_a_card_from_a_table(card, tmp_path):
    card(SHAPES)
    assert "jes" not in str(found := topstat.inspect(tmp_path / "card.txt", mass=172.5))
    assert "25.1" in str(found)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("imax 2", "imax 3", "line 2: imax is 3, but the card has 2 bins"),
        ("kmax *", "kmax 3", "line 4: kmax is 3.*no line is lost"),
        ("observation", "observaton", "line 7: .*write 'observation'"),
        ("30  44", "30", "line 7: there are 1 observations for 2 bins"),
        ("30  44", "30 -1", "line 7: -1 takes a histogram's sum"),
        ("kmax *", "kmax *\nx lnN 1.1", "line 5: a lnN line must come after the rate line"),
        ("25   5", "25", "line 12: this rate line has 4 entries"),
        ("25   5", "25 5,5", "line 12: .*decimal point"),
        ("25   5", "25 nan", "line 12: each rate must be a number"),
        ("top  qcd", "top  top", "line 12: .*appears 2 times"),
        ("1    0    1", "1    3    1", "line 12: process 'sig' is a signal"),
        ("-    a remark", "", "line 14: lumi has 4 entries"),
        ("a remark", "1.1", "line 14: lumi has 6 entries"),
        ("lumi  lnN", "lumi  lnn", "line 14: .*did you mean 'lnN'"),
        ("0.9/1.2", "-0.1/0.2", "line 15: .*0.95/1.05"),
        ("xs  ", "lumi", "line 15: 'lumi' is on line 14 too"),
        ("# another", "\nn gmN 4 - - - - 1", "line 16: 4 events times 1 is 4, but the rate"),
        ("# another", "\nj shape 1 - - - -", "line 16: no shapes line names the varied"),
        ("# another", "\ni discrete", "line 16: i: discrete parameters"),
        ("# another", "\nk rateParam el qdc 1", "line 16: .*did you mean 'qcd'"),
        ("# another", "\nk rateParam el top 9 [0,5]", "line 16: its value 9 is outside"),
        ("# another", "\nk rateParam el top w.root:w", "line 16: .*RooWorkspace"),
        ("# another", "\nk rateParam el top @0*2 lumy", "line 16: .*did you mean 'lumi'"),
        ("# another", "\nk rateParam el top 1/2*@0 lumi", "line 16: ROOT rounds"),
        ("# another", "\nk rateParam el top system(@0) lumi", "line 16: .*no function 'system'"),
        ("# another", "\nk rateParam el top @0.real lumi", "line 16: .*use parameters"),
        ("# another", "\nk param 1 0", "line 16: its error must be above zero"),
        ("# another", "\ng group = lumi sx", "line 16: there is no nuisance parameter 'sx'"),
        ("# another", "\nnuisance edit drop * * lumy", "line 16: .*ifexists"),
        ("# another", "\nnuisance edit drop * * (x", "line 16: .*no regular expression"),
        ("# another", "\nnuisance edit add top * xs lnN 2", "line 16: .*add overwrite"),
        ("# another", "\n* autoMCStats", "line 16: write it as"),
        (COUNTING[COUNTING.index("rate ") :], "", "no line that starts with 'rate'"),
    ],
)
def test_a_mistake_gets_its_line_and_remedy(card, old, new, message):
    assert old in COUNTING
    with pytest.raises(topstat.InputError, match=f"card.txt: .*{message}"):
        card(COUNTING.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("25.1", "30", "line 8: the rate of process 'top' in bin 'a' is 30, but its histogram"),
        ("observation 36", "observation 37", "line 4: .*histogram holds 36"),
        ("shape?", "shape", "line 9: .*h.root: there is no histogram 'sig172.5_jesUp'"),
        ("* * h.root", "* * g.root", "line 1: .*g.root: does not exist"),
        ("h.root $PROCESS ", "h.root w:$PROCESS ", "line 1: .*RooWorkspace"),
        ("h.root $PROCESS ", "h.root $YEAR ", r"line 1: .*no keyword '\$YEAR'"),
        ("shapes * *", "shapes top *", "no shapes line covers process 'data_obs'"),
    ],
)
def test_a_mistake_about_histograms_is_named(card, old, new, message):
    with pytest.raises(topstat.InputError, match=message):
        card(SHAPES.replace(old, new))


def test_a_missing_mass_is_asked_for(card):
    with pytest.raises(topstat.InputError, match=r"line 2: .*\$MASS; give its value with --mass"):
        card(SHAPES, mass=None)


def test_patterns_and_sizes_cannot_stall_the_reader(card):
    long = COUNTING.replace("lumi", 200 * "a" + "b") + "nuisance edit drop * * (a*)*c ifexists"
    assert len(card(long).parameters) == 3
    names = [f"p{i}" for i in range(5000)]
    rows = [["bin", *["a"] * 5000], ["process", *names], ["process", *["0"] * 5000]]
    text = "\n".join(map(" ".join, [*rows, ["rate", *["1"] * 5000]]))
    with pytest.raises(topstat.InputError, match="limit of their product"):
        card(text + "\nk rateParam * * 1" * 5000)

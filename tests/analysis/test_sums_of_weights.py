import awkward as ak
import numpy as np
import pytest
from small_studies import STRENGTH, contents, rates, trained, write_root, written

import topstat
from topstat import InputError

NORMALISED = 'cross_section = 10\nsum_of_weights = "Runs/genEventSumw"'
SKIM = f"""luminosity = 1000
{STRENGTH}
[samples.tt]
role = "signal"
files = "skim*.root:Events"
weight = "genWeight"
{NORMALISED}
[observables]
ht = {{ range = [0, 5000] }}
[methods.template]
edges = {{ ht = 1 }}
[systematics.scale]
treatment = "profiled"
renormalise = true
up = {{ weight = "LHEScaleWeight[1]" }}
"""


def write_skims(folder, cut=150):
    """Two files, of two runs each. Returns the true change of acceptance."""
    rng, sums = np.random.default_rng(0), np.zeros((2, 2))
    for number, size in enumerate((2000, 6000)):
        ht, weight = rng.exponential(150, size), rng.choice([2.0, -2.0], size, p=[0.9, 0.1])
        scale = 1 + 0.2 * number + ht / 1000
        kept, runs = ht > cut, np.array([0, size // 10])
        nominal, varied = np.add.reduceat(weight, runs), np.add.reduceat(weight * scale, runs)
        lists = ak.from_regular(np.column_stack([np.ones(size), scale])[kept])
        write_root(
            folder / f"skim{number}.root",
            Events={"ht": ht[kept], "genWeight": weight[kept], "LHEScaleWeight": lists, "w": lists},
            Runs={
                "genEventSumw": nominal,
                "LHEScaleSumw": ak.from_regular(np.column_stack([[1, 1], varied / nominal])),
                "own": varied,
            },
        )
        sums += [[weight[kept].sum(), weight.sum()], [(weight * scale)[kept].sum(), varied.sum()]]
    return sums[1, 0] / sums[1, 1] / (sums[0, 0] / sums[0, 1]), float(sums[1, 1])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {NORMALISED: "", "luminosity = 1000": ""},
        {'"LHEScaleWeight[1]"': '"w[1]", sum_of_weights = "Runs/own"'},
        {'"LHEScaleWeight[1]"': '"w[1]", sum_of_weights = TOTAL'},
        {'"LHEScaleWeight[1]"': '"w[1]", sum_of_weights = "Runs/2 * own / 2"'},
        {"up = {": 'up = { files = "skim*.root:Events",'},
    ],
)
def test_a_skim_keeps_the_change_of_acceptance(tmp_path, changes):
    (truth, total), text = write_skims(tmp_path), SKIM
    for old, new in changes.items():
        text = text.replace(old, new.replace("TOTAL", repr(total)))
    assert truth > 1.1
    assert rates(trained(written(tmp_path, text)), "scale")["tt", "all"][0] == pytest.approx(truth)


@pytest.mark.parametrize("normalised", [NORMALISED, "cross_section = 10"])
def test_a_skim_with_an_unknown_sum_is_refused(tmp_path, normalised):
    write_skims(tmp_path)
    text = SKIM.replace("LHEScaleWeight", "w").replace(NORMALISED, normalised)
    (problem,) = topstat.check(written(tmp_path, text)).problems
    assert problem.startswith("systematics.scale: the files of tt were skimmed")


def test_whole_files_need_no_recorded_sum(tmp_path):
    truth, _ = write_skims(tmp_path)
    write_skims(tmp_path, cut=0)
    text = SKIM.replace("LHEScaleWeight", "w") + '[selection]\ncuts = "ht > 150"'
    assert rates(trained(written(tmp_path, text)), "scale")["tt", "all"][0] == pytest.approx(truth)


def test_other_skimmed_files_keep_their_acceptance(tmp_path):
    for name, passed in {"skim": 400, "other": 500}.items():
        events = {"ht": np.random.default_rng(passed).random(passed), "genWeight": np.ones(passed)}
        write_root(tmp_path / f"{name}.root", Events=events, Runs={"genEventSumw": [1000.0]})
    other = 'files = "other.root:Events", cross_section = 17'
    text = SKIM.replace('weight = "LHEScaleWeight[1]"', other)
    assert rates(trained(written(tmp_path, text)), "scale")["tt", "all"][0] == pytest.approx(1.25)


def test_channels_skims_of_one_sample_share_its_sum(tmp_path):
    def write(name, total):
        events = {"ht": np.random.default_rng(ord(name)).random(300), "genWeight": np.ones(300)}
        write_root(tmp_path / f"{name}.root", Events=events, Runs={"genEventSumw": [total]})

    text = SKIM.partition("[systematics")[0].replace("skim*", "{subsample}")
    path = written(tmp_path, text + "[subsamples]\na = {}\nb = {}")
    write("a", 1000.0)
    write("b", 1000.0)
    assert contents(trained(path))["a"]["tt"] == pytest.approx([3000])
    write("b", 900.0)
    with pytest.raises(InputError, match="record different sums"):
        trained(path)


def repeated(folder, branch, files):
    for number, (total, size) in enumerate(files):
        events = {"ht": np.random.default_rng(number).random(300), "genWeight": np.full(300, 2.0)}
        constants = {branch: np.resize(total, 300), "XSection": np.full(300, size)}
        write_root(folder / f"skim{number}.root", Events=events | constants)
    text = SKIM.partition("[systematics")[0].replace("Runs/genEventSumw", f"Events/{branch}")
    return contents(trained(written(folder, text)))["all"]["tt"].sum()


@pytest.mark.parametrize(
    ("branch", "files", "total"),
    [
        ("SumWeights", [(5e4, 10)], 5e4),
        ("SumWeights", [(5e4, 10)] * 3, 5e4),
        ("SumWeights", [(5e4, 10), (5e4, 10), (2e4, 10)], 7e4),
        ("total", [(5e4, 10), (2e4, 10)], 7e4),
        ("total", [(np.repeat([5e4, 2e4], 150), 10)], 7e4),
        ("genWeight", [(2.0, 10)] * 2, 1200),
    ],
)
def test_a_sum_that_every_event_repeats_counts_once(tmp_path, branch, files, total):
    assert repeated(tmp_path, branch, files) == pytest.approx(1e4 * 600 * len(files) / total)


@pytest.mark.parametrize(
    ("branch", "files", "message"),
    [
        ("SumWeights", [(5e4, 10), (2e4, 3)], "2 processes"),
        ("total", [(5e4, 10)] * 2, "give the sum as a number"),
    ],
)
def test_repeated_sums_that_are_ambiguous_are_refused(tmp_path, branch, files, message):
    with pytest.raises(InputError, match=message):
        repeated(tmp_path, branch, files)


@pytest.mark.parametrize("keys", ["", 'generator_weight = "genWeight"'])
def test_skimmed_events_do_not_normalise_themselves(tmp_path, keys):
    text = SKIM.replace(NORMALISED, f"cross_section = 10\n{keys}").partition("[systematics")[0]
    write_skims(tmp_path)
    with pytest.raises(InputError, match='give sum_of_weights = "Runs/genEventSumw"'):
        trained(written(tmp_path, text))
    write_skims(tmp_path, cut=0)
    assert contents(trained(written(tmp_path, text)))["all"]["tt"] == pytest.approx([10_000])

"""Each event counts once, with the weight that its file gives it."""

import shutil

import hist
import numpy as np
import pandas as pd
import pytest
from small_studies import STRENGTH, contents, rates, trained, write_root, written

import topstat

TEXT = f"""{STRENGTH}
[observables]
m = {{ range = [0, 200] }}
[methods.template]
edges = {{ m = 1 }}
[data]
files = "data.csv"
[systematic_defaults]
treatment = "profiled"
[samples]
s = {{ role = "signal", files = "s.csv" }}
b = {{ role = "background", files = "b.csv" }}
"""


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate(["s", "s_up", "b", "bare", "data"]):
        table = pd.DataFrame({"m": np.random.default_rng(seed).normal(100, 10, 1000)})
        weights = {} if name in ("bare", "data") else {"Weight": 0.5}
        table.assign(**weights).to_csv(tmp_path / f"{name}.csv", index=False)
    shutil.copy(tmp_path / "b.csv", tmp_path / "copy.csv")
    return tmp_path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + 'c = { role = "background", files = "b.csv" }', "b.csv in b and b.csv in c"),
        (TEXT + 'c = { role = "background", files = "copy.csv" }', "copy.csv in c hold the same"),
        (TEXT.replace('"b.csv"', '["b.csv", "s.csv"]'), "s.csv in s and s.csv in b"),
        (
            TEXT.replace('"s.csv"', '"s*.csv"') + '[systematics]\nx.up.files = "s_up.csv"',
            "s_up.csv is among the files of s",
        ),
        (TEXT.replace('"b.csv"', '["b.csv", "bare.csv"]'), "bare.csv has no column weight"),
        (TEXT + '[systematics]\nx.up.files = "bare.csv"', "bare.csv has no column weight"),
        (TEXT + '[define]\nWeight = "2 * Weight"', "would not change the weight"),
        (TEXT + '[define]\nweight = "m / 100"', "would apply to the data too"),
    ],
)
def test_a_wrong_count_is_refused(folder, text, message):
    assert message in str(topstat.check(written(folder, text)))


def test_samples_may_share_a_file_out_by_cuts(folder):
    text = TEXT.replace('"b.csv"', '"b.csv", cut = "m < 100"')
    text += 'c = { role = "background", files = "b.csv", cut = "m >= 100" }'
    found = contents(trained(written(folder, text)))["all"]
    assert found["b"] + found["c"] == pytest.approx([500])


@pytest.mark.parametrize("others", ["", ', m = "m + 1"'])
def test_the_weight_is_replaced_under_the_name_that_its_file_gives_it(folder, others):
    text = TEXT + f'[systematics]\nx.up.replace = {{ Weight = "Weight * 1.1"{others} }}'
    assert rates(trained(written(folder, text)), "x")["s", "all"][0] == pytest.approx(1.1)


def test_a_stored_total_is_not_another_background(tmp_path):
    rng, names = np.random.default_rng(0), ["s", "wjets", "qcd", "zjets"]
    stored = {
        n: hist.Hist.new.Reg(8, 0, 1).Weight().fill(rng.random(900), weight=0.3) for n in names
    }
    write_root(tmp_path / "h.root", **stored, total=stored["wjets"] + stored["qcd"])
    text = STRENGTH + '[subsamples.all]\nhistogram = "{sample}"\n[samples]\n'
    line = '{} = {{ role = "{}", files = "h.root" }}\n'
    text += "".join(line.format(n, "signal" if n == "s" else "background") for n in names)
    assert not topstat.check(written(tmp_path, text)).problems
    (problem,) = topstat.check(
        written(tmp_path, text + line.format("total", "background"))
    ).problems
    assert all(f"h.root:{name} " in problem for name in ("total", "wjets", "qcd"))


@pytest.mark.parametrize("keyed", [False, True])
def test_data_files_that_overlap_are_refused_without_identifiers(folder, keyed):
    data = pd.read_csv(folder / "data.csv").assign(event=np.arange(1000) * 7)
    files = '"data_{subsample}.csv"' if keyed else '"data_*.csv"'
    text = TEXT.replace('"data.csv"', files)
    if keyed:
        for name, part in ("s", "e"), ("b", "mu"):
            text = text.replace(f'"{name}.csv"', f'"{name}.csv", subsamples = "{part}"')
        text += "[subsamples]\ne = {}\nmu = {}"
    data[:600].to_csv(folder / "data_e.csv", index=False)
    for start, refused in (400, True), (600, False):
        data[start:].to_csv(folder / "data_mu.csv", index=False)
        problems = topstat.check(written(folder, text)).problems
        assert ["rows repeat" in each for each in problems] == [True] * refused

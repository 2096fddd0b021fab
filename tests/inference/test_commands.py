"""The commands give the library's results, as tables, JSON and plots."""

import json

import pytest
from workspace_examples import counting_spec, normsys

import topstat
from topstat.inference.compatibility import compatibility
from topstat.inference.poi_intervals import intervals

# Markup for rich, mathtext and HTML, which must all stay text.
AWKWARD = r"[bold]$\oops$<b>"
COMMANDS = [
    (
        ["scan", "--parameter", "mu=0,2", "--points", "3"],
        lambda m: topstat.scan(m, values=[0, 1, 2]),
    ),
    (
        ["scan", "--parameter", "mu", "--parameter", AWKWARD, "--points", "5"],
        lambda m: topstat.scan_2d(m, y=AWKWARD, points=5),
    ),
    (
        ["interval", "--parameter", AWKWARD, "--cl", "0.9"],
        lambda m: topstat.interval(m, None, AWKWARD, cl=0.9),
    ),
    (
        ["interval", "--feldman-cousins", "--toys", "99"],
        lambda m: topstat.feldman_cousins(m, toys=99),
    ),
    (["interval", "--summary", "--toys", "100"], lambda m: intervals(m, toys=100)),
    (["interval", "--at", "mu=2"], lambda m: compatibility(m, point={"mu": 2})),
    (["pulls"], topstat.pulls),
    (["correlations"], topstat.correlations),
    (["ranking", "--asimov"], lambda m: topstat.ranking(m, m.asimov(m.parameters.start))),
    (["breakdown", "--group", "all=*"], lambda m: topstat.breakdown(m, groups={"all": "*"})),
    (["yields", "--prefit", "--log"], lambda m: topstat.yields(m, prefit=True)),
    (["gof", "--toys", "99", "--seed", "3"], lambda m: topstat.goodness_of_fit(m, toys=99, seed=3)),
    (["significance", "--signal", "2"], lambda m: topstat.significance(m, signal=2)),
    (["cls", "--toys", "99"], lambda m: topstat.cls(m, toys=99)),
    (["limit", "--cl", "0.9"], lambda m: topstat.upper_limit(m, cl=0.9)),
]


@pytest.fixture
def workspace(tmp_path):
    made = topstat.Workspace(counting_spec([55, 35], [4, 11], [50, 20], normsys(AWKWARD, 0.9, 1.1)))
    made.save(tmp_path / "model.json")
    return made


@pytest.mark.parametrize(("arguments", "call"), COMMANDS, ids=[c[0][0] for c in COMMANDS])
def test_json_and_plot(topstat_command, workspace, tmp_path, arguments, call):
    outcome = topstat_command(*arguments, "model.json", "--json", "--plot", "plot.svg")
    result = call(workspace.model())
    assert (outcome.status, json.loads(outcome.out)) == (0, result.to_dict())
    assert "<svg" in (tmp_path / "plot.svg").read_text()
    assert "nan" not in str(result)
    assert "<b>" not in result._repr_html_()


def test_a_table_is_the_default(topstat_command, workspace):
    assert AWKWARD in topstat_command("ranking", "model.json").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["limit", "--plot", "limit.txt"], "must end in .png"),
        (["limit", "--cl", "95"], "such as 0.95"),
        (["limit", "--fix", "mu=1"], "mu is fixed"),
        (["cls", "--signal", "0"], "above zero"),
        (["cls", "--signal", "11", "--bounds", "mu=0,10"], "outside its bounds"),
        (["interval", "--toys", "100"], "--feldman-cousins"),
        (["interval", "--summary", "--at", "mu=1"], "not both"),
        (["interval", "--summary", "--toys", "50"], "at least 100 toys"),
        (["scan", "--alone"], "--parameter twice"),
        (["scan", "--parameter", "mu=1"], "NAME=LOW,HIGH"),
        (["scan", "--parameter", "mu=0,inf"], "finite"),
        (["breakdown", "--group", "jets"], "NAME=PATTERN"),
    ],
)
def test_bad_input_ends_with_one_message(topstat_command, workspace, arguments, message):
    outcome = topstat_command(*arguments, "model.json")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_failed_fit_ends_with_status_1(topstat_command, tmp_path):
    topstat.Workspace(counting_spec([55], [0], [50])).save(tmp_path / "model.json")
    outcome = topstat_command("interval", "model.json")
    assert (outcome.status, outcome.out) == (1, "")
    assert "no interval was found for mu" in outcome.err

"""The manual's code runs, with fewer toys, on stand-ins for the files that it names."""

import contextlib
import re
import shlex
import sys
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import pyhf
import pytest
import stand_ins
import tutorial_runs
import typer
from pages import PAGES, ROOT, blocks

import topstat
from topstat.analysis.config.methods import chosen_methods
from topstat.analysis.config.schema import Analysis
from topstat.cli.main import app
from topstat.events.layouts import Layout
from topstat.reconstruct import FitSettings

# These take minutes or need what a page cannot show. They are parsed here, and run by other tests.
ONLY_PARSED = re.compile(
    r"^topstat (demo|run|init|simulate|replay)|--scheduler|\$|shard-|open_data"
)
SCHEMAS = {"events.md": Layout, "reconstruction.md": FitSettings}


@pytest.fixture(autouse=True)
def _pyhf_defaults():
    yield
    pyhf.set_backend("numpy", "scipy")


def with_code(*languages):
    # tests/examples/test_tutorial.py runs the tutorials on their own examples.
    pages = [page for page in PAGES if blocks(page, *languages) and page not in tutorial_runs.PAGES]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def with_few_toys(code):
    return re.sub(r"(toys=|experiments=|--toys )[\d_]+", r"\g<1>100", code)


def commands(page):
    lines = [line for code in blocks(page, "sh", "console") for line in code.splitlines()]
    steps = [step.removeprefix("$ ").strip() for line in lines for step in line.split("&&")]
    return [with_few_toys(step) for step in steps if step.startswith("topstat ")]


@with_code("python", "sh", "console")
def test_a_page_runs(page, topstat_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_jobqueue", None)
    prepare = getattr(stand_ins, page.stem.lower().replace("-", "_"), dict)
    names = {"topstat": topstat, **(prepare() or {})}
    with contextlib.ExitStack() as stack:
        stack.callback(plt.close, "all")
        stack.callback(lambda: "cluster" in names and names["cluster"].close())
        for code in blocks(page, "python"):
            exec(compile(with_few_toys(code), page.name, "exec"), names)
    for line in commands(page):
        name, *words = shlex.split(re.sub(r"\$\w+", "1", line), comments=True)[1:]
        if ONLY_PARSED.search(line):
            typer.main.get_command(app).commands[name].make_context(name, words)
        else:
            words = [each for word in words for each in expanded(word)]
            outcome = topstat_command(name, *words)
            assert outcome.status == 0, (line, outcome.err)


def expanded(word):
    return sorted(Path().glob(word)) if word.endswith("*.parquet") else [word]


@with_code("toml")
def test_a_page_uses_keys_that_exist(page):
    whole = {
        "parameter": {"name": "mtop", "reference": 175},
        "samples": {
            name: {"role": role, "files": f"{name}.root", "layout": "topstat"}
            for name, role in (("ttbar", "signal"), ("wjets", "background"))
        },
        "observables": {"mrec": {"range": [80, 380]}},
    }
    whole |= {"reconstruction": {}} if page.name == "matrix-element.md" else {}
    for code in blocks(page, "toml"):
        content = tomllib.loads(code)
        if schema := SCHEMAS.get(page.name):
            schema.from_dict(content)
        else:
            own = {k: x for k, x in whole.items() if k != "parameter" or "unfolding" not in content}
            chosen_methods(Analysis.from_dict(own | content))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)[) ]", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_the_index_lists_every_page():
    index = ROOT / "docs/index.md"
    linked = {index.parent / path for path in re.findall(r"\]\((\S+\.md)\)", index.read_text())}
    assert linked == set(PAGES[1:]) - {index}

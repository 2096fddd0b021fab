"""numpy's numbers and arrays give what Python's numbers and tuples give."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pytest
from analytic import Falling, Peak, background_events, signal_events

import topstat
from topstat.events import read_chunks

WORKSPACE = Path(__file__).parents[1] / "workspaces" / "cross_section.json"
RNG = np.random.default_rng(1)
DATA, BACKGROUND = map(topstat.read, (signal_events(RNG, 400), background_events(RNG, 1500)))
SIGNAL = topstat.Events.concatenate(
    [signal_events(RNG, 500, m).with_columns({"m": np.full(500, m)}) for m in range(160, 200, 8)]
)


def mixture(**options):
    return topstat.Mixture(Peak(), Falling(), **({"background_fraction": (0.25, 0.125)} | options))


def binned(**options):
    return topstat.load(WORKSPACE, **options)


def histogram(n, events=DATA):
    return topstat.Histogram.fill(
        events, topstat.automatic_binning(SIGNAL, ranges={"x": n((80, 380))})
    )


def saved(result):
    result.save("saved.json")
    return Path("saved.json").read_text()


def toys(n, **options):
    return topstat.ensemble(binned(), toys=n(20), seed=n(3), workers=n(1), **options)


def surface(n):
    options = {"networks": n(1), "bins": n(12), "nodes": n(15), "random_state": n(1)}
    options |= {"ranges": {"x": n((80, 380))}, "span": n((160, 192)), "reference": n(176)}
    return topstat.NeuralSurface(["x"], **options).fit(SIGNAL, parameter="m")


def gauss_gamma(n):
    options = {"limits": n((80, 380)), "span": n((160, 192)), "reference": n(176), "nodes": n(15)}
    return topstat.GaussGamma.fit(SIGNAL, "x", parameter="m", **options)


CALLS = {
    "fraction": lambda n: topstat.fit(mixture(background_fraction=n((0.25, 0.125))), DATA),
    "yields": lambda n: topstat.fit(
        mixture(
            background_fraction=None,
            yields={"signal": n((380, 40)), "background": n(9)},
            priors={"mass": n((175, 5))},
        ),
        DATA,
    ),
    "axis": lambda n: topstat.Axis("m", n(1), n(9), n(5), n(3)).nodes.tolist(),
    "load": lambda n: topstat.fit(binned(bounds={"mu_ttbar": n((0, 4))})),
    "interval": lambda n: topstat.interval(binned(), cl=n(0.75)),
    "scan": lambda n: topstat.scan(binned(), values=n((0.5, 1, 1.5))),
    "scan points": lambda n: topstat.scan(binned(), points=n(5)),
    "toys of a test": lambda n: topstat.goodness_of_fit(binned(), toys=n(50), seed=n(2)),
    "cls": lambda n: topstat.cls(binned(), signal=n(1), toys=n(50), seed=n(2)),
    "feldman-cousins": lambda n: topstat.feldman_cousins(binned(), toys=n(100), seed=n(2)),
    "ensemble": lambda n: (
        toys(n, reference=n(1), tolerances=topstat.Tolerances(bias=n(0.5))).summary
    ),
    "stored ensemble": lambda n: toys(n, out=f"out{id(n)}").summary,
    "source": lambda n: toys(n, source=topstat.OwnModel({"mu_ttbar": n(2)})).summary,
    "row": lambda n: repr(toys(n).row(n(3), n(0))),
    "saved mixture": lambda n: saved(topstat.Mixture(gauss_gamma(n), events=n(76))),
    "saved surface": lambda n: saved(topstat.Mixture(surface(n))),
    "binning": lambda n: histogram(n).values.tolist(),
    "workspace": lambda n: saved(
        topstat.build_workspace(
            {"s": topstat.Sample({"c": histogram(n)}, "mu")},
            uncertainties=[topstat.Uncertainty("u", up={"s": n(2)}, down={"s": n(0.5)})],
            poi="mu",
            start=n(1),
            bounds=n((0, 5)),
        )
    ),
    "morph": lambda n: saved(
        topstat.build_workspace(
            {
                "s": topstat.Morph(
                    "m",
                    n(176),
                    {n(m): {"c": histogram(n, SIGNAL.at("m", m))} for m in (168, 176, 184)},
                    degree=n(1),
                )
            }
        )
    ),
    "classifier": lambda n: saved(
        topstat.train_classifier(
            DATA, {"b": BACKGROUND}, ["x"], hidden=n((3, 2)), folds=n(2), seed=n(1)
        )
    ),
    "cuts": lambda n: str(topstat.Cuts({"x": n((100, 200))})),
    "optimised cuts": lambda n: str(
        topstat.optimise_cuts(DATA, {"b": BACKGROUND}, ["x"], fewest_events=n(10), seed=n(1))
    ),
    "grid": lambda n: repr(
        topstat.Grid(mtop=topstat.Axis("mtop", n(160), n(190), n(7), n(175)), mw=n(80))
        .axes[0]
        .nodes
    ),
    "frontier": lambda n: str(
        topstat.frontier(DATA, {"b": BACKGROUND}, ["x"], points=n(4), kicks=n(1), seed=n(1))
    ),
    "chunks": lambda n: [len(each) for each in read_chunks(DATA, size=n(300))],
    "split": lambda n: len(topstat.split(DATA, n(0.25))[1]),
}


def as_numpy(value):
    return np.asarray(value)[()]


def as_python(value):
    return value


@pytest.mark.parametrize("name", CALLS)
def test_numpy_arguments(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [CALLS[name](n) for n in (as_python, as_numpy)]
    plain, from_numpy = (json.dumps(r.to_dict() if hasattr(r, "to_dict") else r) for r in results)
    assert from_numpy == plain


@pytest.mark.parametrize(
    "form", [list, tuple, pd.Series, ak.Array, lambda x: x[:, None], lambda x: {"x": x[:, None]}]
)
def test_data_of_one_observable(form):
    model, expected = mixture(), topstat.fit(mixture(), DATA).to_dict()
    assert topstat.fit(model, form(DATA["x"])).to_dict() == expected
    assert model.cost(form(DATA["x"]))(175, 0.25) == model.cost(DATA)(175, 0.25)


@pytest.mark.parametrize("form", [tuple, pd.Series, ak.Array])
def test_a_row_of_counts(form):
    model = binned()
    row = model.observed()[0]
    assert topstat.fit(model, form(row)).to_dict() == topstat.fit(model, row).to_dict()

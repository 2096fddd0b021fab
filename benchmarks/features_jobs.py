"""Every feature, as a call, as a command, and as a peer would do it.

A call's arguments, and a command's {fields}, are attributes of `features_inputs.Inputs`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import awkward as ak
import cabinetry.fit as cabinetry
import features_peers as peers
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pyhf.infer
import uproot
from features_inputs import JET_CUT, RANGES, VARIABLES
from iminuit import Minuit

import topstat
from topstat.events import passes, scale_jets
from topstat.reconstruct import reconstruct


@dataclass(frozen=True)
class Job:
    """The peer does `share(inputs)` of the work, where all of it would take too long."""

    name: str
    call: Callable | None = None
    command: str | None = None
    peer: tuple[str, Callable] | None = None
    share: Callable = lambda inputs: 1


def _few_toys(inputs):
    return peers.PEER_TOYS / inputs.toys


def _inference(name, function, peer=None, command=None):
    return Job(name, lambda model: function(model), f"{command or name} {{workspace}}", peer)


def _cabinetry(function, **options):
    return "cabinetry", lambda pdf, counts: function(pdf, counts, **options)


def _build(signal, background):
    edges = {name: np.linspace(*ends, 6) for name, ends in RANGES.items()}
    filled = [{"all": topstat.Histogram.fill(each, edges)} for each in (signal, background)]
    samples = {"signal": topstat.Sample(filled[0], "mu"), "background": filled[1]}
    rate = topstat.Uncertainty("rate", up={"background": 1.1})
    return topstat.build_workspace(samples, uncertainties=[rate], poi="mu")


def _scripted(model, *data):
    return Minuit(model.cost(*data), *model.parameters.start).migrad()


def _run(method):
    return Job(
        f"run, {method}",
        lambda analysis, out, toys: topstat.run(
            analysis, out=out, methods=[method], toys=toys, cache=False
        ),
        f"run {{analysis}} --methods {method} --toys {{toys}} --no-cache --out {{out}}",
    )


WORKSPACES = [
    Job("load", lambda workspace: topstat.load(workspace), peer=("pyhf", peers.load)),
    Job("inspect", lambda workspace: topstat.inspect(workspace), "inspect {workspace}"),
    _inference("fit", topstat.fit, _cabinetry(cabinetry.fit, minos="mu")),
    Job("iminuit cost", _scripted, peer=("pyhf", peers.minuit)),
    _inference("interval", topstat.interval, _cabinetry(cabinetry.fit, minos="mu")),
    _inference("scan", topstat.scan, _cabinetry(cabinetry.scan, par_name="mu", n_steps=41)),
    _inference(
        "contours",
        lambda model: topstat.scan_2d(model, y="systematic_0"),
        command="scan --parameter mu --parameter systematic_0",
    ),
    _inference("pulls", topstat.pulls, _cabinetry(cabinetry.fit)),
    _inference("correlations", topstat.correlations, _cabinetry(cabinetry.fit)),
    _inference("ranking", topstat.ranking, _cabinetry(cabinetry.ranking)),
    _inference("breakdown", topstat.breakdown),
    _inference("yields", topstat.yields, ("cabinetry", peers.yields)),
    _inference("gof", topstat.goodness_of_fit, _cabinetry(cabinetry.fit, goodness_of_fit=True)),
    _inference("significance", topstat.significance, _cabinetry(cabinetry.significance)),
    _inference(
        "cls",
        topstat.cls,
        ("pyhf", lambda pdf, counts: pyhf.infer.hypotest(1, counts, pdf, return_expected_set=True)),
    ),
    _inference("limit", topstat.upper_limit, ("pyhf", peers.limit)),
    Job(
        "cls from toys",
        lambda model, toys: topstat.cls(model, toys=toys),
        "cls {workspace} --toys {toys}",
        ("pyhf", peers.toy_cls),
        _few_toys,
    ),
    _inference(
        "Feldman-Cousins",
        lambda model: topstat.feldman_cousins(model, toys=500),
        command="interval --feldman-cousins --toys 500",
    ),
    Job(
        "ensemble",
        lambda model, toys: topstat.ensemble(model, toys=toys),
        "ensemble {workspace} --toys {toys} --out {out}",
        ("cabinetry", peers.toys),
        _few_toys,
    ),
    Job("report", lambda results: topstat.write_report(results), "report {results}"),
    Job("replay", lambda results: topstat.replay(results, 7), "replay {results} 7"),
    Job("merge", command="merge {shards} --out {out}"),
]

EVENTS = [
    Job(
        "read ROOT",
        lambda root_file: topstat.read(root_file, layout="topstat"),
        peer=("uproot", lambda root_file: uproot.open(root_file).arrays()),
    ),
    Job(
        "read Parquet",
        lambda jets_file: topstat.read(jets_file, layout="topstat"),
        peer=("awkward", lambda jets_file: ak.from_parquet(jets_file)),
    ),
    Job(
        "read CSV",
        lambda csv_file: topstat.read(csv_file),
        peer=("pyarrow", lambda csv_file: pyarrow.csv.read_csv(csv_file)),
    ),
    Job("inspect", lambda root_file: topstat.inspect(root_file), "inspect {root_file}"),
    Job("cut", lambda jets: passes(JET_CUT, jets), peer=("awkward", peers.jet_cut)),
    Job("scale jets", lambda jets: scale_jets(jets, 1.03)),
    Job(
        "reconstruct",
        lambda jets: reconstruct(jets, "topstat"),
        "reconstruct {root_file} --out {out}.parquet",
    ),
    Job(
        "fill",
        lambda signal: topstat.Histogram.fill(
            signal, {name: np.linspace(*ends, 21) for name, ends in RANGES.items()}
        ),
        peer=("hist", peers.fill),
    ),
    Job(
        "automatic bins",
        lambda signal, background: topstat.automatic_binning(signal, [background], ranges=RANGES),
    ),
    Job("build a workspace", _build),
    Job("simulate", command="simulate ttbar --mass 175 --collisions {toys} --out {out}.parquet"),
]

UNBINNED = [
    Job(
        "Gaussian+Gamma",
        lambda signal: topstat.GaussGamma.fit(signal, "x", RANGES["x"], parameter="mw"),
        peer=("scipy", peers.gauss_gamma),
        share=lambda inputs: 1 / 5,
    ),
    Job(
        "train a surface",
        lambda signal: topstat.NeuralSurface(list(RANGES), ranges=RANGES).fit(signal, "mw"),
    ),
    Job("evaluate a surface", lambda surface, test_signal: surface.log_density(test_signal)),
    Job(
        "fit",
        lambda mixture, data: topstat.fit(mixture, data),
        "fit {mixture_file} --data {data_file}",
        ("iminuit", peers.unbinned_fit),
    ),
    Job(
        "iminuit cost",
        lambda mixture, data: _scripted(mixture, data).minos("mw"),
        peer=("iminuit", peers.unbinned_fit),
    ),
    Job("export a workspace", lambda mixture: mixture.to_workspace()),
    Job(
        "ensemble",
        lambda mixture, test_signal, toys: topstat.ensemble(
            mixture, topstat.pools(mixture, test_signal), toys=toys
        ),
        "ensemble {mixture_file} --source {test_file} --toys {toys} --out {out}",
    ),
    Job("transfer functions", lambda selected: topstat.TransferFunctions.fit(selected)),
    Job(
        "matrix element",
        lambda matrix_element, few_selected: matrix_element.probabilities(
            few_selected, topstat.Grid(topstat.Axis("mtop", 120, 230, 23, 175))
        ),
    ),
]

CLASSIFIERS = [
    Job(
        "train",
        lambda classes: topstat.train_classifier(
            classes[0], {"b": classes[1]}, VARIABLES, hidden=7
        ),
        peer=("sklearn", peers.train),
        share=lambda inputs: 1 / 3,
    ),
    Job("score", lambda classifier, test_signal: classifier.apply(test_signal)),
    Job(
        "rank inputs",
        lambda classes: topstat.rank_inputs(*classes, VARIABLES),
        peer=("sklearn", peers.rank),
    ),
    Job(
        "compare inputs",
        lambda classes: topstat.compare_inputs(*classes, {"few": VARIABLES[:2], "all": VARIABLES}),
    ),
    Job(
        "optimise cuts",
        lambda classes: topstat.optimise_cuts(classes[0], {"b": classes[1]}, VARIABLES),
        peer=("scipy", peers.best_cuts),
    ),
    Job("frontier", lambda classes: topstat.frontier(classes[0], {"b": classes[1]}, VARIABLES)),
    Job("efficiency map", lambda signal: topstat.efficiency_map(signal, VARIABLES[:2])),
    Job(
        "compare with data",
        lambda data, signal, background: topstat.compare_with_data(
            data, {"signal": signal, "background": background}, VARIABLES
        ),
    ),
]

ANALYSES = [
    Job("init", command="init {out} --from {root_file}"),
    Job(
        "check",
        lambda analysis: topstat.check(analysis, cache=False),
        "check {analysis} --no-cache",
    ),
    *map(_run, ["template", "gauss-gamma", "surface", "multiclass"]),
]

GROUPS = {
    "workspaces": WORKSPACES,
    "events": EVENTS,
    "unbinned": UNBINNED,
    "classifiers": CLASSIFIERS,
    "analyses": ANALYSES,
}

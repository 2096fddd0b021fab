"""One small model as HistFactory XML and as HS3, and its likelihood written out plainly."""

import hist
import numpy as np
import uproot
from scipy import special

from topstat.formats.pyhf.workspace import HistogramModel
from topstat.model.evaluator import Evaluator

EDGES = [0.0, 1.0, 3.0, 7.0]
SIGNAL, BACKGROUND, FAKES, DATA = np.array([[8, 5, 2], [50, 60, 30], [10, 6, 4], [70, 68, 39.0]])
ERRORS, RELATIVE = np.array([5, 1.2, 6]), np.array([0.1, 0.2, 0.3])
SHIFT = np.array([2, -1, 1.0])

TOP = """<!DOCTYPE Combination SYSTEM "HistFactorySchema.dtd">
<Combination OutputFilePrefix="./results/top">
  <Input>./config/channel.xml</Input>
  <Measurement Name="first" Lumi="2" LumiRelErr="0.03">
    <POI>mu</POI>
  </Measurement>
</Combination>
"""
CHANNEL = """<!DOCTYPE Channel SYSTEM 'HistFactorySchema.dtd'>
<Channel Name="SR" InputFile="./data/top.root" HistoPath="SR">
  <Data HistoName="data"/>
  <Sample Name="signal" HistoName="signal">
    <NormFactor Name="mu" Val="1" Low="-5" High="20"/>
  </Sample>
  <Sample Name="background" HistoName="background">
    <StatError Activate="True"/>
    <HistoSys Name="jes" HistoNameHigh="up" HistoNameLow="down"/>
  </Sample>
  <Sample Name="fakes" HistoName="fakes" NormalizeByTheory="False">
    <ShapeSys Name="method" HistoName="relative"/>
  </Sample>
</Channel>
"""


def histogram(values, errors=None, edges=(EDGES,)):
    made = hist.Hist(*map(hist.axis.Variable, edges), storage=hist.storage.Weight())
    made.view().value, made.view().variance = (
        values,
        np.abs(values) if errors is None else errors**2,
    )
    return made


def edited(text, changes):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


def write_xml(folder, top=None, channel=None, **histograms):
    """The example, laid out as ROOT's users have it, with pieces of its text replaced."""
    for name in ("config", "data"):
        (folder / name).mkdir(exist_ok=True, parents=True)
    usual = {
        "data": histogram(DATA),
        "signal": histogram(SIGNAL / 2),
        "background": histogram(BACKGROUND / 2, ERRORS / 2),
        "up": histogram((BACKGROUND + SHIFT) / 2),
        "down": histogram((BACKGROUND - SHIFT) / 2),
        "fakes": histogram(FAKES / 2),
        "relative": histogram(RELATIVE),
    }
    with uproot.recreate(folder / "data/top.root") as file:
        # pyhf's reader would take this one for SR/signal.
        file["signal"] = histogram(100 * SIGNAL)
        for name, each in (usual | histograms).items():
            file[f"SR/{name}"] = each
    (folder / "config/channel.xml").write_text(edited(CHANNEL, channel or {}))
    (folder / "config/top.xml").write_text(edited(TOP, top or {}))
    return folder / "config/top.xml"


def hs3_content():
    """The example as ROOT 6.34 writes it, with a luminosity of 1."""
    axes = [{"name": "obs_x_SR", "edges": list(EDGES)}]
    lumi = {"name": "Lumi", "type": "normfactor", "constraint_name": "lumiConstraint"}
    sides = {"hi": BACKGROUND + SHIFT, "lo": BACKGROUND - SHIFT}
    shape = {key: {"contents": each.tolist()} for key, each in sides.items()}
    vals = {"vals": RELATIVE.tolist()}
    samples = {
        "signal": (SIGNAL, [dict(lumi), {"name": "mu", "parameter": "mu", "type": "normfactor"}]),
        "background": (
            BACKGROUND,
            [
                dict(lumi),
                {"name": "jes", "type": "histosys", "constraint": "Gauss", "data": shape},
                {"name": "staterror", "type": "staterror", "constraint": "Poisson"},
            ],
        ),
        "fakes": (
            FAKES,
            [{"name": "method", "type": "shapesys", "constraint": "Gauss", "data": vals}],
        ),
    }
    channel = {"name": "model_SR", "type": "histfactory_dist", "axes": axes}
    channel["samples"] = [
        {
            "name": name,
            "data": {"contents": n.tolist(), "errors": ERRORS.tolist()},
            "modifiers": own,
        }
        for name, (n, own) in samples.items()
    ]
    gaussian = {"type": "gaussian_dist", "x": "Lumi", "mean": "nominalLumi", "sigma": 0.03}
    ranges = [{"name": "mu", "min": -5, "max": 20}, {"name": "Lumi", "min": 0, "max": 10}]
    values = [
        {"name": "mu", "value": 1},
        {"name": "nominalLumi", "value": 1, "const": True},
        {"name": "gamma_stat_SR_bin_1", "value": 1, "const": True},
    ]
    data = {"asimovData": SIGNAL + BACKGROUND + FAKES, "obsData": DATA}
    return {
        "metadata": {"hs3_version": "0.2", "packages": [{"name": "ROOT", "version": "6.34.10"}]},
        "analyses": [{"name": n, "likelihood": n, "parameters_of_interest": ["mu"]} for n in data],
        "likelihoods": [
            {"name": n, "distributions": ["model_SR"], "data": [f"{n}_SR"]} for n in data
        ],
        "distributions": [channel, {"name": "lumiConstraint", **gaussian}],
        "data": [
            {"name": f"{n}_SR", "type": "binned", "axes": [dict(axes[0])], "contents": v.tolist()}
            for n, v in data.items()
        ],
        "domains": [{"name": "default_domain", "type": "product_domain", "axes": ranges}],
        "parameter_points": [{"name": "default_values", "parameters": values}],
    }


def poisson(counts, means):
    return 2 * np.sum(means - special.xlogy(counts, means))


def gamma_term(gamma, widths, kind):
    if kind == "Poisson":
        return poisson(widths**-2, gamma * widths**-2)
    return np.sum(((gamma - 1) / widths) ** 2)


def plain(mu, lumi, jes, stat, method, kinds=("Poisson", "Gauss")):
    """−2 ln L, apart from a constant. `lumi` is relative to its nominal value."""
    rates = lumi * (mu * SIGNAL + stat * (BACKGROUND + jes * SHIFT)) + method * FAKES
    gammas = gamma_term(stat, ERRORS / BACKGROUND, kinds[0]) + gamma_term(
        method, RELATIVE, kinds[1]
    )
    return poisson(DATA, rates) + jes**2 + ((lumi - 1) / 0.03) ** 2 + gammas


def twice_nll(model, values):
    """At the start, but for these values. An array is for all the bins of a per-bin factor."""
    x = model.parameters.start.copy()
    for name, value in values.items():
        place = model.configuration.places.get(name)
        x[model.parameters.index(name) if place is None else place] = value
    return Evaluator(model, model.observed()).value(x)


def assert_is_plain(source, names, kinds=("Poisson", "Gauss"), lumi=1.0, strength=lambda mu: mu):
    """`names` are those of the arguments of `plain`, in the specification."""
    model, rng, offsets = HistogramModel(source), np.random.default_rng(0), []
    for _ in range(4):
        mu, scale, jes = rng.normal([1, 1, 0], [0.2, 0.03, 1])
        gammas = rng.normal(1, 0.05, (2, 3))
        found = twice_nll(model, dict(zip(names, [mu, lumi * scale, jes, *gammas], strict=True)))
        offsets.append(found - plain(strength(mu), scale, jes, *gammas, kinds))
    np.testing.assert_allclose(offsets, offsets[0], rtol=0, atol=1e-8)
    return model


def differences(first, second, rename=lambda name: name, points=5):
    """−2 ln L of the second model minus the first's, at random points."""
    own, rng, found = first.parameters, np.random.default_rng(0), []
    for _ in range(points):
        steps = (
            rng.normal(size=len(own))
            * np.minimum(own.scale, 1)
            * np.where(own.constrained, 0.7, 0.1)
        )
        x = np.clip(own.start + ~own.fixed * steps, np.maximum(own.lower, own.start - 3), own.upper)
        values = dict(zip(own.names, x, strict=True))
        found.append(
            twice_nll(second, {rename(n): v for n, v in values.items()}) - twice_nll(first, values)
        )
    assert np.isfinite(found).all()
    return np.array(found)

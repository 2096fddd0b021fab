"""Analysis files of a strength, taken as far as their workspaces."""

import numpy as np
import uproot

from topstat.analysis.build.pipeline import Pipeline
from topstat.analysis.check.analysis_file import checked
from topstat.analysis.samples.cache import Cache
from topstat.analysis.samples.files import Inputs
from topstat.analysis.samples.preparer import Preparer

STRENGTH = '[parameter]\nname = "mu"\nstrength = true\n'


def write_root(path, **objects):
    with uproot.recreate(path) as file:
        for name, content in objects.items():
            file[name] = content


def written(folder, text):
    (folder / "analysis.toml").write_text(text)
    return folder / "analysis.toml"


def study_of(path):
    analysis, methods = checked(path, None, {})
    inputs = Inputs(path.parent, analysis.parameter.name)
    preparer = Preparer(analysis, inputs, 1, cache=Cache(False))
    return Pipeline(preparer, methods, blind=False), methods


def trained(path):
    study, _ = study_of(path)
    return study.ready("template").built


def contents(result):
    """Each channel's samples, with its observations as "data"."""
    spec = result.files["workspace.json"].spec
    found = {c["name"]: {s["name"]: s["data"] for s in c["samples"]} for c in spec["channels"]}
    for each in spec["observations"]:
        found[each["name"]]["data"] = each["data"]
    return {c: {name: np.array(data) for name, data in each.items()} for c, each in found.items()}


def rates(result, name):
    """A nuisance parameter's factors at ±1σ, by sample and channel."""
    (nuisance,) = (each for each in result.nuisances if each.name == name)
    return {key: effect.factors for key, effect in nuisance.effects.items()}

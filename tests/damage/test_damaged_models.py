"""A damaged workspace, patch or model gives the right result for what it now says, or a refusal."""

import gzip
import json
import shutil
import warnings
from pathlib import Path

import jsonpatch
import pyhf
import pytest
from damage.harm import as_json, by_bytes, damaged, for_every_seed, is_refusal

from topstat._support.storage.files import read_json

STORED = Path(__file__).parent.parent / "stored/format-1"
DATA = STORED / "data.parquet"


def modifier(kind, name, data=None):
    return {"name": name, "type": kind, "data": data}


SIGNAL = {"name": "signal", "data": [8.0, 3.0], "modifiers": [modifier("normfactor", "mu")]}
BACKGROUND = {
    "name": "background",
    "data": [50.0, 60.0],
    "modifiers": [
        modifier("lumi", "lumi"),
        modifier("normsys", "rate", {"hi": 1.1, "lo": 0.9}),
        modifier("histosys", "shape", {"hi_data": [52.0, 59.0], "lo_data": [48.0, 61.0]}),
        modifier("staterror", "stat", [2.0, 3.0]),
    ],
}
CONTROL = [
    {"name": "background", "data": [90.0], "modifiers": [modifier("shapesys", "sys", [5.0])]},
    {"name": "fakes", "data": [10.0], "modifiers": [modifier("shapefactor", "free")]},
]
SETTINGS = [
    {"name": "lumi", "auxdata": [1], "sigmas": [0.02], "inits": [1], "bounds": [[0.5, 1.5]]},
    {"name": "mu", "inits": [1], "bounds": [[-5, 10]], "fixed": False},
]
WORKSPACE = {
    "version": "1.0.0",
    "channels": [{"name": "a", "samples": [SIGNAL, BACKGROUND]}, {"name": "b", "samples": CONTROL}],
    "observations": [{"name": "a", "data": [60, 62]}, {"name": "b", "data": [104]}],
    "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": SETTINGS}}],
}
PATCH = [
    {"op": "add", "path": "/channels/1/samples/0", "value": SIGNAL | {"data": [1.0]}},
    {"op": "copy", "from": "/observations/0/data/0", "path": "/channels/0/samples/1/data/0"},
    {"op": "remove", "path": "/channels/0/samples/1/data/1"},
]
PATCHSET = {
    "version": "1.0.0",
    "metadata": {
        "description": "a grid",
        "digests": {"sha256": pyhf.utils.digest(WORKSPACE)},
        "labels": ["mass"],
        "references": {"hepdata": "ins1234567"},
    },
    "patches": [{"metadata": {"name": "light", "values": [1]}, "patch": PATCH}],
}


def fitted(outcome):
    """The result of `fit --json`, or None for a refusal or a fit that says why it failed."""
    if is_refusal(outcome):
        return None
    result = json.loads(outcome.out)
    assert outcome.status == (0 if result["valid"] else 1)
    assert result["twice_nll"] is not None if result["valid"] else result["reason"]
    return result if result["valid"] else None


def assert_pyhf_agrees(result, spec):
    with warnings.catch_warnings(action="ignore"):
        workspace = pyhf.Workspace(spec)
        model = workspace.model(poi_name=None)
        values = [result["parameters"][name]["value"] for name in model.config.par_names]
        data = workspace.data(model)
        if min(model.expected_actualdata(values)) > 1e-6:
            twice_nll = -2 * model.logpdf(values, data)[0]
            # pyhf's own sum loses digits in proportion to the largest count.
            assert result["twice_nll"] == pytest.approx(twice_nll, 1e-6, 1e-4 + 1e-13 * max(data))


def test_workspaces(topstat_command, tmp_path):
    def trial(rng):
        (tmp_path / "a.json").write_bytes(text := damaged(WORKSPACE, as_json, rng))
        is_refusal(topstat_command("inspect", "a.json"))
        if result := fitted(topstat_command("fit", "a.json", "--json")):
            assert_pyhf_agrees(result, json.loads(text))

    (tmp_path / "a.json").write_bytes(as_json(WORKSPACE))
    assert_pyhf_agrees(fitted(topstat_command("fit", "a.json", "--json")), WORKSPACE)
    for_every_seed(trial)


@pytest.mark.parametrize("patch", [PATCH, PATCHSET], ids=["patch", "patchset"])
def test_patches(topstat_command, tmp_path, patch):
    def fit_with(text):
        (tmp_path / "p.json").write_bytes(text)
        is_refusal(topstat_command("inspect", "p.json"))
        if result := fitted(topstat_command("fit", "a.json", "--patch", "p.json", "--json")):
            content = json.loads(text)
            operations = content["patches"][0]["patch"] if isinstance(content, dict) else content
            assert_pyhf_agrees(result, jsonpatch.apply_patch(WORKSPACE, operations))
        return result

    (tmp_path / "a.json").write_bytes(as_json(WORKSPACE))
    assert fit_with(as_json(patch))
    for_every_seed(lambda rng: fit_with(damaged(patch, as_json, rng)))


def test_a_damaged_gzip_never_changes_the_result(topstat_command, tmp_path):
    def fit_with(content):
        (tmp_path / "a.json.gz").write_bytes(content)
        return fitted(topstat_command("fit", "a.json.gz", "--json"))

    packed = gzip.compress(as_json(WORKSPACE), mtime=0)
    assert (clean := fit_with(packed))

    def trial(rng):
        assert fit_with(by_bytes(packed, rng)) in (None, clean)

    for_every_seed(trial)


def test_a_saved_binned_model(topstat_command, tmp_path):
    content = read_json(STORED.with_name("format-2") / "binned.json.gz")

    def trial(rng):
        (tmp_path / "a.json").write_bytes(damaged(content, as_json, rng))
        is_refusal(topstat_command("inspect", "a.json"))
        if result := fitted(topstat_command("fit", "a.json", "--json")):
            for name, (low, high) in result["intervals"].items():
                assert low <= result["parameters"][name]["value"] <= high

    for_every_seed(trial)


@pytest.mark.parametrize(
    "name", ["workspace.bins.json", *sorted(path.name for path in STORED.glob("*.json.gz"))]
)
def test_saved_models(topstat_command, tmp_path, name):
    content, path = read_json(STORED / name), tmp_path / name.removesuffix(".gz")
    model = shutil.copy(STORED / "workspace.json", tmp_path) if "bins" in name else path

    def trial(rng):
        path.write_bytes(damaged(content, as_json, rng))
        result = fitted(topstat_command("fit", model, "--data", DATA, "--json"))
        if result and result["interval"]:
            low, high = result["interval"]
            assert low <= result["parameters"][result["poi"]]["value"] <= high
        if result and rng.random() < 0.3:
            is_refusal(topstat_command("inspect", model))
            fitted(topstat_command("fit", model, "--asimov", "--json"))

    for_every_seed(trial)

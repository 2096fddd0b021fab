import json
from pathlib import Path

import pytest

import topstat
from topstat.blinding import Blinding

WORKSPACES = Path(__file__).parents[2] / "workspaces"
MASS, RATE = WORKSPACES / "mtop_template.json", WORKSPACES / "cross_section.json"


def offset(model):
    poi = model.parameters.poi
    return topstat.fit(model, blind=True)[poi].value - topstat.fit(model)[poi].value


@pytest.mark.parametrize(
    ("file", "changes", "options"),
    [
        (MASS, {"drop_channels": ["more_jets"]}, ["--drop-channel", "more_jets"]),
        (RATE, {"bounds": {"mu_ttbar": (0.5, 1.4)}}, ["--bounds", "mu_ttbar=0.5,1.4"]),
    ],
)
def test_options_keep_the_file_s_offset_on_both_routes(file, changes, options, topstat_command):
    model = topstat.load(file, **changes)
    assert offset(model) == pytest.approx(offset(topstat.load(file)))
    found = json.loads(topstat_command("fit", file, "--blind", "--json", *options).out)
    poi = found["poi"]
    assert found["parameters"][poi]["value"] == topstat.fit(model, blind=True)[poi].value


def test_another_poi_cannot_be_blind(topstat_command):
    loaded = topstat.load(MASS, poi="detector0")
    for model in (loaded, topstat.Workspace.load(MASS).model(poi="detector0")):
        with pytest.raises(topstat.InputError, match="would show the true mtop"):
            topstat.fit(model, blind=True)
    for command in ("fit", "pulls"):
        assert topstat_command(command, MASS, "--blind", "--poi", "detector0").status == 2


def test_offsets_at_two_scales_are_not_in_proportion():
    small, large = (Blinding(phrase="", scale=scale).offset("mu") / scale for scale in (1, 10))
    assert small != pytest.approx(large)


def test_one_name_is_not_a_list_of_letters(tmp_path):
    left = set(topstat.load(MASS).channels) - {"more_jets"}
    assert set(topstat.load(MASS, drop_channels="more_jets").channels) == left
    patch = tmp_path / "p.json"
    change = {"op": "replace", "path": "/measurements/0/name", "value": "patched"}
    patch.write_text(json.dumps([change]))
    for given in (patch, str(patch), [patch]):
        assert topstat.load(MASS, patches=given).workspace.measurements[0] == "patched"

import copy
import json

import numpy as np
import pyhf
import pytest
from workspace_examples import (
    counting_spec,
    histosys,
    modifier,
    normfactor,
    normsys,
    sample,
    workspace_spec,
)

from topstat import InputError, Workspace


def simple(*modifiers, **options):
    return counting_spec([25, 14], [5, 6], [20, 9], *modifiers, **options)


def two_channels(first, second, counts=([25, 14], [50])):
    return workspace_spec(
        {
            "signal": (
                counts[0],
                sample("top", [5, 6], normfactor()),
                sample("W", [20, 9], *first),
            ),
            "control": (counts[1], sample("other", [50], *second)),
        }
    )


def edited(change):
    spec = simple()
    change(spec)
    return spec


FAULTS = {
    "normsys 'rate' has the factors 0 and 2": simple(normsys("rate", 0, 2)),
    "normsys 'rate' has the factors 0.9 and -1": simple(normsys("rate", 0.9, -1)),
    "sample 'background': the normsys 'scale' appears 2": simple(*[normsys("scale", 0.9, 1.1)] * 2),
    "lumi needs .* auxdata, sigmas, inits, bounds": simple(modifier("lumi", "lumi")),
    "'signal': the observations have length 1, but .* 2": two_channels([], [], ([25], [14, 50])),
    "bin 1 of channel 'region' has 2 observed": counting_spec([25, 2], [5, 0], [20, 0]),
    "yields must be finite": counting_spec([25], [5], [float("nan")]),
    "bin 1 has a negative observed count": counting_spec([25, -1], [5, 1], [20, 1]),
    "hi_data of histosys 'h' have length 1": simple(histosys("h", [1, 2], [3])),
    "uncertainties of staterror 's' have length 3": simple(modifier("staterror", "s", [1, 1, 1])),
    "'mu' is both a normfactor and a normsys": simple(normsys("mu", 0.9, 1.1)),
    "shapesys 's' is on several": two_channels(
        [modifier("shapesys", "s", [1, 1])], [modifier("shapesys", "s", [1])]
    ),
    "staterror 's' is on different samples": two_channels(
        [modifier("staterror", "s", [1, 1])], [modifier("staterror", "s", [1])]
    ),
    "shapefactor 'f' is in channels with different": two_channels(
        [modifier("shapefactor", "f")], [modifier("shapefactor", "f")]
    ),
    r"samples\['background'\].modifiers\['n'\]: .* a normsys has": simple(
        modifier("normsys", "n", 2)
    ),
    "the type must be one of histosys": simple(modifier("overallsys", "n")),
    "mu starts at 1, outside its bounds": simple(settings=[{"name": "mu", "bounds": [[2, 3]]}]),
    "'mu': bounds must be pairs": simple(settings=[{"name": "mu", "bounds": [[3, 0]]}]),
    "'mu': a normfactor has no sigmas": simple(settings=[{"name": "mu", "sigmas": [1]}]),
    "sigmas or factors of 's' must be above": simple(
        modifier("staterror", "s", [1, 1]), settings=[{"name": "s", "sigmas": [0.1, 0]}]
    ),
    "the channel 'region' appears 2": edited(lambda s: s["channels"].extend(s["channels"])),
    "'region': has no entry under": edited(lambda s: s["observations"][0].update(name="x")),
    "'version' is a required": edited(lambda s: s.pop("version")),
    "is not a pyhf workspace": [1, 2],
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_refused_with_the_file_and_the_place(message, tmp_path):
    path = tmp_path / "faulty.json"
    path.write_text(json.dumps(FAULTS[message]))
    with pytest.raises(InputError, match=f"faulty.json: .*{message}"):
        Workspace.load(path).model().observed()


def test_unused_settings_and_an_unused_poi_load():
    spec = simple(settings=[{"name": "absent", "fixed": True}])
    spec["measurements"][0]["config"]["poi"] = "mu_SIG"
    assert Workspace(spec).model().parameters.poi is None
    with pytest.raises(InputError, match="did you mean 'mu'"):
        Workspace(spec).model(poi="muu")


def test_measurements_have_their_own_settings():
    spec = simple(normsys("n", 0.9, 1.1))
    settings = [{"name": "mu", "fixed": True, "inits": [2]}, {"name": "n", "auxdata": [0.5]}]
    spec["measurements"].append({"name": "other", "config": {"poi": "n", "parameters": settings}})
    model = Workspace(spec).model("other")
    assert (model.parameters.poi, model.start) == ("n", {"mu": 2, "n": 0})
    assert model.parameters.fixed.tolist() == [True, False]
    assert model.one_sigma("n") == (-0.5, 1.5)
    with pytest.raises(InputError, match="no measurement 'third'"):
        Workspace(spec).model("third")


def test_channels_can_be_dropped():
    workspace = Workspace(two_channels([], []))
    assert workspace.model().channels == {"control": slice(0, 1), "signal": slice(1, 3)}
    np.testing.assert_array_equal(
        workspace.without_channels(["control"]).model().observed(), [[25, 14]]
    )
    with pytest.raises(InputError, match="did you mean 'control'"):
        workspace.without_channels(["contrl"])
    with pytest.raises(InputError, match="nothing to fit"):
        workspace.without_channels(["control", "signal"])


def test_patches_and_patchsets(tmp_path):
    spec, path = simple(), tmp_path / "patch.json"
    original, workspace = copy.deepcopy(spec), Workspace(spec)

    def operations(count):
        return [{"op": "replace", "path": "/observations/0/data/0", "value": count}]

    path.write_text(json.dumps(operations(7)))
    assert workspace.patched(path).model().observed()[0, 0] == 7
    assert workspace.spec == original
    path.write_text(json.dumps([{"op": "remove", "path": "/channels/3"}]))
    with pytest.raises(InputError, match=r"patch\.json: does not apply"):
        workspace.patched(path)

    metadata = {
        "digests": {"sha256": pyhf.utils.digest(spec)},
        "labels": ["count"],
        "description": "",
        "references": {"hepdata": "ins0000000"},
    }
    patches = [
        {"metadata": {"name": f"n{n}", "values": [n]}, "patch": operations(n)} for n in (3, 4)
    ]
    path.write_text(json.dumps({"metadata": metadata, "patches": patches, "version": "1.0.0"}))
    patched = workspace.patched(path, "n4")
    assert patched.model().observed()[0, 0] == 4
    for target, name, message in (
        (workspace, None, "holds 2 patches"),
        (workspace, "n5", "no patch 'n5'"),
        (patched, "n3", "made for another workspace"),
    ):
        with pytest.raises(InputError, match=message):
            target.patched(path, name)


def test_a_faulty_workspace_never_replaces_a_file(tmp_path):
    path, workspace = tmp_path / "model.json", Workspace(simple())
    workspace.save(path)
    workspace.spec["extra"] = 1
    with pytest.raises(InputError, match="schema"):
        workspace.save(path)
    assert pyhf.Workspace(json.loads(path.read_text())) == pyhf.Workspace(simple())

"""What `inspect` says of staterror and shapesys, held to what pyhf does with them."""

import json

import pyhf
import pytest

import topstat


def sample(name, yields, kind=None, label="stat"):
    modifiers = [{"name": label, "type": kind, "data": [1.0, 1.0]}] if kind else []
    return {"name": name, "data": yields, "modifiers": modifiers}


def inspected(folder, **channels):
    signal = sample("signal", [50.0, 50.0])
    signal["modifiers"] = [{"name": "mu", "type": "normfactor", "data": None}]
    spec = {
        "channels": [{"name": n, "samples": [signal, *each]} for n, each in channels.items()],
        "observations": [{"name": name, "data": [60, 50]} for name in channels],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    (folder / "w.json").write_text(json.dumps(spec))
    return "\n".join(topstat.inspect(folder / "w.json").warnings), pyhf.Workspace(spec).model()


@pytest.mark.parametrize(
    ("kind", "yields", "off"),
    [
        ("staterror", [-2.0], True),
        ("staterror", [0.0], True),
        ("staterror", [-5.0, 3.0], True),
        ("staterror", [-2.0, 3.0], False),
        ("shapesys", [-2.0], True),
        ("shapesys", [2.0], False),
    ],
)
def test_an_error_that_is_switched_off_is_named(tmp_path, kind, yields, off):
    samples = [sample(f"b{i}", [10.0, each], kind) for i, each in enumerate(yields)]
    warnings, model = inspected(tmp_path, sr=samples)
    assert list(model.config.param_set("stat").suggested_fixed) == [False, off]
    assert (f"switches a {kind} off, so merge these bins: stat in sr, bin 1" in warnings) == off


@pytest.mark.parametrize("second", ["stat", "stat_cr"])
def test_one_name_in_two_channels_is_named(tmp_path, second):
    sr, cr = ([sample("b", [10.0, 9.0], "staterror", name)] for name in ("stat", second))
    warnings, model = inspected(tmp_path, sr=sr, cr=cr)
    assert model.config.npars == 5
    assert ("not shared ones: stat (sr, cr)" in warnings) == (second == "stat")

"""What `init --from` makes of files' names."""

import tomllib

import numpy as np
import uproot


def test_data_periods_are_joined_and_varied_files_are_paired(topstat_command, tmp_path):
    rng = np.random.default_rng(1)
    for name in ("ttbar", "ttbar_hdamp_up", "ttbar_hdamp_down", "data_2016", "data_2017"):
        branches = {"mrec": rng.normal(172, 20, 500), "HLT_Mass55": np.arange(500) % 2}
        branches |= {"weight": np.full(500, 0.01), "weight_btag_up": np.full(500, 1.02)}
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            file["events"] = branches
    assert topstat_command("init", "out", "--from", "*.root").status == 0
    analysis = tomllib.loads((tmp_path / "out" / "analysis.toml").read_text())
    assert list(analysis["samples"]) == ["ttbar"]
    assert analysis["parameter"]["name"] == "mu"
    assert len(analysis["data"]["files"]) == 2
    assert set(analysis["systematics"]["hdamp"]) == {"up", "down"}
    assert analysis["systematics"]["weight_btag"]["up"] == {"weight": "weight_btag_up"}

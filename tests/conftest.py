import os
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import pytest

import topstat
from topstat.cli.main import main

matplotlib.use("agg")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("TOPSTAT_PUBLIC_DATA", ROOT / "../shared/data")).resolve()
    if not folder.is_dir():
        pytest.skip("the public data are absent: set TOPSTAT_PUBLIC_DATA to their folder")
    return folder


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def topstat_command(capsys, tmp_path, monkeypatch):
    """Run the command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither use nor fill the user's cache of results."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOPSTAT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def without_ensemble_plots():
    with pytest.MonkeyPatch.context() as patch:
        # The ensembles' plots are the same for every method, and slow to draw.
        patch.setattr(
            "topstat.analysis.results.measurement.save_with_report", topstat.Ensemble.save
        )
        patch.setattr("topstat.report.analysis.ensemble_sections", lambda *_, **__: [])
        yield

import os
import time

import numba
import pytest

from topstat._jit import cache as kernel_cache
from topstat._jit.cache import UNUSED_DAYS, kernel_sources
from topstat._jit.compiled import entry_point


def double(x):
    return 2 * x


def compiles(value=21):
    """Whether `double` has to be compiled, in what numba takes for a new process."""
    function = entry_point("fitting")(double)
    assert function(value) == 2 * value
    return bool(function.stats.cache_misses)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    kernel_cache._say_once.cache_clear()
    return tmp_path / "topstat-kernels"


def test_each_signature_is_compiled_once_and_that_is_said_once(caplog):
    assert [compiles(21), compiles(0.5), compiles(21), compiles(0.5)] == [True, True, False, False]
    (message,) = caplog.messages
    assert "compiling" in message


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_replaced(root, suffix):
    compiles()
    (path,) = root.glob(f"*/*.{suffix}")
    path.write_bytes(path.read_bytes()[:20])
    assert [compiles(), compiles()] == [True, False]


def test_a_cache_that_cannot_be_written_only_costs_time(root, caplog):
    root.write_text("a file in the folder's place")
    assert [compiles(), compiles()] == [True, True]
    assert "NUMBA_CACHE_DIR" in caplog.messages[-1]


def test_only_kernels_that_nobody_has_loaded_lately_are_dropped(root, monkeypatch):
    compiles()
    (used,) = root.iterdir()
    unused, foreign = root / ("0" * 16), root / "notes"
    long_ago = time.time() - (UNUSED_DAYS + 1) * 24 * 3600
    for folder in (used, unused, foreign):
        folder.mkdir(exist_ok=True)
        os.utime(folder, (long_ago, long_ago))
    assert not compiles()
    monkeypatch.setattr(kernel_cache, "_fingerprint", lambda _: "1" * 16)
    assert compiles()
    assert set(root.iterdir()) == {used, foreign, root / ("1" * 16)}


def test_the_cache_is_named_after_kernels_and_their_constants():
    sources = kernel_sources(("model", "unbinned"))
    assert {"topstat.model.binned.value", "topstat.model.binned.layout"} <= set(sources)
    assert "topstat.unbinned.export.workspaces" not in sources


@pytest.mark.parametrize(
    "statement",
    [
        "from package.kernels.constants import SIZE",
        "from package.kernels import constants",
        "from package.kernels import (\n    constants as c,\n)",
        "import package.kernels.constants",
        "from . import constants",
        "from .constants import SIZE",
        "if True:\n    from ..kernels.constants import SIZE",
    ],
)
def test_the_name_does_not_depend_on_how_an_import_is_spelled(tmp_path, statement):
    folder = tmp_path / "package" / "kernels"
    folder.mkdir(parents=True)
    (folder / "sums.py").write_text(f"from .._jit import compiled\n{statement}\n")
    (folder / "constants.py").write_text("SIZE = 8\n")
    (folder / "plots.py").write_text("SIZE = 8\n")
    sources = kernel_sources(("kernels",), folder.parent)
    assert set(sources) == {"package.kernels.sums", "package.kernels.constants"}

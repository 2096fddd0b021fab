import sys

import pytest

import topstat


def test_a_missing_cluster_extra_names_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    expected = r"'cluster' extra; install it with: pip install .*'distributed>="
    with pytest.raises(topstat.InputError, match=expected), topstat.on_cluster("unused"):
        pass

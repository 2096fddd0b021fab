"""Packages that register methods and densities, installed as pip would leave them."""

import shutil
import sys
import tomllib

from pages import ROOT

EXAMPLE = ROOT / "examples/own_method"


def install(monkeypatch, folder, package="lab", *, methods=None, densities=None):
    """Put a package's metadata in a folder, and the folder on the import path."""
    metadata = folder / f"{package}-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    lines = []
    for group, entries in {"methods": methods, "densities": densities}.items():
        lines += [f"[topstat.{group}]", *(f"{n} = {t}" for n, t in (entries or {}).items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(folder)


def install_example(monkeypatch, folder):
    """A copy of examples/own_method, with the entry points that its pyproject.toml declares."""
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    groups = {name.removeprefix("topstat."): each for name, each in project["entry-points"].items()}
    install(monkeypatch, folder, project["name"].replace("-", "_"), **groups)
    forget(monkeypatch, "sliding_template")


def forget(monkeypatch, module):
    """Have a module imported afresh, now and after the test."""
    monkeypatch.setitem(sys.modules, module, None)
    del sys.modules[module]

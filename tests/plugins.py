"""Packages that register methods and densities, installed as pip would leave them."""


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

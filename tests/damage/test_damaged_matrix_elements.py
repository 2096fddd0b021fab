"""Damaged transfer functions, parton densities and models give finite results, or a refusal."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from damage.harm import NUMBERS, TEXTS, as_json, by_bytes, damaged, for_every_seed, is_refusal

import topstat
from topstat import Axis, Collider, Grid, InputError, MatrixElement, Partons, TransferFunctions
from topstat._support.storage.files import FORMAT, read_json, write_json
from topstat.top.matrix_element.lhapdf import LARGEST_GRID, LARGEST_HEADER, member_files
from topstat.top.matrix_element.partons import BUNDLED_SET

STORED = Path(__file__).parent.parent / "stored/format-1/matrix-element"
MODELS = sorted(STORED.parent.parent.glob("format-*/matrix-element/*.json.gz"))
COUPLINGS = {"AlphaS_Qs": [50.0, 100.0, 200.0], "AlphaS_Vals": [0.14, 0.13, 0.12]}


@pytest.fixture(scope="module")
def events():
    return topstat.read(STORED / "data.parquet").take(slice(5))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(BUNDLED_SET, tmp_path / BUNDLED_SET.name)


def is_usable(read, path, events):
    """Whether the settings that `read` gives lead to probabilities. A refusal names the file."""
    try:
        settings = {"transfer": TransferFunctions.load(STORED / "transfer.json"), **read(path)}
    except InputError as error:
        assert str(error).startswith(str(path))  # noqa: PT017
        assert str(error).isprintable()  # noqa: PT017
        return False
    values = MatrixElement(**settings, points=128).probabilities(events, Grid()).values
    assert np.all(np.isfinite(values) & (values > 0))
    return True


def transfer_in(path):
    return {"transfer": TransferFunctions.load(path)}


def collider_in(folder):
    return {"collider": Collider(partons=Partons.read(folder))}


def test_transfer_functions(tmp_path, events):
    content, path = read_json(STORED / "transfer.json"), tmp_path / "a.json"

    def trial(rng):
        path.write_bytes(damaged(content, as_json, rng))
        is_usable(transfer_in, path, events)

    assert is_usable(transfer_in, STORED / "transfer.json", events)
    for_every_seed(trial)
    write_json(path, content | {"format": FORMAT + 1})
    with pytest.raises(InputError, match="upgrade topstat"):
        TransferFunctions.load(path)


def test_a_sets_description(folder, events):
    info, _ = member_files(folder, 0)
    content = yaml.safe_load(info.read_text()) | COUPLINGS

    def trial(rng):
        info.write_bytes(damaged(content, lambda each: yaml.safe_dump(each).encode(), rng))
        is_usable(collider_in, folder, events)

    info.write_text(yaml.safe_dump(content))
    assert is_usable(collider_in, folder, events)
    for_every_seed(trial)


def test_a_sets_grid(folder, events):
    _, grid = member_files(folder, 0)
    clean = grid.read_bytes()

    def trial(rng):
        lines = [line.split() for line in clean.decode().splitlines()]
        # The first lines shape the table, so they take half of the hits.
        words = rng.choice(rng.choice([lines[:6], lines]))
        words[rng.randrange(len(words))] = str(rng.choice(NUMBERS + TEXTS))
        for content in ("\n".join(map(" ".join, lines)).encode(), by_bytes(clean, rng)):
            grid.write_bytes(content)
            is_usable(collider_in, folder, events)
        grid.write_bytes(clean[: rng.randrange(len(clean) - 1)])
        assert not is_usable(collider_in, folder, events)

    for_every_seed(trial)


@pytest.mark.parametrize(
    ("which", "text", "message"),
    [
        (0, "MZ: !!python/object/apply:os.mkdir [made]", "MZ: Input should be a valid number"),
        (0, "MZ: " + "[" * 5000, "not valid YAML"),
        (0, "Particle: 211", "not a set for the proton"),
        (0, LARGEST_HEADER + 1, "more than 1 MiB"),
        (1, LARGEST_GRID + 1, "more than 32 MiB"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_sets_beyond_the_limits(folder, monkeypatch, which, text, message):
    monkeypatch.chdir(folder)
    member_files(folder, 0)[which].write_text(text if isinstance(text, str) else " " * text)
    with pytest.raises(InputError, match=message):
        Partons.read(folder)
    assert len(list(folder.iterdir())) == 2


def test_a_grid_or_a_collider_beyond_the_limits():
    with pytest.raises(InputError, match="up to 10,000 hypotheses"):
        Grid(Axis("mtop", 150, 200, 101, 175), jes=Axis("jes", 0.9, 1.1, 100, 1))
    with pytest.raises(InputError, match="mtop must be from"):
        Grid(175_000)
    with pytest.raises(InputError, match="energy"):
        Collider.from_dict({"energy": 13})


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parts[-3]}-{path.name}")
def test_saved_models(topstat_command, tmp_path, path):
    content, data = read_json(path), path.with_name("data.parquet")

    def is_fitted(text):
        (tmp_path / "a.json").write_bytes(text)
        outcome = topstat_command("fit", "a.json", "--data", data, "--json")
        if is_refusal(outcome):
            return False
        result = json.loads(outcome.out)
        assert result["twice_nll"] is not None if result["valid"] else result["reason"]
        return result["valid"]

    assert is_fitted(as_json(content))
    for_every_seed(lambda rng: is_fitted(damaged(content, as_json, rng)))

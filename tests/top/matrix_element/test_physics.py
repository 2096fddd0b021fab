"""Parton densities, cross-sections and generator events, against Pythia and public files."""

import shutil

import awkward as ak
import numpy as np
import pytest
from drawn_events import CUT, MODEL, TRANSFER

from topstat import (
    Axis,
    Collider,
    Events,
    Experiment,
    Grid,
    InputError,
    MatrixElement,
    Partons,
    TransferFunctions,
)
from topstat.top.matrix_element.drawing import cross_section, draw
from topstat.top.matrix_element.partons import BUNDLED_SET
from topstat.top.matrix_element.transfer import Response

X = np.geomspace(1e-4, 0.6, 30)


def pythia(*commands):
    generator = pytest.importorskip("pythia8mc").Pythia("", False)
    common = ("Print:quiet = on", "Top:gg2ttbar = on", "Top:qqbar2ttbar = on", "6:m0 = 175")
    for command in (
        *common,
        "PartonLevel:all = off",
        "ProcessLevel:resonanceDecays = off",
        *commands,
    ):
        assert generator.readString(command)
    assert generator.init()
    return generator


def assert_densities_are_pythias(partons, number):
    generator = pythia(f"PDF:pSet = {number}")
    theirs = generator.getPDFPtr(2212)
    for code, ours in partons(X).items():
        expected = [theirs.xf(code, x, partons.scale**2) for x in X]
        assert ours == pytest.approx(expected, rel=5e-3, abs=2e-5)


@pytest.mark.parametrize("scale", [91.0, 175.0, 400.0])
def test_the_bundled_densities_are_pythias(scale):
    assert_densities_are_pythias(Partons.read(scale=scale), 13)


def test_a_whole_lhapdf_set_is_read(public_data):
    partons = Partons.read(public_data / "pdf/NNPDF23_lo_as_0119_qed", scale=91.1876)
    assert partons.alpha_s == pytest.approx(0.119, abs=1e-4)
    assert_densities_are_pythias(partons, 14)


def test_a_broken_set_gets_one_message(tmp_path):
    folder = shutil.copytree(BUNDLED_SET, tmp_path / BUNDLED_SET.name)
    with pytest.raises(InputError, match="no grid at 5 GeV"):
        Partons.read(folder, scale=5)
    with pytest.raises(InputError, match=r"_0003\.dat"):
        Partons.read(folder, member=3)
    (grid,) = folder.glob("*.dat")
    grid.write_text(grid.read_text()[:20_000])
    with pytest.raises(InputError, match="cut short"):
        Partons.read(folder)


def test_a_members_own_coupling_overrides_its_sets(tmp_path):
    folder = shutil.copytree(BUNDLED_SET, tmp_path / BUNDLED_SET.name)
    (grid,) = folder.glob("*.dat")
    text = f"AlphaS_MZ: 12e-2\n{grid.read_text()}".replace("---\n", "---\n# a comment\n", 1)
    grid.write_bytes(text.replace("\n", "\r\n").encode())
    partons = Partons.read(folder, scale=91.1876)
    assert partons.alpha_s == pytest.approx(0.12)
    assert partons.densities == Partons.read(scale=91.1876).densities


@pytest.mark.parametrize(("beams", "energy"), [("ppbar", 1800), ("pp", 13000)])
def test_the_cross_section_is_pythias(beams, energy):
    collider = Collider(beams=beams, energy=energy)
    generator = pythia(
        f"Beams:idB = {2212 if beams == 'pp' else -2212}",
        f"Beams:eCM = {energy}",
        "SigmaProcess:renormScale2 = 5",
        "SigmaProcess:factorScale2 = 5",
        f"SigmaProcess:renormFixScale = {175**2}",
        f"SigmaProcess:factorFixScale = {175**2}",
    )
    for _ in range(30_000):
        generator.next()
    info, ours = generator.infoPython(), cross_section(collider, Grid())
    print(
        f"{beams}: {ours:.4g} pb, Pythia {1e9 * info.sigmaGen():.4g} ± {1e9 * info.sigmaErr():.2g}"
    )
    assert collider.partons.alpha_s == pytest.approx(info.alphaS(), rel=1e-3)
    assert ours == pytest.approx(1e9 * info.sigmaGen(), rel=0.03)


def test_generator_events_prefer_their_own_top_mass(public_data):
    pylhe = pytest.importorskip("pylhe")
    tops, rows = [], []
    for event in pylhe.LHEFile.fromfile(public_data / "generator/ttbar_tevatron.lhe").events:
        tops += [each.m for each in event.particles if abs(each.id) == 6]
        final = [each for each in event.particles if each.status == 1]
        leptons = [each for each in final if abs(each.id) in (11, 13)]
        quarks = [each for each in final if abs(each.id) <= 5]
        if len(leptons) == 1 and len(quarks) == 4:
            rows.append([(p.px, p.py, p.pz, abs(p.id) == 5) for p in leptons + quarks])
    x, y, z, tagged = np.array(rows).transpose(2, 0, 1)
    values = {"pt": np.hypot(x, y), "eta": np.arcsinh(z / np.hypot(x, y)), "phi": np.arctan2(y, x)}
    columns = {f"lepton_{name}": each[:, 0] for name, each in values.items()}
    columns |= {
        f"jet_{n}": ak.Array(v[:, 1:].tolist()) for n, v in (values | {"btag": tagged}).items()
    }
    # The quarks are not smeared, so a narrow response stands for a perfect detector.
    sharp = Response(shift=(0, 0), width=(1, 0.03))
    transfer = TransferFunctions(light=sharp, b=sharp)
    model = MatrixElement(transfer=transfer, collider=Collider(energy=1960), points=2**14)
    grid = Grid(Axis("mtop", 150, 200, 51, 160))
    mass = (
        Experiment(model, "true", uncalibrated=True).joint(Events(columns), grid).profiled("mtop")
    )
    print(f"{len(rows)} events: {mass.value:.2f} ± {mass.error:.2f}; file {np.median(tops):.2f}")
    assert len(rows) == 31
    assert mass.error < 1
    assert abs(mass.value - np.median(tops)) < 3 * mass.error


def test_the_transfer_functions_are_recovered_above_a_threshold(tmp_path):
    fitted = TransferFunctions.fit(draw(MODEL, Grid(), 15_000, seed=2), least_pt=20)
    jet = np.linspace(-300, 600, 9001)
    for kind in ("light", "b"):
        ours, true = getattr(fitted, kind), getattr(TRANSFER, kind)
        assert ours.tag_rate == pytest.approx(true.tag_rate, abs=0.01)
        for parton in (35.0, 70.0, 130.0):
            assert np.trapezoid(ours.density(jet, parton), jet) == pytest.approx(1)
            shapes = [each.density(jet[jet > 25], parton) for each in (ours, true)]
            own, other = (np.cumsum(each) / each.sum() for each in shapes)
            assert np.abs(own - other).max() < 0.02
    fitted.save(tmp_path / "transfer.json")
    assert TransferFunctions.load(tmp_path / "transfer.json") == fitted


def test_transfer_functions_need_matched_jets():
    events = draw(MODEL, Grid(), 500, cut=CUT)
    with pytest.raises(InputError, match="matched to partons"):
        TransferFunctions.fit(events.keep_columns(set(events.columns) - {"jet_parton"}))
    with pytest.raises(InputError, match="needs 200"):
        TransferFunctions.fit(events.take(slice(20)))
    with pytest.raises(InputError, match="in GeV"):
        TransferFunctions.fit(
            events.with_columns({"jet_parton_energy": 1000 * events["jet_parton_energy"]})
        )

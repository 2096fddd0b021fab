import json
import re

import numpy as np
import pyhf.readxml
import pytest
import roofit_examples as example
from roofit_examples import assert_is_plain, differences, histogram, write_xml

import topstat
from topstat.formats import histfactory_xml
from topstat.formats.pyhf.workspace import HistogramModel

NAMES = ("mu", "lumi", "jes", "staterror_SR", "method")
DATA, POI = '<Data HistoName="data"/>', "<POI>mu</POI>"


def read(folder, top=None, channel=None, measurement=None, **histograms):
    return histfactory_xml.read(write_xml(folder, top, channel, **histograms), measurement)


def fixed(model):
    return dict(zip(model.parameters.names, model.parameters.start, strict=True)).keys() & {
        name
        for name, held in zip(model.parameters.names, model.parameters.fixed, strict=True)
        if held
    }


def test_the_defaults_are_roots(tmp_path):
    model = assert_is_plain(read(tmp_path), NAMES, lumi=2)
    assert fixed(model) == {"staterror_SR[1]"}
    assert model.parameters.pois == ("mu",)
    i = model.parameters.index("mu")
    assert (model.parameters.lower[i], model.parameters.upper[i]) == (-5, 20)
    assert model.binnings["SR"].edges["obs_x_SR"].tolist() == example.EDGES
    result = topstat.fit(model)
    assert result.valid
    assert result["staterror_SR[1]"].value == 1


def test_constraint_types_and_the_threshold(tmp_path):
    changes = {
        DATA: DATA + '<StatErrorConfig ConstraintType="Gaussian" RelErrorThreshold="0"/>',
        '"relative"': '"relative" ConstraintType="Poisson"',
    }
    assert not fixed(assert_is_plain(read(tmp_path, {}, changes), NAMES, ("Gauss", "Poisson"), 2))


def test_a_staterror_from_a_histogram_in_another_file(tmp_path):
    write_xml(tmp_path / "other", errors=histogram(example.ERRORS / example.BACKGROUND))
    changes = {'"True"/>': '"true" InputFile="other/data/top.root" HistoName="errors"/>'}
    path = write_xml(tmp_path, {}, changes, background=histogram(example.BACKGROUND / 2))
    assert_is_plain(histfactory_xml.read(path, None), NAMES, lumi=2)
    wanted = ["config/channel.xml", "data/top.root", "other/data/top.root"]
    assert histfactory_xml.files(path) == [tmp_path / name for name in wanted]


def test_settings(tmp_path):
    settings = """<ParamSetting Const="True">Lumi\n\tgamma_method_bin_2  absent</ParamSetting>
        <ParamSetting Val="0.5" Const="True">alpha_jes</ParamSetting>
        <ParamSetting Val="3" Const="False">mu</ParamSetting>"""
    model = assert_is_plain(read(tmp_path, {POI: POI + settings}), NAMES, lumi=2)
    assert fixed(model) == {"lumi", "jes", "method[2]", "staterror_SR[1]"}
    assert (model.start["jes"], model.start["mu"]) == (0.5, 3)


def test_fixing_one_bin_leaves_the_others_room(tmp_path):
    setting = '<ParamSetting Const="True">gamma_free_bin_0</ParamSetting>'
    changes = {'<ShapeSys Name="method" HistoName="relative"/>': '<ShapeFactor Name="free"/>'}
    source = read(tmp_path, {POI: POI + setting}, changes, data=histogram([68, 365, 36]))
    assert topstat.fit(HistogramModel(source))["free[1]"].value == pytest.approx(50, abs=0.01)


def test_measurements(tmp_path):
    second = """<Measurement Name="second" Lumi="2" LumiRelErr="0"><POI>mu alpha_jes</POI>
        <ConstraintTerm Type="Uniform" RelativeUncertainty="1">jes</ConstraintTerm></Measurement>"""
    model = HistogramModel(
        read(tmp_path, {"</Combination>": f"{second}</Combination>"}, measurement="second")
    )
    assert model.parameters.pois == ("mu", "jes")
    assert "lumi" in fixed(model)
    assert not model.parameters.constrained[model.parameters.index("jes")]
    with pytest.raises(topstat.InputError, match="did you mean 'first'"):
        read(tmp_path, measurement="frist")


def test_functions(tmp_path):
    functions = """<Function Name="square" Expression="TMath::Power(@0, 2)" Dependents="g[0, 4]"/>
        <Function Name="f" Expression="-lambda^2 + square" Dependents="square,lambda[0.5]"/>"""
    source = read(
        tmp_path, {"<Input>": f"{functions}<Input>", POI: "<POI>g</POI>"}, {'"mu"': '"f"'}
    )
    model = assert_is_plain(source, ("g", *NAMES[1:]), lumi=2, strength=lambda g: g * g - 0.25)
    assert model.start["g"] == 2


def test_names_that_only_root_keeps_apart(tmp_path):
    source = read(tmp_path, {}, {'"jes"': '"lumi"', '"method"': '"mu"'})
    assert_is_plain(source, ("mu", "Lumi", "lumi", "staterror_SR", "gamma_mu"), lumi=2)


def test_as_in_root_shapes_take_no_bin_below_zero(tmp_path):
    model = HistogramModel(read(tmp_path, down=histogram([24, 30.5, 5])))
    assert model.yields(model.start | {"jes": -2})["SR"]["background"][2] == pytest.approx(0)
    changes = {"<StatError": '<ShapeFactor Name="free"/><StatError'}
    with pytest.raises(topstat.InputError, match="ROOT takes for zero"):
        read(tmp_path, {}, changes, background=histogram([1, -1, 3]))


def test_two_dimensions(tmp_path):
    grid, names = (
        np.arange(1.0, 7).reshape(2, 3),
        ["data", "signal", "background", "up", "down", "fakes"],
    )
    edges = [0, 1, 2], example.EDGES
    histograms = dict.fromkeys(names, histogram(grid, edges=edges))
    setting = '<ParamSetting Const="True">gamma_method_bin_1_0</ParamSetting>'
    relative = histogram(grid / 10, edges=edges)
    source = read(tmp_path, {POI: POI + setting}, relative=relative, **histograms)
    assert source.channels[0].observed.tolist() == grid.ravel().tolist()
    model = HistogramModel(source)
    assert fixed(model) == {"method[3]"}
    assert model.parameters.scale[model.parameters.index("method[1]")] == pytest.approx(0.2)


def test_without_data_it_holds_asimov_data(tmp_path):
    source = read(tmp_path, {}, {DATA: ""})
    assert source.asimov
    total = example.SIGNAL + example.BACKGROUND + example.FAKES
    np.testing.assert_allclose(source.channels[0].observed, total)


def test_paths_do_not_depend_on_the_current_folder(tmp_path, monkeypatch):
    write_xml(tmp_path / "decoy", data=histogram(example.DATA + 9))
    path = write_xml(tmp_path / "real")
    for folder, name in [("decoy", path), ("real/config", "top.xml"), ("real", "config/top.xml")]:
        monkeypatch.chdir(tmp_path / folder)
        assert histfactory_xml.read(name, None).channels[0].observed.tolist() == [70, 68, 39]
    assert read(tmp_path / "real", data=histogram(example.DATA + 1)).channels[0].observed[0] == 71


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_it_agrees_with_pyhf_where_pyhf_agrees_with_root(tmp_path):
    changes = {
        DATA: DATA + '<StatErrorConfig ConstraintType="Gauss" RelErrorThreshold="0"/>',
        '"relative"': '"SR/relative" HistoPath="" ConstraintType="Poisson"',
        'HistoName="signal">': 'HistoName="fakes" NormalizeByTheory="True">',
        '"background">': '"background" NormalizeByTheory="True"><ShapeFactor Name="free"/>',
        '"down"/>': '"down" HistoPathHigh="SR" HistoPathLow="SR"/>'
        '<OverallSys Name="jes" High="1.2" Low="0.9"/>',
    }
    path = write_xml(tmp_path, {'Lumi="2"': 'Lumi="1"'}, changes)
    theirs = topstat.Workspace(pyhf.readxml.parse(path, tmp_path)).model()
    pyhf.readxml.clear_filecache()
    ours = HistogramModel(histfactory_xml.read(path, None))
    assert ours.parameters.names == theirs.parameters.names
    assert np.abs(differences(ours, theirs)).max() < 1e-9


@pytest.mark.parametrize(
    ("top", "channel", "message"),
    [
        ({'.dtd">': '.dtd" [<!ENTITY a "b">]>'}, {}, "expands no entities"),
        ({}, {"./data": "&folder;./data"}, "undefined entity"),
        ({}, {"</Channel>": ""}, "channel.xml: is not valid XML"),
        ({}, {"top.root": "absent.root"}, "names the file './data/absent.root'"),
        ({}, {'"up"': '"upp"'}, "line 9: .*did you mean 'SR/up'"),
        ({}, {"<ShapeSys": "<HistoFactor"}, "line 12: .*'HistoFactor'"),
        ({}, {"Activate": "activate"}, "did you mean 'Activate'"),
        ({}, {'"True"': '"yes"'}, 'Activate must be "True" or "False"'),
        ({}, {'High="20"': 'High="2,5"'}, "High must be a finite number"),
        ({}, {'High="20"': 'High="20" Const="True"'}, "add <ParamSetting"),
        ({}, {'"relative"': '"relative" ConstraintType="Gamma"'}, "ConstraintType 'Gamma'"),
        ({}, {'"fakes" HistoName': '"signal" HistoName'}, "'signal' appears 2 times"),
        ({POI: POI + '<ParamSetting Const="True">jes</ParamSetting>'}, {}, "write 'alpha_jes'"),
        ({POI: POI + '<ConstraintTerm Type="Gamma">jes</ConstraintTerm>'}, {}, "type 'Gamma'"),
        (
            {"<Input>": '<Function Name="mu" Expression="1/2*a" Dependents="a[1]"/><Input>'},
            {},
            "1.0/2",
        ),
        (
            {"<Input>": '<Function Name="mu" Expression="open(a)" Dependents="a[1]"/><Input>'},
            {},
            "function 'open'",
        ),
    ],
)
def test_refusals(tmp_path, top, channel, message):
    with pytest.raises(topstat.InputError, match=message):
        read(tmp_path, top, channel)


@pytest.mark.parametrize(
    ("histograms", "message"),
    [
        ({"up": histogram([1, 2], edges=[[0, 1, 2]])}, "has 2 bins, and the channel has 3"),
        ({"up": histogram([1, 2, 3], edges=[[0, 1, 2, 3]])}, "other bin edges"),
        ({"up": histogram([1, np.nan, 3])}, "NaN"),
        ({"data": histogram([1, -1, 3])}, "negative observed count"),
    ],
)
def test_bad_histograms(tmp_path, histograms, message):
    with pytest.raises(topstat.InputError, match=message):
        read(tmp_path, **histograms)


def test_a_channels_file_and_a_huge_one_are_refused(tmp_path):
    path = write_xml(tmp_path)
    with pytest.raises(topstat.InputError, match=re.escape("lists it under <Input>")):
        histfactory_xml.read(path.with_name("channel.xml"), None)
    path.write_text(example.TOP + " " * (16 << 20))
    with pytest.raises(topstat.InputError, match="more than 16 MiB"):
        histfactory_xml.read(path, None)


@pytest.mark.parametrize(
    "name",
    ["xmlimport_input/config/example.xml", "xmlimport_input3/config/examples/example_ShapeSys.xml"],
)
def test_roots_fits_of_public_files(public_data, name):
    folder = public_data / "histfactory"
    reference = json.loads((folder / "reference.json").read_text())[name.partition("/")[0]]
    model = HistogramModel(histfactory_xml.read(folder / name, None))
    found = topstat.fit(model)[reference["poi"]]
    # Minuit stops up to 0.04σ short of the minimum, at RooFit's usual tolerance.
    assert found.value == pytest.approx(reference["best"], abs=0.04 * reference["hesse_error"])
    assert found.error == pytest.approx(reference["hesse_error"], rel=0.07)

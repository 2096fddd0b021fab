import json
from dataclasses import replace

import formula_model
import numpy as np
import pytest
import roofit_examples as example
from roofit_examples import assert_is_plain, differences, hs3_content
from workspace_examples import random_spec

import topstat
from topstat.formats import histfactory_xml
from topstat.formats.hs3.reading import read
from topstat.formats.hs3.writing import write
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.model.binned.specification import Channel, Declaration, PerBin, Specification, Template

NAMES = ("mu", "Lumi", "alpha_jes", "gamma_stat_SR", "gamma_method")
CHANNEL = ("distributions", 0)
MU, JES, STAT, METHOD = (
    (*CHANNEL, "samples", sample, "modifiers", i) for sample, i in ((0, 1), (1, 1), (1, 2), (2, 0))
)
VALUES, RANGES = ("parameter_points", 0, "parameters"), ("domains", 0, "axes")


def changed(*changes):
    """The example, with each (place, keys) merged into an object, or added to a list."""
    content = hs3_content()
    for place, new in changes:
        node = content
        for key in place:
            node = node[key]
        node.extend(new) if isinstance(node, list) else node.update(new)
    return content


def held(source):
    own = HistogramModel(source).parameters
    return {name for name, fixed in zip(own.names, own.fixed, strict=True) if fixed}


def test_the_first_analysis_with_real_data_is_read():
    source = read(hs3_content(), None)
    model = assert_is_plain(source, NAMES)
    assert (source.asimov, source.pois, held(source)) == (None, ("mu",), {"gamma_stat_SR[1]"})
    assert model.parameters.upper[model.parameters.index("mu")] == 20
    assert read(hs3_content(), "asimovData").asimov
    with pytest.raises(topstat.InputError, match="did you mean 'obsData'"):
        read(hs3_content(), "obsdata")


def test_gaussian_staterror_and_poisson_shapesys():
    other = (METHOD, {"constraint": None, "constraint_type": "Poisson"})
    assert_is_plain(
        read(changed((STAT, {"constraint": "Gauss"}), other), None), NAMES, ("Gauss", "Poisson")
    )
    settings = (CHANNEL, {"staterror": {"constraint_type": "Gauss", "relThreshold": 0.15}})
    source = read(changed((STAT, {"constraint": None}), settings), None)
    assert_is_plain(source, NAMES, ("Gauss", "Gauss"))
    assert held(source) == {"gamma_stat_SR[0]", "gamma_stat_SR[1]"}


def test_constraints_that_are_distributions():
    gaussians = [
        {"name": f"c{i}", "type": "gaussian_dist", "x": 1, "mean": f"m_{i}", "sigma": width}
        for i, width in enumerate(example.RELATIVE)
    ]
    unit = {"name": "unit", "type": "gaussian_dist", "x": "alpha_jes", "mean": 0, "sigma": 1}
    lists = {"parameters": ["m_0", "m_1", "m_2"], "constraints": ["c0", "c1", "c2"]}
    content = changed(
        (("distributions",), [*gaussians, unit]),
        (METHOD, {"constraint": None, "data": None, **lists}),
        (JES, {"constraint": "unit"}),
        (("likelihoods", 1), {"aux_distributions": ["unit", "c0"]}),
    )
    assert_is_plain(read(content, None), (*NAMES[:-1], "m"))


def test_absolute_errors_of_pyhs3():
    absolute = (METHOD, {"data": {"vals": (example.RELATIVE * example.FAKES).tolist()}})
    anonymous = (("metadata",), {"packages": []})
    ranges = [
        {"name": f"gamma_method_bin_{i}", "min": 0, "max": 1 + 5 * width}
        for i, width in enumerate(example.RELATIVE)
    ]
    for changes in [
        (absolute, (("metadata",), {"packages": [{"name": "pyhs3"}]})),
        (absolute, anonymous, (RANGES, ranges)),
        (anonymous, (RANGES, ranges)),
    ]:
        assert_is_plain(read(changed(*changes), None), NAMES)
    with pytest.raises(topstat.InputError, match="relative errors for ROOT, and absolute"):
        read(changed(anonymous), None)


def test_roots_shapefactor_is_a_shapesys_with_no_errors():
    values = [{"name": f"gamma_method_bin_{i}", "value": 1} for i in range(3)]
    source = read(changed((METHOD, {"data": {"vals": [0, 0, 0]}}), (VALUES, values)), None)
    assert source.channels[0].templates[2].per_bin["gamma_method"].kind == "shapefactor"
    assert held(source) == {"gamma_stat_SR[1]"}


def test_data_as_a_weighted_entry_in_each_bin():
    points = {"type": "unbinned", "entries": [[5], [0.5], [2]], "weights": [39, 70, 68]}
    assert_is_plain(read(changed((("data", 1), points)), None), NAMES)
    for entry, message in ((9, "outside its axes"), (2, "weighted events")):
        with pytest.raises(topstat.InputError, match=message):
            read(changed((("data", 1), points | {"entries": [[entry], [0.5], [2]]})), None)


def test_functions():
    functions = [
        {"name": "f", "type": "generic_function", "expression": "pow(twice, 2) / TMath::Sqrt(16)"},
        {"name": "twice", "type": "product", "factors": ["mu", 2]},
    ]
    custom = {"name": "f", "parameter": None, "type": "custom"}
    source = read(changed(((), {"functions": functions}), (MU, custom)), None)
    assert_is_plain(source, NAMES, strength=lambda mu: mu**2)


def test_an_analysis_has_its_own_start_and_ranges():
    content = changed(
        (("parameter_points",), [{"name": "p", "parameters": [{"name": "mu", "value": 2}]}]),
        (
            ("domains",),
            [{"name": "d", "type": "product_domain", "axes": [{"name": "mu", "min": 1}]}],
        ),
        (("analyses", 1), {"init": "p", "domain": "d"}),
    )
    own = read(content, None).parameters["mu"]
    assert (own.start, own.bounds) == (2, (1, np.inf))


@pytest.mark.parametrize("stated", [0, "lin", {"type": "add", "in": "poly1", "out": None}])
def test_interpolation(stated):
    assert read(changed((JES, {"interpolation": stated})), None).histosys == "code0"


def test_with_two_axes_roots_lists_run_through_the_first_fastest():
    axes = [{"name": name, "min": 0, "max": 1, "nbins": 2} for name in "xy"]
    shapesys = {"name": "s", "type": "shapesys", "constraint": "Gauss"}
    shapesys["data"] = {"vals": [0.1, 0.2, 0.3, 0.4]}
    sample = {"name": "a", "data": {"contents": [10] * 4}, "modifiers": [shapesys]}
    content = changed(
        (CHANNEL, {"axes": axes, "samples": [sample]}),
        (("data", 1), {"axes": axes, "contents": [9] * 4}),
    )
    errors = read(content, None).channels[0].templates[0].per_bin["gamma_s"].errors
    np.testing.assert_allclose(errors, [1, 3, 2, 4])
    sample["modifiers"] = [{"type": "staterror", "constraint": "Gauss"}]
    sample["data"]["errors"] = [1, 2, 3, 4]
    with pytest.raises(topstat.InputError, match="which bin each staterror"):
        read(content, None)
    ranges = [{"name": f"gamma_stat_SR_bin_{i}", "min": 0, "max": 1.5 + i / 2} for i in range(4)]
    content["domains"][0]["axes"] = ranges
    errors = read(content, None).channels[0].templates[0].per_bin["gamma_stat_SR"].errors
    np.testing.assert_allclose(errors, [1, 3, 2, 4])


@pytest.mark.parametrize(
    ("place", "new", "message"),
    [
        (CHANNEL, {"type": "mixture_dist"}, "'model_SR' is of the type 'mixture_dist'"),
        (("data", 1), {"type": "point"}, "of the type 'point'"),
        (("data", 1), {"contents": [1, 2]}, "must be a list of 3"),
        (("data", 1, "axes", 0), {"edges": [0, 1, 2, 3]}, "not that of its data"),
        (("distributions", 1), {"type": "lognormal_dist"}, "'lognormal_dist'"),
        (("distributions", 1), {"mean": "mu"}, "'mu' must be a constant"),
        (("domains", 0), {"type": "simplex"}, "'simplex'"),
        (MU, {"type": "histofactor"}, "type of modifier 'histofactor'"),
        (JES, {"constraint": "LogNormal"}, "sample 'background': histosys 'jes': .*'LogNormal'"),
        (JES, {"interpolation": 5}, "no interpolation 5"),
        (JES, {"interpolaton": 0}, "did you mean 'interpolation'"),
        (JES, {"parameter": "mu"}, "both a normfactor and a systematic"),
        (METHOD, {"parameters": ["a", "a", "b"]}, "separate parameter for each bin"),
        (METHOD, {"parameters": ["a", "mu", "b"]}, "separate parameter for each bin"),
        (CHANNEL, {"staterror": {"constraint": "Gauss"}}, "same parameters and constraint"),
    ],
)
def test_refusals(place, new, message):
    with pytest.raises(topstat.InputError, match=message):
        read(changed((place, new)), None)


def assert_goes_there_and_back(source):
    content = json.loads(json.dumps(write(source), allow_nan=False))
    first, second = HistogramModel(source), HistogramModel(read(content, None))
    assert sorted(first.parameters.names) == sorted(second.parameters.names)
    assert first.parameters.pois == second.parameters.pois
    order = [second.parameters.index(name) for name in first.parameters.names]
    for key in ("start", "fixed", "constrained"):
        np.testing.assert_equal(
            getattr(second.parameters, key)[order], getattr(first.parameters, key)
        )
    free = ~first.parameters.fixed
    for key in ("lower", "upper", "soft"):
        found, wanted = getattr(second.parameters, key)[..., order], getattr(first.parameters, key)
        np.testing.assert_allclose(found[..., free], wanted[..., free], rtol=1e-12)
    assert np.abs(differences(first, second)).max() < 1e-8
    return content


@pytest.mark.parametrize("seed", range(20))
def test_a_random_model_goes_there_and_back(seed):
    model = topstat.Workspace(random_spec(seed)).model(normsys=["code4", "code1"][seed % 2])
    assert_goes_there_and_back(model.specification)


def unusual_model():
    """What pyhf's JSON cannot hold, under names that ROOT cannot."""
    errors = np.array([3.0, 4.0])
    both = {"one": PerBin("staterror", errors), "two": PerBin("staterror", errors / 2)}
    shared = {"shared": PerBin("shapefactor")}
    top = Template(
        "t t", np.array([30.0, 20]), ["f(x)"], {"jes": (1.1, 0.8)}, per_bin=both | shared
    )
    other = Template("W+jets", np.array([40.0, 50]), ["nom_n"], per_bin={"two": both["two"]})
    channels = [
        Channel("e+jets", [top, other], np.array([75.0, 66])),
        Channel("1 μ", [replace(top, per_bin=shared)], np.array([33.0, 18])),
    ]
    parameters = {
        "c": Declaration(1, (0, 3)),
        "m t": Declaration(measured=172.5, error=2, group="mass"),
        "jes": Declaration(measured=0.2, error=0.5),
        "nom_n": Declaration(tau=9.0, measured=8.0),
        "one": Declaration(tau=[100, 25], measured=[90, 25]),
        "shared": Declaration(error=[0.1, 0.05]),
    }
    formulas = {"f(x)": "maximum(c, 1/2) * g**2 + arctan(pi * c) / 10", "g": "172.5 / 'm t'"}
    return Specification(channels, parameters, formulas, ("c", "m t"))


def test_an_unusual_model_goes_there_and_back():
    content = assert_goes_there_and_back(unusual_model())
    assert read(content, None).parameters["m t"].group == "mass"
    assert all(
        each["name"].isidentifier() and each["name"].isascii()
        for each in content["parameter_points"][0]["parameters"]
    )


def test_xml_goes_there_and_back(tmp_path):
    path = example.write_xml(tmp_path, down=example.histogram([24, 30.5, 5]))
    content = assert_goes_there_and_back(histfactory_xml.read(path, None))
    assert read(content, None).channels[0].templates[1].shaping == "floored"


def test_a_range_that_was_edited_counts():
    content = write(topstat.Workspace(random_spec(0)).model().specification)
    for axis in (axis for each in content["domains"] for axis in each["axes"]):
        axis.update({"max": 3} if axis["name"] == "mu" else {})
    assert read(content, None).parameters["mu"].bounds == (0, 3)


def test_what_cannot_be_written_is_named():
    source = unusual_model()

    def declared(**settings):
        return replace(source, parameters={**source.parameters, "jes": Declaration(**settings)})

    weighted = [replace(each, squared_weights=2 * each.observed) for each in source.channels]

    def top(**changes):
        own = Template("top", np.ones(2), ["c"], shapes={"jes": np.full((2, 2), 0.1)})
        return Specification([Channel("a", [replace(own, **changes)], np.ones(2))])

    for changed_source, message in [
        (top(shaping="logarithmic"), "logarithmic shapes"),
        (top(widths={"jes": 0.5}), "another range"),
        (top(nominal=np.array([1.0, -1])), "negative bin"),
        (top(per_bin={"stat": PerBin("pooled", np.ones(2))}), "'pooled'"),
        (formula_model.build().specification, "a morph"),
        (replace(source, channels=weighted), "weighted data"),
        (declared(flat=True, bounds=(-1, 1)), r"no constraint \('jes'\)"),
        (declared(unit=10.0), "stretched units"),
        (declared(error=1.0, error_below=2.0), "two widths"),
        (replace(source, normsys="lnN"), "asymmetric lnN"),
        (topstat.Workspace(random_spec(0)).model(histosys="code0").specification, "code0"),
    ]:
        with pytest.raises(topstat.InputError, match=message):
            write(changed_source)


def public_model(public_data, name):
    return HistogramModel(read(json.loads((public_data / "hs3" / name).read_text()), None))


@pytest.mark.parametrize("name", ["correlated", "uncorrelated"])
def test_the_twins_of_public_files(public_data, name):
    twin = topstat.load(public_data / f"hs3/simplemodel_{name}-background_hifa.json")
    model = public_model(public_data, f"simplemodel_{name}-background_hs3.json")
    found = differences(twin, model, lambda n: f"alpha_{n}" if n.startswith("corr") else n)
    assert np.abs(found).max() < 1e-9


@pytest.mark.parametrize(
    ("name", "sigma"), [("xmlimport_input", 0.59), ("atlas_ttbar_ljets_xsec", 0.042)]
)
def test_roots_fits_of_public_files(public_data, name, sigma):
    name = f"made_here_{name}.json"
    reference = json.loads((public_data / "hs3/reference.json").read_text())[name]
    found = topstat.fit(public_model(public_data, name))[reference["poi"]]
    assert found.value == pytest.approx(reference["best"], abs=0.02 * sigma)
    assert found.error == pytest.approx(sigma, rel=0.07)


@pytest.mark.parametrize(
    ("name", "node"),
    [
        ("rf501_simultaneouspdf", "mixture_dist"),
        ("combine_long_exercise_part1_nosys", "CMS::process"),
    ],
)
def test_other_public_models_are_refused_by_name(public_data, name, node):
    with pytest.raises(topstat.InputError, match=node):
        public_model(public_data, f"{name}.json")

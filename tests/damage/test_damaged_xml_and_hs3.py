"""Damaged HistFactory XML or HS3 gives a fit, a fit that says why it failed, or a refusal."""

from xml.etree import ElementTree

import pytest
import roofit_examples as example
from damage.harm import as_json, by_bytes, damaged, for_every_seed
from damage.test_damaged_models import fitted

from topstat.formats import histfactory_xml
from topstat.formats.hs3.writing import write

EXTRAS = {
    "<Input>": '<Function Name="f" Expression="g^2" Dependents="g[1,0,4]"/><Input>',
    "</POI>": '</POI><ParamSetting Const="True" Val="1">g gamma_method_bin_0</ParamSetting>',
}
FACTOR = {
    "<ShapeSys": '<NormFactor Name="f" Val="1" Low="0" High="2"/>'
    '<OverallSys Name="rate" High="1.1" Low="0.9"/><ShapeSys'
}


def as_tree(element):
    children = [as_tree(child) for child in element]
    return {element.tag: {"text": element.text or "", "keys": element.attrib, "children": children}}


def as_text(tree):
    """The inverse of `as_tree`, for whatever the damage has left."""
    if not isinstance(tree, dict):
        return "".join(map(as_text, tree)) if isinstance(tree, list) else str(tree)
    text = ""
    for tag, node in tree.items():
        own = node if isinstance(node, dict) else {"text": node}
        keys = own["keys"] if isinstance(own.get("keys"), dict) else {}
        text += f"<{tag} " + " ".join(f'{key}="{value}"' for key, value in keys.items())
        text += f">{own.get('text', '')}{as_text(own.get('children', []))}</{tag}>"
    return text


def check_fit(topstat_command, path):
    if result := fitted(topstat_command("fit", path, "--json")):
        for name, (low, high) in result["intervals"].items():
            assert low <= result["parameters"][name]["value"] <= high
    return result


@pytest.mark.parametrize("name", ["config/top.xml", "config/channel.xml", "data/top.root"])
def test_xml(topstat_command, tmp_path, name):
    top, path = example.write_xml(tmp_path, EXTRAS, FACTOR), tmp_path / name
    content = path.read_bytes()
    assert check_fit(topstat_command, top)

    def trial(rng):
        if path.suffix == ".root":
            path.write_bytes(by_bytes(content, rng))
        else:
            tree = as_tree(ElementTree.fromstring(content))
            path.write_bytes(damaged(tree, lambda each: as_text(each).encode(), rng))
        check_fit(topstat_command, top)

    for_every_seed(trial)


@pytest.mark.parametrize("writer", ["ROOT", "topstat"])
def test_hs3(topstat_command, tmp_path, writer):
    content, path = example.hs3_content(), tmp_path / "a.json"
    if writer == "topstat":
        content = write(histfactory_xml.read(example.write_xml(tmp_path, EXTRAS, FACTOR), None))
    path.write_bytes(as_json(content))
    assert check_fit(topstat_command, path)

    def trial(rng):
        path.write_bytes(damaged(content, as_json, rng))
        check_fit(topstat_command, path)

    for_every_seed(trial)

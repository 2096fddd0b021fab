"""A damaged datacard gives a fit, a fit that says why it failed, or a refusal."""

import pytest
from damage.harm import by_bytes, damaged, for_every_seed
from damage.test_damaged_xml_and_hs3 import check_fit
from generated_cards import RandomCard

EXTRAS = """
n gmN 9 - - - - - -
u lnU - - 1.2 - - -
t trG 0.1 - - - - -
m gmM - 0.1 - - - -
c extArg 2 [const]
theory group = norm u
nuisance edit rename top el norm own
nuisance edit add sig .* extra lnN 1.1
"""


def as_value(word):
    try:
        return float(word) if "." in word else int(word)
    except ValueError:
        return word


def as_text(lines):
    rows = lines if isinstance(lines, list) else [lines]
    return "\n".join(
        " ".join(map(str, r)) if isinstance(r, list) else str(r) for r in rows
    ).encode()


@pytest.mark.parametrize("name", ["card.txt", "shapes.root"])
def test_datacard(topstat_command, tmp_path, name):
    card, path = RandomCard(1).write(tmp_path), tmp_path / name
    card.write_text(text := card.read_text() + EXTRAS)
    lines, content = (
        [[*map(as_value, line.split())] for line in text.splitlines()],
        path.read_bytes(),
    )
    assert check_fit(topstat_command, card)

    def trial(rng):
        path.write_bytes(damaged(lines, as_text, rng) if path == card else by_bytes(content, rng))
        check_fit(topstat_command, card)

    for_every_seed(trial)

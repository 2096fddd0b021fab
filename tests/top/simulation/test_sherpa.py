"""Sherpa's Les Houches files, whose header is written before the cross-section is known."""

import pytest

from topstat.top.simulation.selections import SELECTIONS

pytest.importorskip("pyhepmc")
pytest.importorskip("pylhe")

from topstat.top.simulation.generator_files import GeneratorFile


@pytest.mark.parametrize(
    ("strategy", "header", "weights", "trials", "cross_section"),
    [
        (3, "1 1 1", (600, 600, 600), (2, 9, 1), 150),
        (1, "1 1 1", (60, -12, 72), (2, 9, 1), 10),
        (3, "140 2 1", (600, 600, 600), (2, 9, 1), 140),
        (3, "1 1 1", (1, 1, 1), (2, 9, 1), None),
        (3, "1 1 1", (600, 600, 600), (0, 0, 0), None),
    ],
    ids=["unweighted", "weighted", "a true header", "unit weights", "no trials"],
)
def test_the_cross_section_is_the_weight_per_trial(
    tmp_path, strategy, header, weights, trials, cross_section
):
    tags = [f"<event trials='{n}' muf2='1936'>" if n else "<event>" for n in trials]
    events = "".join(
        f"{tag}\n1 1 {weight} 90 -1 0.1\n21 1 0 0 0 0 30 40 0 50 0 0 9\n</event>\n"
        for tag, weight in zip(tags, weights, strict=True)
    )
    (path := tmp_path / "a.lhe").write_text(
        f'<LesHouchesEvents version="1.0">\n<init>\n2212 2212 6500 6500 0 0 -1 -1 {strategy} 1\n'
        f"{header} 1\n</init>\n{events}</LesHouchesEvents>\n"
    )
    file = GeneratorFile(path, seed=1, selection=SELECTIONS["two_jets"], mass=None)
    file.generate(range(3))
    assert file.normalisation().cross_section == cross_section

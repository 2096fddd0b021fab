import pytest

from topstat import InputError
from topstat._support.storage.folders import Output, ResultFolder


def write(out, text, *, seed=1, toys=10, default="unused", **options):
    folder = ResultFolder.choose(
        Output(out, **options), str(default), entries=["result"], settings={"seed": seed}, toys=toys
    )
    with folder.writing() as draft:
        (draft / "result").write_text(text)
        if text == "interrupted":
            raise KeyboardInterrupt
    return folder.path


def test_the_same_run_may_be_repeated_or_extended_beside_other_files(tmp_path):
    (tmp_path / "notes").write_text("mine")
    write(tmp_path, "first")
    write(tmp_path, "second", toys=20)
    assert (tmp_path / "result").read_text() == "second"
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        ".lock",
        "notes",
        "result",
        "run.json",
    ]


@pytest.mark.parametrize("change", [{"seed": 2}, {"toys": 5}])
def test_another_run_replaces_results_only_when_told_to(tmp_path, change):
    write(tmp_path, "first")
    with pytest.raises(InputError, match="--overwrite"):
        write(tmp_path, "second", **change)
    assert (tmp_path / "result").read_text() == "first"
    write(tmp_path, "second", overwrite=True, **change)
    assert (tmp_path / "result").read_text() == "second"


def test_a_users_own_file_is_never_replaced(tmp_path):
    (tmp_path / "result").write_text("mine")
    with pytest.raises(InputError, match="no recorded run wrote"):
        write(tmp_path, "theirs", overwrite=True)


def test_a_default_folder_steps_aside(tmp_path):
    names = [write(None, "x", seed=seed, default=tmp_path / "out").name for seed in (1, 2, 1)]
    assert names == ["out", "out-2", "out"]


def test_an_interrupted_run_leaves_no_trace(tmp_path):
    write(tmp_path / "old", "first")
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt):
            write(tmp_path / name, "interrupted")
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        ".lock",
        "old",
        "result",
        "run.json",
    ]
    assert (tmp_path / "old" / "result").read_text() == "first"


def test_a_repeated_run_keeps_a_users_files_in_its_subfolders(tmp_path):
    def run(plot):
        folder = ResultFolder.choose(Output(tmp_path), "", entries=["plots"], settings={}, toys=1)
        with folder.writing() as draft:
            (draft / "plots").mkdir()
            (draft / "plots" / plot).write_text("ours")

    run("old.png")
    (tmp_path / "plots" / "mine.pdf").write_text("mine")
    run("new.png")
    with pytest.raises(InputError, match=r"mine\.pdf that no recorded run wrote"):
        run("mine.pdf")
    assert sorted(path.name for path in (tmp_path / "plots").iterdir()) == ["mine.pdf", "new.png"]
    assert (tmp_path / "plots" / "mine.pdf").read_text() == "mine"


def test_files_named_after_any_number_are_recorded(tmp_path):
    for _ in range(2):
        folder = ResultFolder.choose(Output(tmp_path), "", entries=["at"], settings={}, toys=1)
        with folder.writing() as draft:
            (draft / "at").mkdir()
            for name in ("-2.json", "1e+06.json"):
                (draft / "at" / name).write_text("ours")
    assert len(list((tmp_path / "at").iterdir())) == 2

"""Analysis files from `init --from`, and a user's answers to their choices."""

import re
import tomllib
from pathlib import Path

import uproot

PATH = Path("analysis.toml")


def draft(topstat_command, *sources):
    PATH.unlink(missing_ok=True)
    outcome = topstat_command("init", ".", *(x for each in sources for x in ("--from", each)))
    assert outcome.status == 0, outcome.err
    return tomllib.loads(PATH.read_text("utf-8"))


def choices():
    """The keys whose values are still to be chosen."""
    return re.findall(r'(?m)^[^#\n]*?(\w+) = \[?"CHOOSE:', PATH.read_text("utf-8"))


def answer(**values):
    """Put TOML in place of the choices of these keys, and count the lines that change."""
    before = after = PATH.read_text("utf-8")
    for key, value in values.items():
        after, count = re.subn(rf'\b{key} = "CHOOSE:[^"]*"', f"{key} = {value}", after)
        assert count, key
    PATH.write_text(after, "utf-8")
    return sum(a != b for a, b in zip(before.splitlines(), after.splitlines(), strict=True))


def edit(*changes):
    text = PATH.read_text("utf-8")
    for pattern, new in changes:
        text, count = re.subn(pattern, new, text, flags=re.MULTILINE)
        assert count, pattern
    PATH.write_text(text, "utf-8")


def write_trees(path, titles=(), **trees):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with uproot.recreate(path) as file:
        for name, columns in trees.items():
            tree = file.mktree(name, {k: _type_of(v) for k, v in columns.items()})
            # uproot has no public way to give a branch a title.
            for branch in tree._cascading._branch_data:
                if branch["fName"] in titles:
                    branch["fTitle"] = titles[branch["fName"]]
            tree._cascading.write_anew(file.file.sink)
            tree.extend(columns)


def _type_of(column):
    return column.type.content if hasattr(column, "layout") else column.dtype

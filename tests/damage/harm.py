"""Seeded damage to files, and the outcomes that are allowed after it."""

import copy
import json
import math
import os
import random
import re
import traceback
from pathlib import Path

# A deeper search: TOPSTAT_DAMAGE_SEEDS=100:3000 pytest tests/damage
SEEDS = range(*map(int, os.environ.get("TOPSTAT_DAMAGE_SEEDS", "0:25").split(":")))
NUMBERS = [0, -1, 1, 2, 0.5, 1e-300, 1e-12, 1e9, 1e17, -1e17, 1e300, 10**30, 10**400]
NUMBERS += [math.nan, math.inf, -math.inf]
TEXTS = ["", " ", "x", "1", "lumi", "../up", "a\0b", "\x1b[2J[bold]", "$\\frac$", "<b>", "y" * 5000]
TEXTS += ["1/0", "x > 1", "'a'", "x[0]", "sum(x)"]
OTHERS = [None, True, False, [], {}, [[]], [1], ["x"], {"name": "x"}, [1, 2]]


def by_structure(content, rng):
    """A copy with one node removed, repeated, renamed, or replaced by something else."""
    root = [copy.deepcopy(content)]
    # Places are drawn by their kind first, or long lists of numbers would take every hit.
    kinds = {}
    for kind, *place in _places(root, ()):
        kinds.setdefault(kind, []).append(place)
    parent, key = rng.choice(rng.choice(list(kinds.values())))
    value, action = parent[key], rng.randrange(10)
    if action == 0 and parent is not root:
        del parent[key]
    elif action == 1 and isinstance(parent, list):
        parent.insert(key, value)
    elif action == 1:
        parent[rng.choice([key + "s", *TEXTS])] = parent.pop(key)
    elif action == 2:
        other, other_key = rng.choice(rng.choice(list(kinds.values())))
        parent[key] = copy.deepcopy(other[other_key])
    elif action < 8 and type(value) in (int, float):
        parent[key] = rng.choice([*NUMBERS, -value, 1000 * value])
    elif action < 8 and isinstance(value, str):
        parent[key] = rng.choice(TEXTS)
    else:
        parent[key] = rng.choice([*OTHERS, *OTHERS, *NUMBERS, *TEXTS])
    return root[0]


def _places(node, kind):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        here = (*kind, key if isinstance(node, dict) else None)
        yield here, node, key
        if isinstance(value, dict | list):
            yield from _places(value, here)


def by_bytes(content, rng):
    """The bytes cut short, or with a few lost, repeated, zeroed or flipped."""
    start = rng.randrange(len(content))
    stop = start + rng.choice([1, 1, 3, 40])
    head, middle, tail = content[:start], content[start:stop], content[stop:]
    flipped = bytes([middle[0] ^ 1 << rng.randrange(8)]) + middle[1:]
    changes = [b"", 2 * middle, bytes(len(middle)), flipped, flipped]
    return rng.choice([head, *(head + change + tail for change in changes)])


def as_json(content):
    return json.dumps(content).encode()


def as_toml(content):
    entries = content.items() if isinstance(content, dict) else [("x", content)]
    return "\n".join(f"{json.dumps(key)} = {_toml(value)}" for key, value in entries).encode()


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if value is None:
        return "2020-01-01"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def damaged(content, encode, rng):
    """Three files in four are damaged in structure, since most damaged bytes do not parse."""
    return (
        encode(by_structure(content, rng))
        if rng.random() < 0.75
        else by_bytes(encode(content), rng)
    )


def for_every_seed(trial):
    """Call `trial(rng)`, and report all the seeds at which it raised."""
    faults = []
    for seed in SEEDS:
        try:
            trial(random.Random(seed))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [f for f in frames if re.search(r"/(topstat|damage)/", f.filename)][-1]
            faults.append(f"seed {seed}: {Path(ours.filename).name}:{ours.lineno}: {error!r:.200}")
    assert not faults, "\n".join(faults)


def is_refusal(outcome):
    """Whether a command refused its input, which it must do in one printable message."""
    assert all(letter.isprintable() or letter == "\n" for letter in outcome.out + outcome.err)
    if outcome.status != 2:
        return False
    assert len(re.findall("^topstat: ", outcome.err, re.MULTILINE)) == 1
    return True

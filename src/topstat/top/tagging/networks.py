"""The two networks that tell a vertex-tagged b jet from light and charm ones."""

import numpy as np

from topstat._support.errors import InputError
from topstat.events.reading import as_events
from topstat.events.table import Events, TableLike
from topstat.learn.classifier import Classifier
from topstat.learn.folds import train_classifier

FLAVOURS = {"b": 5, "charm": 4, "light": 0}
VARIABLES = (
    *("vertex_tracks", "decay_length", "decay_significance", "vertex_chi2", "pseudo_ctau"),
    *("vertex_mass", "vertex_pt_fraction", "vertex_pass"),
    *(f"pass{number}_{name}" for name in ("mass", "tracks", "pt_fraction") for number in (1, 2)),
    *("good_tracks", "jetprob_score"),
)
OUTPUTS = ("tag_light", "tag_charm")
_HIDDEN = {"light": 10, "charm": 12}


def check_flavours(jets: Events) -> None:
    """Refuse a `flavour` column in another convention."""
    if others := sorted(set(np.unique(jets.numbers("flavour")).tolist()) - {*FLAVOURS.values()}):
        raise InputError(f"column 'flavour' holds {others[0]:g}; give 5 for b, 4 for c and else 0")


def by_flavour(table: TableLike) -> dict[str, Events]:
    """The b, charm and light jets of a table that has a row for each jet."""
    check_flavours(jets := as_events(table))
    found = {name: jets.take(jets["flavour"] == code) for name, code in FLAVOURS.items()}
    for name, members in found.items():
        if not members.weights.sum() > 0:
            raise InputError(f"there are no {name} jets with a positive sum of weights; add some")
    return found


def train_tagger(jets: TableLike, *, seed: int = 0, workers: int | None = None) -> Classifier:
    """Networks of 10 and 12 hidden units on the 16 VARIABLES. `apply` adds the OUTPUTS."""
    flavours = by_flavour(jets)
    backgrounds = {name: flavours[name] for name in _HIDDEN}
    return train_classifier(
        flavours["b"],
        backgrounds,
        VARIABLES,
        hidden=_HIDDEN,
        seed=seed,
        name="tag",
        workers=workers,
    )

"""scikit-learn's decision trees as plain arrays.

Its own trees follow their indices unchecked, so a damaged file could crash the process.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy.special import expit

from topstat._jit.compiled import entry_point
from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat._support.storage.files import LARGEST_NUMBER
from topstat._support.storage.settings import Settings

_Index = Annotated[int, Field(ge=0, lt=2**31)]
_Value = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
_Tree = tuple[list[_Index], list[float], list[_Index], list[_Index], list[_Value]]


class Tree(NamedTuple):
    """Nodes. A leaf has `left` 0; elsewhere, `feature` ≤ `threshold` leads to the left."""

    feature: Ints
    threshold: Floats
    left: Ints
    right: Ints
    value: Floats


class _Saved(Settings):
    kind: Literal["forest"]
    offset: _Value
    logistic: bool
    trees: list[_Tree] = Field(min_length=1)


@dataclass(frozen=True, eq=False)
class Forest:
    """`offset` plus a leaf of each tree: a probability or, if `logistic`, its logit."""

    trees: Sequence[Tree]
    offset: float = 0.0
    logistic: bool = False

    @classmethod
    def of(cls, estimator: Any, points: Floats) -> Self | None:
        """A fitted estimator's trees, if they alone give its probabilities at `points`."""
        # scikit-learn rounds to single precision, which could take a point across a threshold.
        points = points.astype(np.float32).astype(np.float64)
        match type(estimator).__name__:
            case "DecisionTreeClassifier" | "ExtraTreeClassifier":
                forest = cls([_voting(estimator.tree_, 1)])
            case "RandomForestClassifier" | "ExtraTreesClassifier":
                members = estimator.estimators_
                forest = cls([_voting(each.tree_, len(members)) for each in members])
            case "GradientBoostingClassifier":
                rate, members = estimator.learning_rate, estimator.estimators_[:, 0]
                trees = [_tree(each.tree_, rate * each.tree_.value[:, 0, 0]) for each in members]
                forest = cls._boosted(trees, estimator, points[:1])
            case "HistGradientBoostingClassifier":
                trees = [_binned(each.nodes) for (each,) in estimator._predictors]
                forest = cls._boosted(trees, estimator, points[:1])
            case _:
                return None
        same = np.allclose(forest(points), estimator.predict_proba(points)[:, 1], atol=1e-9)
        return forest if same else None

    @classmethod
    def _boosted(cls, trees: Sequence[Tree], estimator: Any, point: Floats) -> Self:
        offset = estimator.decision_function(point) - cls(trees)._total(point)
        return cls(trees, float(offset[0]), logistic=True)

    def __call__(self, points: Floats) -> Floats:
        total = self._total(points)
        return expit(total) if self.logistic else np.clip(total, 0, 1)

    def _total(self, points: Floats) -> Floats:
        total, points = np.full(len(points), self.offset), np.ascontiguousarray(points)
        for tree in self.trees:
            _add_leaves(tree, points, total)
        return total

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        trees = [[column.tolist() for column in tree] for tree in self.trees]
        return {"kind": "forest", "offset": self.offset, "logistic": self.logistic, "trees": trees}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], inputs: int) -> Self:
        """The inverse of `to_dict`. Every path through a tree must end, and stay within it."""
        saved = _Saved.from_dict(content)
        trees = [Tree(*map(np.array, columns)) for columns in saved.trees]
        if not all(_is_sound(tree, inputs) for tree in trees):
            raise InputError("a tree's nodes do not fit together; train and save it again")
        return cls(trees, saved.offset, saved.logistic)


def _is_sound(tree: Tree, inputs: int) -> bool:
    size = len(tree.left)
    if not size or any(len(column) != size for column in tree):
        return False
    forks = np.flatnonzero(tree.left)
    children = np.array([tree.left[forks], tree.right[forks]])
    return bool(np.all((forks < children) & (children < size)) and tree.feature.max() < inputs)


def _voting(tree: Any, voters: int) -> Tree:
    return _tree(tree, tree.value[:, 0, 1] / voters)


def _tree(tree: Any, values: Floats) -> Tree:
    feature, left, right = np.maximum([tree.feature, tree.children_left, tree.children_right], 0)
    return Tree(feature, np.array(tree.threshold), left, right, values)


def _binned(nodes: np.ndarray) -> Tree:
    feature, left, right = (nodes[key].astype(np.int64) for key in ("feature_idx", "left", "right"))
    return Tree(feature, np.array(nodes["num_threshold"]), left, right, np.array(nodes["value"]))


@entry_point("learn")
def _add_leaves(tree: Tree, points: Floats, total: Floats) -> None:
    for row in range(len(points)):
        node = 0
        while tree.left[node]:
            below = points[row, tree.feature[node]] <= tree.threshold[node]
            node = tree.left[node] if below else tree.right[node]
        total[row] += tree.value[node]

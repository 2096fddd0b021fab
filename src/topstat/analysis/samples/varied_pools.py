"""A systematic's options, as changes of the pools of its sides."""

from collections.abc import Sequence
from dataclasses import replace

from topstat.analysis.config.systematics import Piece
from topstat.ensembles.pool import Component, Pool
from topstat.events.table import Events


def piece_of(varied: Pool, nominal: Pool, piece: Piece) -> Pool:
    """With only that part of the change. As in bins, a rate is that of a whole process."""

    def component(new: Component, old: Component) -> Component:
        if piece.subsample not in (None, new.subsample):
            return old
        before, after = _total(nominal, old), _total(varied, new)
        if piece.part == "both":
            return new
        if piece.part == "rate":
            return replace(old, expected=old.expected * after / (before or 1.0))
        return replace(new, expected=new.expected * before / after) if after else old

    return replace(varied, components=[*map(component, varied.components, nominal.components)])


def symmetrised(sides: Sequence[Pool], nominal: Pool) -> list[Pool]:
    """The nominal ± half the sides' difference, or ± a lone side's change.

    Their weights are signed, so they can teach a model, but toys are drawn from the true sides.
    """
    up, down, share = (sides[0], sides[1], 0.5) if len(sides) == 2 else (sides[0], nominal, 1.0)
    parts = list(zip(nominal.components, up.components, down.components, strict=True))
    return [
        replace(nominal, components=[_sum(each, (1.0, x, -x)) for each in parts])
        for x in (share, -share)
    ]


def _total(pool: Pool, like: Component) -> float:
    own = like.process, like.subsample, False
    return sum(c.expected for c in pool.components if (c.process, c.subsample, c.rejected) == own)


def _sum(parts: Sequence[Component], factors: Sequence[float]) -> Component:
    terms = [(c.events, x * c.expected) for c, x in zip(parts, factors, strict=True) if c.expected]
    if not terms:
        return parts[0]
    shared = [name for name in terms[0][0].columns if all(name in each for each, _ in terms)]
    tables = [
        each.keep_columns(shared).with_columns({"weight": each.weights * size / each.weights.sum()})
        for each, size in terms
    ]
    expected = max(sum(size for _, size in terms), 0.0)
    return replace(parts[0], events=Events.concatenate(tables), expected=expected)

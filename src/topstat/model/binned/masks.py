"""Choosing the channels that are masked from a fit."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from topstat._support.errors import InputError, unknown_name
from topstat.model.base import Likelihood
from topstat.model.binned.datasets import BinnedLikelihood


def masked_channels(model: Likelihood, patterns: Collection[str]) -> set[str]:
    """The channels that have these names, or else match them as patterns."""
    if not patterns:
        return set()
    if not isinstance(model, BinnedLikelihood):
        raise InputError("only a binned model's channels can be masked; use --drop-channel")
    masked = set[str]()
    for pattern in patterns:
        found = {name for name in model.channels if fnmatchcase(name, pattern)}
        if not (found := model.channels.keys() & {pattern} or found):
            raise unknown_name("channel", pattern, model.channels)
        masked |= found
    if len(masked) == len(model.channels):
        raise InputError("masking every channel leaves nothing to fit; use yields --prefit")
    return masked

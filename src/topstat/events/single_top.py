"""The public names of `top.variables.single_top`: sets of inputs for a classifier."""

import importlib

from topstat._support.plugins import built_in

_variables = importlib.import_module(built_in("variables")["single_top"])
SETS: dict[str, tuple[str, ...]] = _variables.SETS
SINGULAR: tuple[str, ...] = _variables.SINGULAR

__all__ = ["SETS", "SINGULAR"]

"""The methods, by the names that users give them."""

from topstat.methods.base import Method
from topstat.methods.surface.method import Surface

METHODS: dict[str, type[Method]] = {"surface": Surface}

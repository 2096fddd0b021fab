"""Keeping a compiled value between calls from Python.

Unpacking a large NamedTuple at an entry point costs more than most calls do.
"""

from numba import types
from numba.experimental import structref


@structref.register
class _HandleType(types.StructRef):
    pass


class Handle(structref.StructRefProxy):
    """One entry point returns `Handle(value)`, and others read its `content`."""


structref.define_proxy(Handle, _HandleType, ["content"])

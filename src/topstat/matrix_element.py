"""The public names of `top.matrix_element` that are not in `topstat` itself."""

from topstat.top.matrix_element.drawing import draw

__all__ = ["draw"]

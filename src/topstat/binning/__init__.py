"""Choosing bins: the edges along one axis, and boxes of cells in any number of axes."""

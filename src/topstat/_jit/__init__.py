"""Compiling kernels, their cache, and vector lanes.

Only this package imports numba or llvmlite. It rests on their private interfaces, which is why
numba's version has an upper bound.
"""

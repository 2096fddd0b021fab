"""Compiling kernels, their cache and their vector lanes: all that uses numba's private parts."""

"""Fitting a scale, such as that of jet energies, together with the parameter."""

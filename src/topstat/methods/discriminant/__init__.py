"""Histograms in one observable × a classifier that is blind to the parameter."""

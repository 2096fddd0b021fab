"""Likelihoods that evaluate many datasets at once."""

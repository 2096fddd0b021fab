"""Samples that are sums of terms, each with its own factor: truth bins, or a polynomial's."""

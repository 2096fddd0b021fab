"""From histograms at a few values of some parameters to a sample at any value, with its noise."""

"""A neural network fitted to the histograms of all the samples at once."""

"""From an analysis's files to its selected events and its histograms."""

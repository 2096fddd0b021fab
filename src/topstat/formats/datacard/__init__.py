"""The datacards of CMS's Combine: counting experiments and histograms."""

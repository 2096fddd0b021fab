"""Histograms of samples and their variations, and the workspaces that they make."""

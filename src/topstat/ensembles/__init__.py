"""Pseudo-experiments: their sources, the run, summaries, calibration and shifts."""

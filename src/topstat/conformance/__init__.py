"""The check that every method must pass, for its author to run."""

"""The third step of a run: a model for each method, and the source of its toys."""

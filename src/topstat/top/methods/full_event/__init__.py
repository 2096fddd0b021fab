"""A per-event likelihood, learned from everything that an event offers."""

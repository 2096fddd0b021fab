"""Methods that need a top-quark event's jets and leptons."""

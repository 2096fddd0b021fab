"""One network with an output for each generated value, and one for the background."""

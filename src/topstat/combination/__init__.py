"""One result from several: by joining their likelihoods, or by averaging their values."""

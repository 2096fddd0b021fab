"""The unbinned likelihood: a mixture of densities in each subsample."""

"""The best linear unbiased estimate, for results that come without a likelihood."""

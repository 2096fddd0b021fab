"""Drawing, from arrays and histograms only. Plots take `ax=` and return their artists."""

"""The share of top events that have a radiated gluon among their four leading jets."""

"""The public names of `top.simulation`."""

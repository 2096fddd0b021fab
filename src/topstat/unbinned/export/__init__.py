"""An unbinned mixture, written as pyhf workspaces."""

"""pyhf's JSON workspaces."""

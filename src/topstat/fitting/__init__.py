"""The batch minimiser and its intervals."""

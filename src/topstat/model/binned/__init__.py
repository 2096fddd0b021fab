"""The binned likelihood of a pyhf workspace."""

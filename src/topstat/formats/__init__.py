"""Model files: each format is a reader and a writer of the specification."""

"""The matrix-element method."""

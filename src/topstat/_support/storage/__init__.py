"""Atomic, versioned files."""

"""The event table: reading it, selecting from it and varying it."""

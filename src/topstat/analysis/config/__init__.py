"""The analysis file: its tables, and reading it."""

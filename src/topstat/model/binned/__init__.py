"""A binned model: its specification, and the kernel that evaluates it."""

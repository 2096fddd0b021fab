"""Everything that knows about top quarks."""

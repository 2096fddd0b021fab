"""Finding an analysis's problems before any long work."""

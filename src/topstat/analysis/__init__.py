"""The analysis file, and the pipelines that it and the command line drive."""

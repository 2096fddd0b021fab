"""Rewriting a specification in the terms that another format has."""

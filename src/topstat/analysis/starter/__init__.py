"""A first analysis file, from what a user's files hold."""

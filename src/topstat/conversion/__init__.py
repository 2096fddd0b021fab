"""Writing a binned model in another format, and finding out what that changed."""

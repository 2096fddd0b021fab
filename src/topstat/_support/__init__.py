"""What any program needs: errors, files, and spreading work."""

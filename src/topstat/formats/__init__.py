"""Other programs' model files, read into topstat's specification and written from it."""

"""What any program needs: errors, files, and spreading work."""

import time

# Anything that subclasses topstat's classes imports this, so its file was read no earlier.
FIRST_IMPORTED = time.time()

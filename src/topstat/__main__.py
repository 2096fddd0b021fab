"""`python -m topstat`."""

from topstat.cli.main import main

main()

from topstat.cli.main import main

main()

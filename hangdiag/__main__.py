from hangdiag.cli import main

main()

from vidjax.cli import main

main()

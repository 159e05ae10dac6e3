from foresign.cli import main

main()

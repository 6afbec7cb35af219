from tailwh.cli import main

main()

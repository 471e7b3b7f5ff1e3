from netrule.cli import main

main()

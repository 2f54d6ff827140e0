from cbirbench.cli import main

main()

from medquorum.cli import main

main()

from mutirao.cli.main import main

main()
